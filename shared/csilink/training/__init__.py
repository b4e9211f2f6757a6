"""What a training hook is given, and the job that calls it. Nothing here imports torch."""

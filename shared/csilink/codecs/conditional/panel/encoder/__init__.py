"""The search for a report. Nothing here has to be bit-exact."""

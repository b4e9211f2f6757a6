"""Where channels come from: the generator, files, and the transforms between domains."""

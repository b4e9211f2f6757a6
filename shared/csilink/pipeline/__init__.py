"""The stages from a source to an encoder's input, and the options of a run."""

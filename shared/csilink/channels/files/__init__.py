"""Channel files: containers, layouts, checks of their values, and the native format."""

"""What `csilink inspect` finds out about a source."""

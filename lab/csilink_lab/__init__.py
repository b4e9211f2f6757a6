"""Offline work, and the `csilink` command."""

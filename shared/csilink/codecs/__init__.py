"""Codecs: each turns a channel matrix into bits and back, given an immutable state."""

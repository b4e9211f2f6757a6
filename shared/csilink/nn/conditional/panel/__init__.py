"""Training of the `conditional` models for precoders and joint channels."""

"""Training of the `conditional` codec."""

"""The normative part of `conditional`: from a payload to the next state, bit-exact everywhere."""

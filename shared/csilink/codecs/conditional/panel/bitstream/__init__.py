"""The normative part: from a payload to the next state, identically on every machine."""

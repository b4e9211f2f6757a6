"""CSI as a quantity: what a report describes, and the transforms and precoders behind it."""

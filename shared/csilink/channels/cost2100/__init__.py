"""A geometry-based cluster model after COST 2100: the sources `outdoor` and `indoor`."""

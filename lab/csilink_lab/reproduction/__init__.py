"""The experiments of the MarkovNet paper."""

"""The codecs of the MarkovNet paper, and what they share with the adapter in `csilink.nn`."""

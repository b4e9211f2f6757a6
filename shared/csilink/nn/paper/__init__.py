"""The MarkovNet paper's networks as PyTorch modules, and their training hooks."""

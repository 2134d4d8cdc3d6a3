"""A job on several nodes: the links between its keepers, and remote commands."""

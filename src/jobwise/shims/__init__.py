"""Other schedulers' commands, each a thin view of the pool."""

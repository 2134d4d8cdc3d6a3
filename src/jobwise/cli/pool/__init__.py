"""The commands that run and inspect a pool."""

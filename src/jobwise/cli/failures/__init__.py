"""The commands that record and explain failures."""

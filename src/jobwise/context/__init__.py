"""Looks at the surroundings of a command, without ever running it."""

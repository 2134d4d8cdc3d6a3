"""Frozen structs, units, errors and settings that every other package shares."""

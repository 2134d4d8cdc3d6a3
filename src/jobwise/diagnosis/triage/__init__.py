"""Sorts the failures of many jobs by reason, and finds what each group has in common."""

"""Logs and records on disk, as evidence."""

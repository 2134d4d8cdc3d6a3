"""Thin wrappers over Linux: system calls, /proc, private files, our own interpreter."""

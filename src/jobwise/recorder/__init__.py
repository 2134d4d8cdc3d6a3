"""Watches a tree of processes with ptrace, and takes snapshots of those that fail."""

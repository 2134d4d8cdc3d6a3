"""Rules turn facts into findings, with no I/O."""

"""Reads what workflow engines leave: which step failed, on which sample, and where its log is."""

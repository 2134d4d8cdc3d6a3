"""Readers turn text into facts, and draw no conclusion about the job."""

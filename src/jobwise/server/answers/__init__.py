"""Answers to the requests that change nothing."""

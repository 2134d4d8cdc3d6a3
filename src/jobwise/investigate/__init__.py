"""Explain, bisect, debug and bundle, from gathering to answer."""

"""Turns evidence into a diagnosis."""

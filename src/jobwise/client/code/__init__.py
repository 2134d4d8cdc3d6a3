"""Finds the placeholders that stand inside code, as after `sh -c`, and how to quote them."""

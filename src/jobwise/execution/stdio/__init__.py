"""A step's standard streams and its terminal."""

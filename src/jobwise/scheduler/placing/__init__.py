"""Where and when jobs start."""

"""In which order jobs start, and within which limits."""

"""Finds secrets, and hides them in whatever is shown or sent."""

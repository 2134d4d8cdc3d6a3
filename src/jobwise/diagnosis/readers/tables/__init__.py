"""What each tool says, from its manual or source. `phrases.py` explains the notation."""

"""The commands that submit, follow and change jobs."""

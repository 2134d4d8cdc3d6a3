"""Finds the line of a script that started a command, and whether the script checks its status."""

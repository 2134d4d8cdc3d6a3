"""Turns a core file into stacks with names, lines and variables, in a disposable process."""

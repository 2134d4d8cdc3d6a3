"""The command line. One small module for each command: parse, call, render."""

"""One module for each scheduler, which builds its commands and reads their output."""

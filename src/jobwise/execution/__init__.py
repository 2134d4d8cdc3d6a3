"""Runs one step, under a worker or under `record`: start, limits, watch, clean up."""

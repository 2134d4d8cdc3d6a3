"""One thin adapter for each outside scheduler, and the jobs that are handed to one."""

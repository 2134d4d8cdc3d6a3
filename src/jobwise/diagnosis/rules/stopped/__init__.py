"""Rules for jobs that were stopped, ran into a limit, or are stuck."""

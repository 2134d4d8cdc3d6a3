"""The bundle: a failure packed for somebody else."""

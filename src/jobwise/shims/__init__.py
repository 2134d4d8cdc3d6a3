"""Stand-ins for other schedulers' commands: `sbatch`, `qsub` and their kin."""

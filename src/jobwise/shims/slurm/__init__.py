"""The commands of Slurm."""

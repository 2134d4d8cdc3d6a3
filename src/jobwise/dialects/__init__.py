"""Job files of Slurm, PBS, Grid Engine, LSF and HTCondor: to `JobSpec` and back."""

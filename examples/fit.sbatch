#!/bin/bash
# An ordinary Slurm script. `jobwise submit fit.sbatch` runs it here, and with `--on slurm` on a cluster.
#SBATCH --job-name=fit
#SBATCH --array=1-4
#SBATCH --time=5
#SBATCH --mem=200M

srun python3 fit.py 0.1 "$SLURM_ARRAY_TASK_ID"

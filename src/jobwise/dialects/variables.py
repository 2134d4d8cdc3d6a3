"""Finds the variables and commands in a script that only its own scheduler provides."""

import re
from collections.abc import Iterator

from jobwise.model.jobfile import TITLES
from jobwise.model.spec import Dialect

# One meaning in each row. A dialect's first name is the one to recommend.
_MEANINGS: tuple[dict[Dialect, str], ...] = tuple(
    dict(zip(("slurm", "pbs", "gridengine", "lsf"), row, strict=True))
    for row in (
        ("SLURM_JOB_ID SLURM_JOBID SLURM_ARRAY_JOB_ID", "PBS_JOBID", "JOB_ID", "LSB_JOBID"),
        ("SLURM_JOB_NAME", "PBS_JOBNAME", "JOB_NAME", "LSB_JOBNAME"),
        ("SLURM_ARRAY_TASK_ID", "PBS_ARRAY_INDEX PBS_ARRAYID", "SGE_TASK_ID", "LSB_JOBINDEX"),
        ("SLURM_ARRAY_TASK_MAX", "", "SGE_TASK_LAST", "LSB_JOBINDEX_END"),
        ("SLURM_ARRAY_TASK_STEP", "", "SGE_TASK_STEPSIZE", "LSB_JOBINDEX_STEP"),
        ("SLURM_SUBMIT_DIR", "PBS_O_WORKDIR", "SGE_O_WORKDIR", "LS_SUBCWD"),
        ("SLURM_SUBMIT_HOST", "PBS_O_HOST", "SGE_O_HOST", "LSB_SUB_HOST"),
        ("SLURM_JOB_PARTITION", "PBS_QUEUE", "QUEUE", "LSB_QUEUE"),
        ("SLURM_NTASKS SLURM_NPROCS", "PBS_NP", "NSLOTS", "LSB_DJOB_NUMPROC"),
        (
            "SLURM_CPUS_PER_TASK SLURM_CPUS_ON_NODE",
            "NCPUS PBS_NUM_PPN",
            "NSLOTS",
            "LSB_DJOB_NUMPROC",
        ),
        ("SLURM_JOB_NUM_NODES SLURM_NNODES", "PBS_NUM_NODES", "NHOSTS", ""),
        (
            "SLURM_JOB_NODELIST SLURM_NODELIST",
            "PBS_NODEFILE",
            "PE_HOSTFILE",
            "LSB_HOSTS LSB_MCPU_HOSTS LSB_DJOB_HOSTFILE",
        ),
    )
)
_OWN_NAMES: dict[Dialect, str] = {
    "slurm": r"SLURMD?_\w+|srun|scontrol|sbcast|sbatch",
    "pbs": r"PBS_\w+|NCPUS|pbsdsh|qsub",
    "gridengine": r"SGE_\w+|JOB_ID|JOB_NAME|NSLOTS|NHOSTS|PE_HOSTFILE|QUEUE|qrsh|qsub",
    "lsf": r"LSB_\w+|LS_SUBCWD|blaunch|jsrun|bsub",
    "htcondor": r"_CONDOR_\w+|condor_chirp",
}


def needing_attention(script: str, source: Dialect, target: Dialect, ranks: int) -> Iterator[str]:
    """A sentence for each name, with the lines that use it and what the target has instead."""
    uses: dict[str, list[str]] = {}
    for number, line in enumerate(script.split("\n"), 1):
        if not line.lstrip().startswith("#"):
            for name in dict.fromkeys(re.findall(rf"\b(?:{_OWN_NAMES[source]})\b", line)):
                uses.setdefault(name, []).append(str(number))
    for name, lines in uses.items():
        where = f"{name} (line {', '.join(lines[:5])}{', ...' if len(lines) > 5 else ''})"
        rows = [row for row in _MEANINGS if name in row.get(source, "").split()]
        # A count of slots means ranks in a job that has several, and otherwise threads.
        instead = rows[0 if ranks > 1 else -1].get(target, "").split() if rows else []
        if name.islower():
            yield f"{where} is a command of {TITLES[source]}."
        elif instead:
            shape = ", which has another format" if rows[0] is _MEANINGS[-1] else ""
            yield f"{where}: use {instead[0]}{shape}."
        else:
            yield f"{where} is not set by {TITLES[target]}."

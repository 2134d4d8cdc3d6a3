"""A tree of made-up logs, in which jobs fail for eight reasons among healthy ones."""

import random
import tempfile
from pathlib import Path

from jobwise import explain

NAMES = ["liver", "kidney", "brain", "lung", "heart", "spleen", "skin", "blood", "colon", "bone"]
_RAISED = """Traceback (most recent call last):
  File "/home/{user}/fit/train.py", line 90, in <module>
    main()
  File "/home/{user}/fit/train.py", line {line}, in main
    model.fit(table)
"""
# The cause, and what a job says. Two have one cause at two places, and two have it in two messages.
REASONS = [
    ("uncaught-exception", _RAISED.replace("{line}", "41") + "KeyError: '{name}'\n"),
    ("uncaught-exception", _RAISED.replace("{line}", "57") + "KeyError: '{name}'\n"),
    (
        "missing-file",
        _RAISED.replace("{line}", "12")
        + "FileNotFoundError: [Errno 2] No such file or directory: '/data/{name}/{job}.csv'\n",
    ),
    (
        "time-limit",
        "slurmstepd: error: *** JOB {job} ON node{node} CANCELLED AT 2026-03-0{day}T0{day}:11:42"
        " DUE TO TIME LIMIT ***\n",
    ),
    (
        "out-of-memory",
        "/var/spool/slurmd/job{job}/slurm_script: line 14: {pid} Killed python train.py\n"
        "slurmstepd: error: Detected 1 oom-kill event(s) in StepId={job}.batch. Some of your"
        " processes may have been killed by the cgroup out-of-memory handler.\n",
    ),
    (
        "numerical-instability",
        "ERROR: Lost atoms: original {pid} current {node} (src/thermo.cpp:439)\n",
    ),
    ("application-error", "FATAL: sample {name} has no reads that pass the filter\n"),
    ("application-error", "FATAL: the mesh of {job}.msh has {node} cells with negative area\n"),
]
HEALTHY = "Saved the model to out/{name}/{job}.pt\nFinished successfully\n"


def write_logs(folder: Path, jobs: int, steps: int = 40, failing: float = 1.0) -> list[set[str]]:
    """Returns the ids for each reason. Every third job has its errors in a file of their own."""
    chance, members = random.Random(19), [set() for _ in REASONS]
    for job in range(100_000, 100_000 + jobs):
        reason = job % len(REASONS) if chance.random() < failing else None
        values = {"job": job, "name": chance.choice(NAMES), "user": chance.choice(["ana", "bo"])}
        values |= {"node": chance.randint(1, 99), "pid": chance.randint(9, 99999)}
        work = f"Running on node{values['node']} for sample {values['name']}\n" + "".join(
            f"step {step} loss {chance.random():.5f} rms error {chance.random():.3e}\n"
            for step in range(chance.randint(steps // 2, 3 * steps // 2))
        )
        end = (HEALTHY if reason is None else REASONS[reason][1]).format(day=job % 9 + 1, **values)
        place = folder / f"batch{job // 500}"
        place.mkdir(parents=True, exist_ok=True)
        if job % 3:
            (place / f"slurm-{job}.out").write_text(work + end)
        else:
            (place / f"fit.o{job}").write_text(work + (end if reason is None else ""))
            (place / f"fit.e{job}").write_text("" if reason is None else end)
        if reason is not None:
            members[reason].add(str(job))
    return members


def explain_text(text):
    """As `jobwise why` does a file with that text."""
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        return explain(file.name)

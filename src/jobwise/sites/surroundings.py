"""What a process can tell from its variables about the scheduler's job that it is part of."""

import re
import socket

from jobwise.dialects.description import Env, describe, text_of
from jobwise.model.job.jobfile import DIALECTS
from jobwise.model.job.spec import Dialect


def job_number(dialect: Dialect, env: Env) -> str | None:
    """The number of the job or, in a task of an array, of the whole array."""
    found = re.match(r"[0-9]{1,18}", describe(dialect).job_id(env))
    return found[0] if found else None


def task_index(dialect: Dialect, env: Env) -> int | None:
    text = describe(dialect).task_index(env)
    return int(text) if text.isdecimal() else None


def job_label(env: Env) -> str | None:
    """A name for the job, such as `slurm-1234`, or `slurm-1234.7` for a task of an array."""
    for dialect in reversed(DIALECTS):  # Slurm first, since it may also set PBS's variables
        if job := job_number(dialect, env):
            index = task_index(dialect, env)
            return f"{dialect}-{job}" + ("" if index is None else f".{index}")
    return None


def node_name(env: Env) -> str:
    return text_of(env, "SLURMD_NODENAME") or socket.gethostname()

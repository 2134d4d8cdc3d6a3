"""What a process can tell from its variables about the scheduler's job that it is part of."""

import os
import re
import socket
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from jobwise.model import hostlist
from jobwise.model.spec import Dialect

Env = Mapping[bytes, bytes]

_INDEX: dict[Dialect, bytes] = {
    "slurm": b"SLURM_ARRAY_TASK_ID",
    "pbs": b"PBS_ARRAY_INDEX",
    "gridengine": b"SGE_TASK_ID",
    "lsf": b"LSB_JOBINDEX",
}


def _text(env: Env, name: str) -> str:
    return os.fsdecode(env.get(name.encode(), b""))


def job_number(dialect: Dialect, env: Env) -> str | None:
    """Of the whole array, for one of its tasks."""
    match dialect:
        case "slurm":
            text = _text(env, "SLURM_ARRAY_JOB_ID") or _text(env, "SLURM_JOB_ID")
        case "pbs":
            text = _text(env, "PBS_JOBID")
        case "gridengine":
            text = _text(env, "JOB_ID") if b"SGE_TASK_ID" in env else ""
        case "lsf":
            text = _text(env, "LSB_JOBID")
        case "htcondor":
            text = job_attribute(env, "ClusterId")
    found = re.match(r"[0-9]{1,18}", text)
    return found[0] if found else None


def task_index(dialect: Dialect, env: Env) -> int | None:
    if dialect == "htcondor":
        text = job_attribute(env, "ProcId")
    else:
        text = os.fsdecode(env.get(_INDEX[dialect], b""))
    text = text or (_text(env, "PBS_ARRAYID") if dialect == "pbs" else "")
    return int(text) if text.isdecimal() and (dialect, text) != ("lsf", "0") else None


def job_attribute(env: Env, name: str) -> str:
    try:
        ad = Path(_text(env, "_CONDOR_JOB_AD")).read_text(errors="replace")
    except OSError:
        return ""
    found = re.search(rf"(?m)^{name} = (.*)$", ad)
    return found[1] if found else ""


def job_label(env: Env) -> str | None:
    """Such as `slurm-1234`, or `slurm-1234.7` for a task of an array."""
    dialects: tuple[Dialect, ...] = ("slurm", "pbs", "lsf", "gridengine", "htcondor")
    for dialect in dialects:
        if job := job_number(dialect, env):
            index = task_index(dialect, env)
            return f"{dialect}-{job}" + ("" if index is None else f".{index}")
    return None


def node_name(env: Env) -> str:
    return _text(env, "SLURMD_NODENAME") or socket.gethostname()


def slots(dialect: Dialect, env: Env) -> dict[str, int]:
    """The job's nodes, this one first, each with its CPUs. Empty if the site does not say."""
    match dialect:
        case "slurm":
            runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", _text(env, "SLURM_JOB_CPUS_PER_NODE"))
            cpus = [int(count) for count, times in runs for _ in range(int(times or 1))]
            return dict(zip(hostlist.expand(_text(env, "SLURM_JOB_NODELIST")), cpus, strict=False))
        case "pbs":
            return Counter(_read(env, "PBS_NODEFILE").split())
        case "gridengine" | "lsf":
            text = _read(env, "PE_HOSTFILE") or _text(env, "LSB_MCPU_HOSTS")
            counts = Counter[str]()
            start = "^" if dialect == "gridengine" else ""
            for host, count in re.findall(rf"(?m){start}(\S+) (\d+)", text):
                counts[host] += int(count)
            return counts
    return {}


def _read(env: Env, name: str) -> str:
    path = _text(env, name)
    return Path(path).read_text() if os.path.isfile(path) else ""

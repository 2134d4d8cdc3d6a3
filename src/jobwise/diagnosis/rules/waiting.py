"""Why a job has not started."""

import time

from jobwise.diagnosis.rules.case import Finding
from jobwise.diagnosis.rules.words import listed
from jobwise.model.failure.causes import Cause
from jobwise.model.failure.evidence import Waiting
from jobwise.model.job.spec import Resources
from jobwise.model.text import counted
from jobwise.model.units import format_size


def waiting(wait: Waiting, asked: Resources, job: str) -> Finding:
    if wait.reason == "unsatisfiable":
        return _unsatisfiable(wait, asked, job)
    finding = _by_reason(wait, asked, job)
    if wait.detail and wait.reason not in ("site", "limit"):
        finding.clause += f" ({wait.detail.rstrip('.')})"
    if wait.reason == "held" and "memory" in (wait.detail or ""):
        finding.advice.insert(0, f"Give it more with `jobwise update {job} --memory SIZE`.")
    if wait.stuck and wait.reason != "held":
        finding.notes.append("It cannot start until somebody acts.")
    finding.notes += wait.notes
    finding.advice += wait.advice
    return finding


def _by_reason(wait: Waiting, asked: Resources, job: str) -> Finding:
    jobs = f"job{'' if len(wait.jobs) == 1 else 's'} {listed([str(n) for n in wait.jobs])}"
    finding = Finding(Cause.WAITING, "it is about to start")
    match wait.reason:
        case "held":
            finding.clause = "it is held"
            finding.advice.append(f"Let it start with `jobwise release {job}`.")
        case "dependency":
            finding.clause = f"it runs after {jobs if wait.jobs else 'another job'}"
            if wait.jobs:
                finding.advice.append(f"See how that is doing with `jobwise why {wait.jobs[0]}`.")
        case "array-limit":
            finding.clause = "its array already runs as many tasks at once as its %LIMIT allows"
        case "begin":
            when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(wait.starts_at))
            finding.clause = f"it is not to start before {when}"
        case "no-nodes":
            finding.clause = "the pool has no worker to run it"
            finding.advice.append("See the pool's state with `jobwise server status`.")
        case "resources":
            shortage = _shortage(wait, asked, "free") or "the nodes are busy"
            finding.clause = (
                "no node can take it yet" if wait.detail and not wait.jobs else shortage
            )
            finding.notes += [f"Running now: {jobs}."] if wait.jobs else []
        case "behind":
            finding.clause = f"it is behind {jobs if wait.jobs else 'other jobs'} in the queue"
        case "limit":
            finding.clause = wait.detail or "it is at a limit of the pool's policy"
            finding.notes.append("That is the pool's policy, from its pool.toml.")
            if wait.stuck:
                finding.advice.append(f"Ask for less with `jobwise update {job}`.")
        case "site":
            finding.clause = f"it is {wait.detail}"
    return finding


def _unsatisfiable(wait: Waiting, asked: Resources, job: str) -> Finding:
    shortage = _shortage(wait, asked, "on the largest node")
    options = []
    if wait.cpus is not None and asked.total_cpus > wait.cpus:
        flags = "--ranks times --cpus" if asked.ranks else "--cpus"
        options.append(f"{flags} at most {wait.cpus}")
    if wait.memory is not None and (asked.memory or 0) > wait.memory:
        options.append(f"--memory below {format_size(wait.memory)}")
    smaller = f"with {listed(options)}" if options else "with a smaller request"
    return Finding(
        Cause.UNSATISFIABLE_REQUEST,
        shortage or wait.detail or "no single node has all that it asks for",
        advice=[f"Cancel it with `jobwise cancel {job}` and submit it again {smaller}."],
    )


def _shortage(wait: Waiting, asked: Resources, where: str) -> str | None:
    needs, has = [], []
    if wait.cpus is not None and asked.total_cpus > wait.cpus:
        needs.append(counted(asked.total_cpus, "CPU"))
        has.append(counted(wait.cpus, "CPU"))
    if wait.memory is not None and asked.memory and asked.memory > wait.memory:
        needs.append(f"{format_size(asked.memory)} of memory")
        has.append(format_size(wait.memory))
    return f"it asks for {listed(needs)}, with {listed(has)} {where}" if needs else None

"""How one job's tasks move between phases.

    held <-> pending -> leased -> running -> completed, failed, cancelled or lost

A task goes back to pending in three ways only: its lease returned it unstarted, it failed with
a retry left, or its owner reran it.
"""

from typing import Literal

from jobwise.model.evidence import Stop
from jobwise.model.journal import Ended
from jobwise.model.queue import FINISHED, Job, Lease, Phase
from jobwise.model.ranges import only
from jobwise.model.spec import Dependency


def start(job: Job, position: int, node: str, at: float) -> bool:
    """False for a start that is already known."""
    if not job.move(only(position), "leased", "running"):
        return False
    job.attempts += 1
    job.faults = 0
    job.started_at = min(job.started_at or at, at) if job.array else at
    if node not in job.nodes:
        job.nodes = (*job.nodes, node) if job.array else (node,)
    return True


def end(job: Job, entry: Ended, lease: Lease | None, most_memory: int) -> None:
    """Without a lease, this is the late outcome of a lost task."""
    position, ending = entry.position, entry.ending
    task = only(position)
    source: Phase = "running" if lease else "lost"
    job.ending = ending
    failures = job.failures.pop(position, 0)
    stopped = lease is not None and position in lease.cancelled
    if ending.state == "failed" and failures < job.retries and lease and not stopped:
        job.failures[position] = failures + 1
        memory = lease.shares[0].memory
        if ending.cause == "out-of-memory" and job.retry_memory_factor and memory:
            raised = round(memory * job.retry_memory_factor)
            job.raised_memory[position] = max(memory, min(raised, most_memory))
        job.move(task, source, "held" if position in lease.held else "pending")
        return
    job.raised_memory.pop(position, None)
    job.move(task, source, ending.state)
    if ending.cause != "ok" or not lease:
        job.set_cause(task, ending.cause)
    if lease and ending.state == "lost":
        job.lost_in[position] = lease.id


def give_back(job: Job, position: int, lease: Lease) -> None:
    task = only(position)
    job.move(task, "leased", "held" if position in lease.held else "pending")
    if position in lease.cancelled:
        cancel_waiting(job, task, lease.cancelled[position])


def cancel_waiting(job: Job, span: range, stop: Stop) -> int:
    cancelled = job.move(span, "pending", "cancelled") + job.move(span, "held", "cancelled")
    for part in cancelled:
        job.set_cause(part, "cancelled")
    if cancelled:
        job.cancellation, job.ending = stop, None
    return sum(map(len, cancelled))


def rerun(job: Job, span: range) -> int:
    again = [part for phase in FINISHED for part in job.move(span, phase, "pending")]
    if not again:
        return 0
    for part in again:
        job.set_cause(part, "ok")
    for by_position in (job.failures, job.raised_memory, job.lost_in):
        for position in [known for known in by_position if any(known in part for part in again)]:
            del by_position[position]
    job.reruns += 1
    job.awaiting = job.after
    job.ending = job.hold_reason = None
    if span == job.everything and sum(map(len, again)) == len(span):
        job.started_at = None
    return sum(map(len, again))


def judge(dependency: Dependency, job: Job) -> Literal["met", "broken", "open"]:
    """A lost task may or may not have done its work, so it settles nothing."""
    span = job.span_of(dependency.index) or job.everything
    phases = job.phases_in(span)
    if not phases.issubset(FINISHED):
        return "open"
    if dependency.until == "completed" and not phases.isdisjoint(("failed", "cancelled")):
        return "broken"
    return "open" if "lost" in phases else "met"

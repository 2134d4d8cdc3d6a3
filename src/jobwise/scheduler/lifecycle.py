"""How one job's tasks move between phases.

    held <-> pending -> leased -> running -> completed, failed, cancelled or lost

A task goes back to pending only if its lease returned it unstarted, or its owner asked: with
retries, a rerun, a requeue, or the policy in an HTCondor file.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from jobwise.model.failure.evidence import Stop
from jobwise.model.pool.journal import Ended, Reading
from jobwise.model.pool.queue import (
    FINISHED,
    HELD_BY_OWNER,
    HELD_BY_POLICY,
    RETRIES_LEFT,
    Job,
    Lease,
    Phase,
    Ruling,
    Tally,
)
from jobwise.model.ranges import only

_MORE_MEMORY = "It ran out of memory, and gets more"
REQUEUE_ON_REQUEST = Ruling("requeue", "Its owner asked")
DISPLACED = Ruling("requeue", "It was preempted")
_CONTINUE = Ruling("requeue", "It reached its time limit, and is to go on")


def tally(job: Job, position: int) -> Tally:
    """The task's own tally, which the caller may change."""
    return job.condor.tallies.setdefault(position, replace(job.condor.tally_of(position)))


def start(job: Job, position: int, nodes: tuple[str, ...], at: float) -> bool:
    """Notes a task's start. False if it is already known."""
    if not job.move(only(position), "leased", "running"):
        return False
    job.attempts += 1
    job.faults = 0
    job.started_at = min(job.started_at or at, at) if job.array else at
    if job.nodes != nodes:
        job.nodes = tuple(dict.fromkeys(job.nodes + nodes)) if job.array else nodes
    if job.condor.has_policy:
        own = tally(job, position)
        own.starts, own.started_at, own.since = own.starts + 1, at, at
    job.notify("started", only(position), at, nodes[0])
    return True


def note_reading(job: Job, lease: Lease, entry: Reading) -> None:
    if entry.memory is not None:
        tally(job, entry.position).memory = entry.memory
    if entry.vitals:
        lease.vitals[entry.position] = entry.vitals
        if entry.vitals.stuck_since and job.tells_if_stuck:
            job.tells_if_stuck, job.untold = False, (*job.untold, "stuck")


def end(job: Job, entry: Ended, lease: Lease | None, most_memory: int) -> None:
    """Notes a task's end. Without a lease, this is the late outcome of a lost task."""
    position, ending, step = entry.position, entry.ending, entry.step
    task, at = only(position), step.ended_at or job.submitted_at
    job.ending, job.ended_at = ending, max(job.ended_at or 0, at)
    ruling = _ruling(job, entry, lease) if lease else None
    if job.condor.has_policy:
        job.condor.tallies[position] = tally(job, position).after(step)
    if lease and ruling and ruling.action in ("requeue", "hold"):
        _run_again(job, entry, lease, ruling, most_memory)
        return
    job.retry.forget(position)
    job.condor.tallies.pop(position, None)
    if ruling and ruling.action == "remove":
        job.move(task, "running", "pending")
        cancel_waiting(job, task, Stop("cancelled", at, f"by its own policy: {ruling.reason}"))
        return
    job.move(task, "running" if lease else "lost", ending.state)
    if ending.cause != "ok" or not lease:
        job.set_cause(ending.cause, task)
    if lease and ending.state == "lost":
        job.lost.leases[position] = lease.id
        if position in lease.cancelled:
            job.lost.cancelled[position] = lease.cancelled[position]
    if job.condor.has_event_log:
        has_status = ending.state in ("completed", "failed")
        reason = step.lost or (step.stop and step.stop.detail) or ending.cause
        job.notify(
            "ended" if has_status else "aborted", task, at, reason, ending, step.usage.cpu_seconds
        )


def _run_again(job: Job, entry: Ended, lease: Lease, ruling: Ruling, most_memory: int) -> None:
    position, retry = entry.position, job.retry
    task, at = only(position), entry.step.ended_at or job.submitted_at
    job.move(task, "running", "pending")
    retry.failures[position] = retry.failures.get(position, 0) + 1
    if ruling is _CONTINUE:
        retry.continued[position] = retry.continued.get(position, 0) + 1
    if ruling in (_CONTINUE, REQUEUE_ON_REQUEST, DISPLACED) or ruling.reason == _MORE_MEMORY:
        retry.excused[position] = retry.excused.get(position, 0) + 1
    job.notify("requeued", task, at, ruling.reason, entry.ending)
    memory = lease.shares[0].memory if lease.shares else lease.memory or job.resources.memory
    if entry.ending.cause == "out-of-memory" and retry.memory_factor and memory:
        raised = round(memory * retry.memory_factor)
        retry.raised_memory[position] = max(memory, min(raised, most_memory))
    if ruling.memory:
        retry.raised_memory[position] = ruling.memory
    if ruling.action == "hold":
        hold_waiting(job, task, at, ruling.reason, ruling)
    elif position in lease.held:
        hold_waiting(job, task, at)


def _ruling(job: Job, entry: Ended, lease: Lease) -> Ruling | None:
    position, state = entry.position, entry.state
    if position in lease.evicted and state == "cancelled":
        return lease.evicted[position]
    if (position in lease.cancelled and position not in lease.evicted) or state == "lost":
        return None
    had = job.retry.raised_memory.get(position) or job.resources.memory or 0
    if entry.cause == "out-of-memory" and (more := [x for x in job.retry.memory_steps if x > had]):
        return Ruling("requeue", _MORE_MEMORY, memory=more[0])
    if entry.ruling:
        return entry.ruling
    is_at_limit = entry.step.stop and entry.step.stop.reason in ("time-limit", "hang")
    if is_at_limit and job.retry.continued.get(position, 0) < job.retry.requeue_at_limit:
        return _CONTINUE
    retried = job.retry.failures.get(position, 0) - job.retry.excused.get(position, 0)
    if state == "failed" and retried < job.retry.limit:
        return Ruling("requeue", RETRIES_LEFT)
    return None


def give_back(job: Job, position: int, lease: Lease, now: float) -> None:
    task = only(position)
    job.move(task, "leased", "pending")
    if ruling := lease.evicted.get(position):
        if ruling.action == "hold":
            hold_waiting(job, task, now, ruling.reason, ruling)
    elif position in lease.cancelled:
        cancel_waiting(job, task, lease.cancelled[position])
    elif position in lease.held:
        hold_waiting(job, task, now)


def give_back_lost(job: Job, position: int, now: float) -> None:
    """Queues a lost task again, whose node has turned up and never started it."""
    task = only(position)
    del job.lost.leases[position], job.lost.unstarted[position]
    job.move(task, "lost", "pending")
    job.set_cause("ok", task)
    job.attempts -= 1
    job.ending = None
    if not job.attempts:
        job.started_at = None
    job.notify("requeued", task, now, "It had never started")
    if stop := job.lost.cancelled.pop(position, None):
        cancel_waiting(job, task, stop)


def hold_waiting(
    job: Job, span: range, now: float, reason: str | None = None, ruling: Ruling | None = None
) -> int:
    held = job.move(span, "pending", "held")
    job.hold_reason = reason or job.hold_reason
    for part in held:
        job.notify("held", part, now, reason or "By its owner", code=_hold_code(ruling))
    for own in _tallies_in(job, held):
        own.since, own.holds, own.hold_code = now, own.holds + 1, _hold_code(ruling)
        own.hold_subcode = ruling.subcode if ruling else 0
    return sum(map(len, held))


def release(job: Job, span: range, now: float) -> int:
    released = job.move(span, "held", "pending")
    for part in released:
        job.notify("released", part, now, "It was released")
    for own in _tallies_in(job, released):
        own.since, own.hold_code = now, None
    if "held" not in job.tasks:
        job.hold_reason = None
    job.faults = 0
    return sum(map(len, released))


def _move_with_cause(
    job: Job, span: range, sources: Iterable[Phase], target: Phase, cause: str
) -> list[range]:
    moved = []
    for source in sources:
        if parts := job.move(span, source, target):
            job.set_cause(cause, *parts)
            moved += parts
    return moved


def cancel_waiting(job: Job, span: range, stop: Stop) -> int:
    cancelled = _move_with_cause(job, span, ("pending", "held"), "cancelled", "cancelled")
    for part in cancelled:
        job.notify("aborted", part, stop.at, f"Cancelled {stop.detail or ''}".strip())
    if cancelled:
        job.cancellation, job.ending = stop, None
    return sum(map(len, cancelled))


def rerun(job: Job, span: range, now: float) -> int:
    again = _move_with_cause(job, span, FINISHED, "pending", "ok")
    if not again:
        return 0
    for part in again:
        job.notify("submitted", part, now)
    for position in {*job.retry.failures, *job.condor.tallies, *job.lost.leases}:
        if any(position in part for part in again):
            job.retry.forget(position)
            job.lost.forget(position)
            job.condor.tallies.pop(position, None)
    job.reruns += 1
    job.queued_at = now
    job.waits.awaiting = job.waits.after
    job.ending = job.hold_reason = None
    if span == job.everything and sum(map(len, again)) == len(span):
        job.started_at = None
    return sum(map(len, again))


def _hold_code(ruling: Ruling | None) -> int:
    return ruling.code or HELD_BY_POLICY if ruling else HELD_BY_OWNER


def _tallies_in(job: Job, parts: list[range]) -> list[Tally]:
    """Tasks that have never run share one tally."""
    if not job.condor.has_policy:
        return []
    own = [one for task, one in job.condor.tallies.items() if any(task in part for part in parts)]
    return [*own, job.condor.untried] if len(own) < sum(map(len, parts)) else own

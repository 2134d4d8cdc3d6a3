"""A job's expressions and its event log, in the queue's own terms."""

from collections.abc import Iterable, Iterator
from typing import Literal

import msgspec

from jobwise.dialects.htcondor import events, policy
from jobwise.dialects.htcondor.classads import Attributes
from jobwise.dialects.htcondor.tasks import task_spec
from jobwise.model.job.spec import JobSpec
from jobwise.model.job.task import Task
from jobwise.model.pool.queue import (
    HELD_BY_POLICY,
    HELD_FOR_MEMORY,
    HELD_FOR_TIME,
    RETRIES_LEFT,
    Ending,
    Notice,
    Ruling,
    Tally,
)
from jobwise.model.pool.settings import NodeOffer

LiveState = Literal["pending", "running", "held"]
_AT_A_LIMIT = {
    limit: Ruling("hold", policy.HOLDS[code].reason, policy.HOLDS[code].subcode, code=code)
    for limit, code in (("memory-limit", HELD_FOR_MEMORY), ("time-limit", HELD_FOR_TIME))
}


def ruling_at_exit(task: Task, submitted_at: float, tally: Tally, limit: str = "") -> Ruling | None:
    """What the policy makes of a task's end. None leaves it to the job's retries."""
    spec = task_spec(task.spec, task.job, task.index)
    own, history = (
        spec.condor.policy if spec.condor else {},
        _history(task, "running", submitted_at, tally),
    )
    if not limit:
        ruling = _ruling(policy.at_exit(spec, history))
    else:  # with nothing to release it, a hold would only keep the failure from its owner
        ruling = _AT_A_LIMIT.get(limit) if "PeriodicRelease" in own else None
    if "NextRequestMemory" not in own:
        return ruling
    has_failed = (limit or tally.exit_code or tally.signal) and "JobSuccessExitCode" not in own
    if has_failed and not ruling and tally.starts <= spec.retries:
        ruling = Ruling("requeue", RETRIES_LEFT)  # only a ruling can carry the new request
    if ruling and ruling.action == "hold":
        code = ruling.code or HELD_BY_POLICY
        history = msgspec.structs.replace(history, holds=history.holds + 1, hold_code=code)
    return ruling and msgspec.structs.replace(ruling, memory=policy.next_memory(spec, history))


def periodic_ruling(
    task: Task, state: LiveState, submitted_at: float, tally: Tally
) -> Ruling | None:
    spec = task_spec(task.spec, task.job, task.index)
    return _ruling(policy.periodic(spec, _history(task, state, submitted_at, tally)))


def is_released_in_time(task: Task, submitted_at: float, tally: Tally) -> bool:
    spec = task_spec(task.spec, task.job, task.index)
    return policy.is_released_later(spec, _history(task, "held", submitted_at, tally))


def ranks_of(spec: JobSpec, offers: tuple[NodeOffer, ...]) -> dict[str, float]:
    """The rank of each node that meets the job's requirements."""
    matches = policy.match(spec, [_attributes(offer) for offer in offers])
    return {offer.name: one.rank for offer, one in zip(offers, matches, strict=True) if one.fits}


def logged_events(spec: JobSpec, notices: Iterable[Notice]) -> Iterator[tuple[bytes, bytes]]:
    """Each event's file and text."""
    for notice in notices:
        for position in range(notice.start, notice.stop):
            index = spec.array.index_at(position) if spec.array else None
            condor = task_spec(spec, notice.job, index).condor
            if condor and condor.event_log:
                stamp = events.EventStamp(notice.job, index, notice.at)
                yield condor.event_log, _event(notice, stamp, spec.submitter.host)


def _event(notice: Notice, stamp: events.EventStamp, host: str) -> bytes:
    ending = notice.ending or Ending("failed")
    match notice.kind:
        case "submitted":
            return events.submitted(stamp, host)
        case "started":
            return events.executing(stamp, notice.text)
        case "requeued":
            return events.requeued(stamp, ending.exit_code, ending.signal, notice.text)
        case "ended" if ending.state == "failed" and not (ending.exit_code or ending.signal):
            # As after a failed transfer. "Return value 0" would tell a reader that all went well.
            return events.aborted(stamp, f"It failed: {ending.cause}")
        case "ended":
            return events.terminated(
                stamp, ending.exit_code, ending.signal, notice.cpu_seconds or 0
            )
        case "aborted":
            return events.aborted(stamp, notice.text)
        case "held":
            hold = policy.HOLDS.get(notice.code)
            return events.held(stamp, notice.text, notice.code, hold.subcode if hold else 0)
        case "released":
            return events.released(stamp, notice.text)


def _attributes(offer: NodeOffer) -> Attributes:
    return policy.node_attributes(
        offer.name, offer.cpus, offer.memory, len(offer.gpus), offer.disk, offer.architecture
    )


def _history(task: Task, state: LiveState, submitted_at: float, tally: Tally) -> policy.TaskHistory:
    past = msgspec.structs.asdict(tally)
    return policy.TaskHistory(
        task.job, task.index or 0, state, submitted_at, past.pop("since"), **past
    )


def _ruling(verdict: policy.PolicyVerdict) -> Ruling | None:
    action = verdict.action
    return None if action == "none" or action == "finish" else Ruling(action, *verdict[1:])

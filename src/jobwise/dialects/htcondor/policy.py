"""Answers a job's `requirements`, `rank` and policy expressions, in HTCondor's own order.

Each call that has an expression to evaluate starts a process: see `classads`.
"""

import os
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from jobwise.dialects.htcondor import classads
from jobwise.dialects.htcondor.classads import Attributes, Scalar
from jobwise.model.base import Value
from jobwise.model.job.spec import Condor, JobSpec
from jobwise.model.pool.queue import HELD_BY_OWNER, HELD_FOR_MEMORY, HELD_FOR_TIME
from jobwise.model.units import KIB, MAX_SIZE, MIB

_STATUS = {"pending": 1, "running": 2, "held": 5}
_NOW = re.compile(r"(?i)\btime\s*\(\s*\)")
_LATER = sorted({round(86400 ** (step / 60)) for step in range(61)})  # each a fifth above the last


class LimitHold(NamedTuple):
    reason: str
    subcode: int = 0


HOLDS = {  # by code
    HELD_FOR_MEMORY: LimitHold("Job has gone over its memory limit", 102),
    HELD_FOR_TIME: LimitHold("The job exceeded allowed execute duration"),
}


class NodeMatch(NamedTuple):
    fits: bool
    rank: float  # higher is better


class TaskHistory(Value, frozen=True):
    """A task, as its expressions see it. Times are seconds since the epoch."""

    job: int
    index: int
    state: Literal["pending", "running", "held"]  # "running" for one that has just ended
    submitted_at: float
    state_since: float
    starts: int = 0
    completions: int = 0  # runs that ended by themselves, the latest included
    started_at: float | None = None  # of the latest run
    run_time: float = 0  # of all runs that have ended
    memory: int | None = None  # peak, in bytes
    exit_code: int | None = None  # of the latest run that ended
    signal: int | None = None
    holds: int = 0
    hold_code: int | None = None
    hold_subcode: int = 0
    raised_memory: int | None = None  # what it now asks for, in bytes, if that has grown


class PolicyVerdict(NamedTuple):
    action: Literal["none", "hold", "release", "remove", "finish", "requeue"]
    reason: str = ""
    subcode: int = 0


def node_attributes(
    name: str, cpus: int, memory: int, gpus: int = 0, disk: int = 0, machine: str | None = None
) -> Attributes:
    """The machine ad of a node. Sizes are in bytes, and `machine` is as from `uname -m`."""
    machine = machine or os.uname().machine
    totals = {"Cpus": cpus, "Memory": memory // MIB, "GPUs": gpus, "Disk": disk // KIB}
    return {
        **totals,
        **{f"Total{key}": value for key, value in totals.items()},
        "Machine": name,
        "Name": name,
        "OpSys": "LINUX",
        "HasFileTransfer": True,
        "Arch": machine.upper() if machine == "x86_64" else machine,
    }


def match(spec: JobSpec, nodes: Sequence[Attributes]) -> list[NodeMatch]:
    condor = spec.condor or Condor()
    if not condor.requirements and not condor.rank:
        return [NodeMatch(True, 0)] * len(nodes)
    ad = _job_ad(spec) | {"Requirements": condor.requirements or "true", "Rank": condor.rank or "0"}
    return [
        NodeMatch(_is_true(fits), float(rank) if isinstance(rank, int | float) else 0)
        for fits, rank in classads.evaluate(ad, ["Requirements", "Rank"], nodes)
    ]


def periodic(spec: JobSpec, history: TaskHistory) -> PolicyVerdict:
    """The periodic policy's answer for a task in any state: none, hold, release or remove."""
    return _periodic(spec, _answers(spec, history), history)


def is_released_later(spec: JobSpec, history: TaskHistory) -> bool:
    """Whether a held task's `periodic_release` comes true within a day, if only time passes."""
    if (
        history.hold_code == HELD_BY_OWNER
        or "PeriodicRelease" not in (spec.condor or Condor()).policy
    ):
        return False
    ad = {name: _NOW.sub("(time() + TARGET.Later)", x) for name, x in _ad(spec, history).items()}
    moments: list[Attributes] = [{"Later": seconds} for seconds in _LATER]
    return any(_is_true(x) for (x,) in classads.evaluate(ad, ["PeriodicRelease"], moments))


def next_memory(spec: JobSpec, history: TaskHistory) -> int | None:
    """In bytes, where `request_memory` depends on the task's past."""
    size = _answers(spec, history).get("NextRequestMemory")
    return min(int(size) * MIB, MAX_SIZE) if isinstance(size, int | float) and size >= 1 else None


def at_exit(spec: JobSpec, history: TaskHistory) -> PolicyVerdict:
    """The policy's answer for a task that ended by itself: finish, requeue, hold or remove."""
    answers = _answers(spec, history)
    if (verdict := _periodic(spec, answers, history)).action != "none":
        return verdict
    if _is_true(answers.get("OnExitHold")):
        return _verdict("hold", "OnExitHold", spec, answers)
    remove = answers.get("OnExitRemove")
    if isinstance(remove, int | float) and not remove:
        return _verdict("requeue", "OnExitRemove", spec, answers)
    return PolicyVerdict("finish")


def _periodic(spec: JobSpec, answers: dict[str, Scalar], history: TaskHistory) -> PolicyVerdict:
    held = history.state == "held"
    if not held and _is_true(answers.get("PeriodicHold")):
        return _verdict("hold", "PeriodicHold", spec, answers)
    if held and history.hold_code != HELD_BY_OWNER and _is_true(answers.get("PeriodicRelease")):
        return _verdict("release", "PeriodicRelease", spec, answers)
    if _is_true(answers.get("PeriodicRemove")):
        return _verdict("remove", "PeriodicRemove", spec, answers)
    return PolicyVerdict("none")


def _verdict(
    action: Literal["hold", "release", "remove", "requeue"],
    name: str,
    spec: JobSpec,
    answers: dict[str, Scalar],
) -> PolicyVerdict:
    reason, subcode = answers.get(f"{name}Reason"), answers.get(f"{name}SubCode")
    if not isinstance(reason, str):
        expression = (spec.condor or Condor()).policy[name]
        outcome = "FALSE" if action == "requeue" else "TRUE"
        reason = f"The job attribute {name} expression '{expression}' evaluated to {outcome}"
    return PolicyVerdict(action, reason, subcode if isinstance(subcode, int) else 0)


def _is_true(value: Scalar) -> bool:
    return isinstance(value, int | float) and bool(value)


def _job_ad(spec: JobSpec) -> dict[str, str]:
    resources = spec.resources
    return {
        "RequestCpus": str(resources.cpus),
        "RequestMemory": str((resources.memory or 0) // MIB),
        "RequestGPUs": str(resources.gpus),
        "RequestDisk": "0",
        "JobBatchName": classads.quoted(spec.name),
        "Owner": classads.quoted(spec.submitter.user or ""),
        **(spec.condor or Condor()).attributes,
    }


def _answers(spec: JobSpec, history: TaskHistory) -> dict[str, Scalar]:
    policy = (spec.condor or Condor()).policy
    if not policy:
        return {}
    (row,) = classads.evaluate(_ad(spec, history), list(policy))
    return dict(zip(policy, row, strict=True))


def _ad(spec: JobSpec, history: TaskHistory) -> dict[str, str]:
    ended = history.exit_code is not None or history.signal is not None
    request = history.raised_memory or spec.resources.memory
    facts = {
        "ClusterId": history.job,
        "ProcId": history.index,
        "JobStatus": _STATUS[history.state],
        "QDate": history.submitted_at,
        "EnteredCurrentStatus": history.state_since,
        **dict.fromkeys(("NumJobStarts", "JobRunCount", "NumShadowStarts"), history.starts),
        "NumJobCompletions": history.completions,
        **dict.fromkeys(("JobCurrentStartDate", "JobStartDate"), history.started_at),
        "JobCurrentStartExecutingDate": history.started_at,
        "RemoteWallClockTime": history.run_time,
        "RequestMemory": request and request // MIB,
        "MemoryProvisioned": request // MIB if request and history.starts else None,
        "MemoryUsage": history.memory and history.memory // MIB,
        **dict.fromkeys(("ResidentSetSize", "ImageSize"), history.memory and history.memory // KIB),
        "ExitCode": history.exit_code,
        "ExitSignal": history.signal,
        "NumHolds": history.holds,
        **dict.fromkeys(("HoldReasonCode", "LastHoldReasonCode"), history.hold_code),
        "HoldReasonSubCode": history.hold_subcode,
    }
    ad = _job_ad(spec) | {name: str(int(fact)) for name, fact in facts.items() if fact is not None}
    ad |= {"ExitBySignal": str(ended and history.signal is not None), "CurrentTime": "time()"}
    if hold := HOLDS.get(history.hold_code or 0):
        ad |= dict.fromkeys(("HoldReason", "LastHoldReason"), classads.quoted(hold.reason))
    return ad | (spec.condor or Condor()).policy

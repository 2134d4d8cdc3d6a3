"""A job's id, state, times and sizes in Slurm's terms."""

import re
from collections.abc import Iterable

from jobwise.dialects import patterns
from jobwise.dialects.slurm import reader
from jobwise.model.errors import InvalidRequest
from jobwise.model.hostlist import number_list
from jobwise.model.job.arrays import parse_array
from jobwise.model.text import one_line
from jobwise.model.units import MIB
from jobwise.shims import text
from jobwise.shims.rows import Row, Target

VERSION = reader.VERSION
MIN_JOB_AGE = 300  # for which `squeue` still knows a job that has ended
CODES = {
    "PENDING": "PD",
    "RUNNING": "R",
    "COMPLETED": "CD",
    "CANCELLED": "CA",
    "FAILED": "F",
    "TIMEOUT": "TO",
    "NODE_FAIL": "NF",
    "OUT_OF_MEMORY": "OOM",
    # No job here is ever in one of these.
    "SUSPENDED": "S",
    "PREEMPTED": "PR",
    "BOOT_FAIL": "BF",
    "DEADLINE": "DL",
    "STOPPED": "ST",
    "COMPLETING": "CG",
    "CONFIGURING": "CF",
    "RESIZING": "RS",
    "REQUEUED": "RQ",
    "REQUEUE_HOLD": "RH",
    "REVOKED": "RV",
    "SIGNALING": "SI",
    "SPECIAL_EXIT": "SE",
    "STAGE_OUT": "SO",
    "REQUEUE_FED": "RF",
    "RESV_DEL_HOLD": "RD",
}
_REASONS = {
    "held": "JobHeldUser",
    "dependency": "Dependency",
    "begin": "BeginTime",
    "array-limit": "JobArrayTaskLimit",
    "no-nodes": "ReqNodeNotAvail",
    "unsatisfiable": "PartitionConfig",
    "resources": "Resources",
    "behind": "Priority",
    "limit": "QOSResourceLimit",
}
_DEPENDENCIES = {"completed": "afterok", "ended": "afterany", "failed": "afternotok"}


def targets(words: Iterable[str], complaint: str = "Invalid job id: {}") -> list[Target]:
    """Parses 12, 12_3, 12_[1-5,9] or a task's number. A step, as 12.batch, means its job."""
    found = []
    for word in re.findall(r"(?:\[[^\]]*\]|[^,\s])+", ",".join(words)):
        match = re.fullmatch(r"([0-9]{1,18})(?:_(?:\*|([0-9]+)|\[(.+)\]))?(?:\.\w+)?", word)
        if not match:
            raise InvalidRequest(complaint.format(word))
        if tasks := match[2] or match[3]:
            found.append(Target(int(match[1]), parse_array(tasks), word))
        else:
            found.append(Target.of(*patterns.task_of(int(match[1])), word))
    return found


def states(words: list[str]) -> set[str]:
    names = {code: name for name, code in CODES.items()} | {name: name for name in CODES}
    if "ALL" in map(str.upper, words):
        return set(CODES)
    if wrong := [word for word in words if word.upper() not in names]:
        raise InvalidRequest(f"Invalid job state specified: {wrong[0]}")
    return {names[word.upper()] for word in words}


def state(row: Row) -> str:
    if row.state == "failed":
        by_cause = {"time-limit": "TIMEOUT", "hang": "TIMEOUT", "out-of-memory": "OUT_OF_MEMORY"}
        return by_cause.get(row.cause or "", "FAILED")
    return {"held": "PENDING", "lost": "NODE_FAIL"}.get(row.state, row.state.upper())


def reason(row: Row) -> str:
    if row.state in ("failed", "lost"):
        ending = "JobLaunchFailure" if row.signal else "NonZeroExitCode"
        return {"TIMEOUT": "TimeLimit", "NODE_FAIL": "NodeDown"}.get(state(row), ending)
    return _REASONS.get(row.reason or "", "None")


def job_id(row: Row) -> str:
    if not row.job.array:
        return str(row.job.id)
    return f"{row.job.id}_[{task_ids(row)}]" if row.grouped else f"{row.job.id}_{row.index}"


def raw_id(row: Row) -> int:
    return patterns.task_number(row.job.id, None if row.grouped else row.index)


def task_ids(row: Row) -> str:
    if not row.grouped:
        return "N/A" if row.index is None else str(row.index)
    parts = []
    for span in text.joined(row.indices()):
        if len(span) > 10:
            parts.append(f"{span[0]}-{span[-1]}" + (f":{span.step}" if span.step > 1 else ""))
        else:
            parts.append(number_list(span))
    limit = row.job.array.limit if row.job.array else None
    return ",".join(parts) + (f"%{limit}" if limit else "")


def dependency(row: Row) -> str:
    return ",".join(
        f"{'aftercorr' if one.paired else _DEPENDENCIES.get(one.until, 'after')}:{one.job}"
        f"{'' if one.index is None else f'_{one.index}'}(unfulfilled)"
        for one in row.job.awaiting
    )


def directive(row: Row, name: str) -> str:
    """The value of an option that has no effect here, such as --comment."""
    import shlex

    for line in reversed(row.job.directives if row.job.dialect == "slurm" else ()):
        if re.split("[ =]", line)[0] in reader.OPTIONS.options[name].names:
            quoted = re.sub("^[^ =]*[ =]?", "", line)
            try:
                return one_line(" ".join(shlex.split(quoted)))
            except ValueError:  # a quote was hidden together with a secret
                return one_line(quoted)
    return ""


def date(at: float | None, unknown: str) -> str:
    return text.date(at, "%Y-%m-%dT%H:%M:%S", unknown)


def duration(seconds: float | None) -> str:
    return "UNLIMITED" if seconds is None else text.clock(seconds, days="-")


def short_duration(seconds: float | None) -> str:
    return re.sub(r"^(?:00:0?|0)(?=[0-9])", "", duration(seconds))


def size(amount: int | None) -> str:
    number = -(-(amount or 0) // MIB)
    for unit in "MGT":
        if number % 1024 or not number or unit == "T":
            break
        number //= 1024
    return f"{number}{unit}" if number else "0"


def gres(row: Row) -> str:
    return f"gres:gpu:{row.job.resources.gpus:g}" if row.job.resources.gpus else ""


def tres(row: Row) -> str:
    gpus = row.job.resources.gpus * row.node_count
    memory = f",mem={size(row.memory)}" if row.memory else ""
    cards = f",gres/gpu={gpus:g}" if gpus else ""
    return f"cpu={row.cpus}{memory},node={row.node_count},billing={row.cpus}{cards}"


def expected_start(row: Row) -> float | None:
    waiting = row.job.waiting if row.state == "pending" else None
    return waiting.starts_at if waiting else row.started_at


def eligible(row: Row) -> str:
    return date(expected_start(row) if row.reason == "begin" else row.job.submitted_at, "Unknown")


def expected_end(row: Row) -> float | None:
    start, limit = expected_start(row), row.job.resources.time_limit
    return row.ended_at or (start + limit if start and limit else None)

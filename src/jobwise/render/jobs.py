"""Jobs as a table, as a page of details, as JSON and as CSV."""

import csv
import re
import signal
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any, TextIO

import msgspec

from jobwise.model.failure.causes import CRASHES
from jobwise.model.failure.outcomes import card_on
from jobwise.model.job.progress import Progress, progress_json, time_left_text
from jobwise.model.job.spec import SHARE_BY_MEMORY, Resources
from jobwise.model.pool.status import AttemptStatus, JobStatus, NodeStatus
from jobwise.model.text import counted, first_few, one_line
from jobwise.model.units import format_duration, format_size
from jobwise.render.table import table

MAX_NAME_WIDTH = 28
MAX_AXIS_WIDTH = 80
_STATE_COLOURS = {
    "running": "36",
    "completed": "32",
    "failed": "31",
    "lost": "31",
    "held": "33",
    "cancelled": "33",
}
_STATE_ORDER = ("completed", "failed", "lost", "cancelled", "running", "pending", "held")
_COLUMNS = (
    *("name", "state", "cause", "exit_code", "signal", "attempts", "user", "queue", "site"),
    *("site_id", "nodes", "submitted_at", "started_at", "ended_at", "cpus", "ranks", "gpus"),
    *("memory_limit_bytes", "time_limit_s", "cpu_time_s", "peak_memory_bytes", "command"),
)
_NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
# Where a spreadsheet may start a formula: also after a semicolon, which is the separator in much
# of Europe. Some take the full-width signs too.
_FORMULA = re.compile(r"(^|;)(?=[\s\"]*[-+=@\uff0b\uff0d\uff1d\uff20])")


def job_json(job: JobStatus | AttemptStatus) -> dict[str, object]:
    def plain(key: str, value: Any) -> object:
        if isinstance(value, datetime):
            return value.astimezone().isoformat(timespec="milliseconds")
        if isinstance(value, Progress):
            return progress_json(value)
        return list(map(job_json, value)) if key == "history" and value is not None else value

    return {key: plain(key, value) for key, value in msgspec.structs.asdict(job).items()}


def counts_text(counts: dict[str, int]) -> str:
    return ", ".join(f"{counts[state]:,} {state}" for state in _STATE_ORDER if counts.get(state))


def job_table(jobs: Sequence[JobStatus], *, color: bool) -> str:
    """Jobs as a table. Owners, sites and parameters appear only where they differ."""
    columns = [
        ("ID", [job.id for job in jobs]),
        ("NAME", [_cut(job.name) for job in jobs]),
        ("STATE", [str(job.state) for job in jobs]),
    ]
    if len({job.user for job in jobs if job.user}) > 1:
        columns.append(("USER", [_cut(job.user or "") for job in jobs]))
    if any(job.site for job in jobs):
        columns.append(("SITE", [_cut(_site(job) or "") for job in jobs]))
    for name in parameter_names(jobs):
        values = [(job.parameters or {}).get(name, "") for job in jobs]
        columns.append((name, [_cut(value, keep_end=name == "item") for value in values]))
    columns += [
        ("SUBMITTED", [_moment(job.submitted_at, seconds=False) for job in jobs]),
        ("TIME", [_elapsed(job) or "" for job in jobs]),
        ("RESULT", [result_text(job) for job in jobs]),
    ]
    rows = zip(*([title, *cells] for title, cells in columns), strict=True)
    return table(list(rows), _STATE_COLOURS if color else None)


def parameter_names(jobs: Sequence[JobStatus]) -> list[str]:
    return list(dict.fromkeys(name for job in jobs for name in job.parameters or ()))


def _cut(text: str, width: int = MAX_NAME_WIDTH, *, keep_end: bool = False) -> str:
    """Items are mostly paths, which differ at the end."""
    if len(text := one_line(text)) <= width:
        return text
    return f"...{text[3 - width :]}" if keep_end else f"{text[: width - 3]}..."


def _site(job: JobStatus) -> str | None:
    return f"{job.site}:{job.site_id}" if job.site and job.site_id else job.site


def node_table(nodes: Sequence[NodeStatus]) -> str:
    rows: list[tuple[str, ...]] = [("NAME", "STATE", "FREE CPUS", "FREE GPUS", "MEMORY", "JOBS")]
    for node in nodes:
        cpus, gpus = f"{node.free_cpus} of {node.cpus}", f"{node.free_gpus:g} of {node.gpus}"
        figures = cpus, gpus if node.gpus else "", format_size(node.memory_bytes)
        rows.append((one_line(node.name), node.state, *figures, " ".join(node.jobs)))
    if any(node.features for node in nodes):
        column = ("FEATURES", *(one_line(",".join(node.features)) for node in nodes))
        rows = [(*row[:-1], cell, row[-1]) for row, cell in zip(rows, column, strict=True)]
    reasons = [f"{node.name} is {node.state}: {node.reason}" for node in nodes if node.reason]
    reasons += [
        f"{card_on(node.name, card)} is out of use: {reason}"
        for node in nodes
        for card, reason in node.drained_gpus.items()
    ]
    return "\n".join([table(rows), *([""] if reasons else []), *map(one_line, reasons)])


def asked_text(job: Resources) -> str:
    asked = [
        f"{counted(job.ranks, 'rank')} of {counted(job.cpus, 'CPU')}"
        if job.ranks
        else counted(job.cpus, "CPU"),
        "part of a GPU"
        if job.gpus == SHARE_BY_MEMORY
        else job.gpus and f"{job.gpus:g} GPU{'s' if job.gpus > 1 else ''}",
        job.nodes and job.nodes > 1 and counted(job.nodes, "node"),
        job.memory and f"{format_size(job.memory)} of memory",
        job.time_limit and f"for {format_duration(job.time_limit)}",
    ]
    return _joined(asked)


def _joined(parts: Sequence[object]) -> str:
    return ", ".join(str(part) for part in parts if part)


def job_details(job: JobStatus) -> str:
    asked = Resources(job.cpus, job.ranks, job.memory_limit_bytes, job.time_limit_s, gpus=job.gpus)
    parameters = {name: value for name, value in (job.parameters or {}).items() if name != "item"}
    sweep = (f"{name}={','.join(values)}" for name, values in (job.sweep or {}).items())
    used = [
        job.cpu_time_s is not None and f"{format_duration(job.cpu_time_s)} of CPU time",
        job.peak_memory_bytes and f"{format_size(job.peak_memory_bytes)} of memory at the peak",
        job.gpu_peak_memory_bytes and f"{format_size(job.gpu_peak_memory_bytes)} of GPU memory",
        job.gpu_use_percent is not None and f"{job.gpu_use_percent:.0f}% of the GPU's time",
    ]
    in_all = job.total_cpu_time_s and f"with {format_duration(job.total_cpu_time_s)} of CPU time"
    facts = {
        "State": job.state,
        "Tasks" if job.counts else "Progress" if job.state == "running" else "Result": result_text(
            job
        ),
        "Command": job.command,
        "Item": job.item,
        "Parameters": " ".join(f"{name}={value}" for name, value in parameters.items()),
        "Sweep": " ".join(_cut(axis, MAX_AXIS_WIDTH) for axis in sweep),
        "Container": job.container,
        "Owner": job.user,
        "Queue": job.queue,
        "Site": _site(job),
        "Directory": job.cwd,
        "Output": job.output,
        "Errors": job.error != job.output and job.error,
        "Asked for": asked_text(asked),
        "Placing": job.placing,
        "Most used" if job.counts else "Used": _joined(used),
        "Node": ", ".join(job.nodes),
        "Attempts": job.attempts > 1 and not job.counts and _joined([job.attempts, in_all]),
        "Submitted": _moment(job.submitted_at),
        "Started": job.started_at and _moment(job.started_at),
        "Ended": job.ended_at and _moment(job.ended_at),
        "Time": _elapsed(job),
    }
    lines = [f"Job {job.id} ({job.name})"]
    lines += [f"  {label:<10} {fact}" for label, fact in facts.items() if fact]
    if job.history and (len(job.history) > 1 or job.history[0].state != job.state):
        lines += ["", *(f"  {line}" for line in _attempt_table(job.history).split("\n"))]
    return "\n".join(map(one_line, lines))


def _attempt_table(history: Sequence[AttemptStatus]) -> str:
    rows = [("ATTEMPT", "STATE", "NODE", "STARTED", "TIME", "MEMORY", "CAUSE")]
    rows += [
        (
            str(number),
            one.state,
            one_line(first_few(one.nodes, 2)),
            _moment(one.started_at, seconds=False) if one.started_at else "",
            _elapsed(one) or "",
            format_size(one.peak_memory_bytes) if one.peak_memory_bytes else "",
            "" if one.cause in (None, "ok") else str(one.cause),
        )
        for number, one in enumerate(history, 1)
    ]
    return table(rows)


def result_text(job: JobStatus) -> str:
    cause = None if job.cause in ("ok", "cancelled") else job.cause
    if job.state == "completed" and cause:
        return f"exit 0 hid {'a crash' if cause in CRASHES else 'a failure'}: {cause}"
    cause = None if cause == "nonzero-exit" else cause
    if job.counts:
        counts = counts_text(job.counts) + (f" (commonest: {cause})" if cause else "")
        return "; ".join(filter(None, [counts, vitals_text(job)]))
    if job.state != "failed":
        return vitals_text(job)
    if job.exit_code is None and job.signal is None:  # as for another user's job
        return cause or ""
    ending = f"exit {job.exit_code}" if job.signal is None else _signal_name(job.signal)
    return f"{cause} ({ending})" if cause else ending


def vitals_text(job: JobStatus) -> str:
    """Of an array, only what is wrong: its tasks' counters are in `list ID`."""
    if job.stuck_for_s:
        return (
            f"{'a task ' if job.counts else ''}seems stuck, for {time_left_text(job.stuck_for_s)}"
        )
    if job.counts or not (progress := job.progress):
        return "a task will not make its time limit" if job.is_too_slow else ""
    left = progress.remaining is not None and f"{time_left_text(progress.remaining)} left"
    late = job.is_too_slow and "will not make its time limit"
    return one_line(_joined([progress.text, left, late]))


def _signal_name(number: int) -> str:
    return signal.Signals(number).name if number in set(signal.Signals) else f"signal {number}"


def _elapsed(job: JobStatus | AttemptStatus) -> str | None:
    if job.started_at is None:
        return None
    seconds = ((job.ended_at or datetime.now(UTC)) - job.started_at).total_seconds()
    return format_duration(max(seconds, 0))


def _moment(moment: datetime, *, seconds: bool = True) -> str:
    local = moment.astimezone()
    if seconds:
        return f"{local:%Y-%m-%d %H:%M:%S}"
    return f"{local:%H:%M:%S}" if local.date() == datetime.now().date() else f"{local:%b %d %H:%M}"


def write_csv(jobs: Iterable[JobStatus], names: Sequence[str], file: TextIO) -> None:
    """Writes CSV, with the parameters `names`. The id is split too, or 12.10 reads as 12.1."""
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(["id", "job", "index", *(f"param_{name}" for name in names), *_COLUMNS])
    for job in jobs:
        number, _, index = job.id.partition(".")
        facts = job_json(job) | {"nodes": " ".join(job.nodes)}
        cells = [(job.parameters or {}).get(name) for name in names]
        writer.writerow(map(_cell, [job.id, number, index, *cells, *(facts[c] for c in _COLUMNS)]))


def _cell(value: object) -> object:
    if not isinstance(value, str) or _NUMBER.fullmatch(value):
        return value
    return _FORMULA.sub(r"\1'", one_line(value))

"""The pool on one screen."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec

from jobwise.model.job.spec import Resources
from jobwise.model.pool.status import JobStatus, NodeStatus
from jobwise.model.text import counted, one_line
from jobwise.model.units import format_duration
from jobwise.render.jobs import (
    MAX_NAME_WIDTH,
    asked_text,
    counts_text,
    job_json,
    job_table,
    vitals_text,
)
from jobwise.render.table import table

BAR_WIDTH = 12
MAX_JOBS_NAMED = 6  # on a node


class Overview(NamedTuple):
    counts: dict[str, int]
    nodes: Sequence[NodeStatus]
    running: Sequence[JobStatus]
    waiting: Sequence[JobStatus]
    failed: Sequence[JobStatus]  # the latest first


def overview_json(view: Overview) -> dict[str, object]:
    jobs = {
        name: list(map(job_json, getattr(view, name))) for name in ("running", "waiting", "failed")
    }
    return {"counts": view.counts, "nodes": list(map(msgspec.structs.asdict, view.nodes)), **jobs}


def overview_text(view: Overview, height: int, *, color: bool) -> str:
    """The pool on one screen. Its parts share the lines, and pass on those they do not need."""
    counts = view.counts
    waiting = counts.get("pending", 0) + counts.get("held", 0)
    failed = counts.get("failed", 0) + counts.get("lost", 0)
    parts = [
        ("Nodes", _node_table(view.nodes), len(view.nodes)),
        ("Running", _queue_table(view.running, "TIME"), counts.get("running", 0)),
        ("Waiting", _queue_table(view.waiting, "WAITED"), waiting),
        ("Latest failures", job_table(view.failed, color=color), failed),
    ]
    parts = [part for part in parts if "\n" in part[1]]
    room, shown = height - 1 - 3 * len(parts), {}
    for left, (title, text, _) in enumerate(sorted(parts, key=lambda part: part[1].count("\n"))):
        shown[title] = min(text.count("\n"), max(room // (len(parts) - left), 1))
        room -= shown[title]
    jobs = counts_text(counts) or "none"
    lines = [f"{datetime.now():%H:%M:%S}  {counted(len(view.nodes), 'node')}; jobs: {jobs}"]
    for title, text, total in parts:
        heading = title if shown[title] >= total else f"{title} ({shown[title]} of {total:,})"
        lines += ["", f"\x1b[1m{heading}\x1b[0m" if color else heading]
        lines += text.split("\n")[: shown[title] + 1]
    return "\n".join(lines)


def _queue_table(jobs: Sequence[JobStatus], time_heading: str) -> str:
    """The newest first, like the failures: a long queue is cut at the same end in every part."""
    rows, now = [("ID", "NAME", "USER", "STATE", "ASKED FOR", time_heading, "")], datetime.now(UTC)
    for job in reversed(jobs):
        asked = Resources(
            job.cpus, job.ranks, job.memory_limit_bytes, job.time_limit_s, gpus=job.gpus
        )
        since = job.started_at if job.state == "running" else None
        rows.append(
            (
                job.id,
                one_line(job.name)[:MAX_NAME_WIDTH],
                one_line(job.user or ""),
                counts_text(job.counts) if job.counts else job.state,
                asked_text(asked),
                format_duration(max((now - (since or job.submitted_at)).total_seconds(), 0)),
                vitals_text(job),
            )
        )
    return table(rows)


def _node_table(nodes: Sequence[NodeStatus]) -> str:
    rows = [("NAME", "STATE", "CPUS IN USE", "GPUS IN USE", "JOBS")]
    for node in sorted(nodes, key=lambda node: node.state == "up"):
        used = (
            _bar(node.cpus - node.free_cpus, node.cpus),
            _bar(node.gpus - node.free_gpus, node.gpus),
        )
        jobs = " ".join(node.jobs[:MAX_JOBS_NAMED]) + (
            " ..." if len(node.jobs) > MAX_JOBS_NAMED else ""
        )
        rows.append((one_line(node.name), node.state, *used, jobs))
    return table(rows)


def _bar(used: float, total: int) -> str:
    if not total:
        return ""
    return f"[{'#' * round(BAR_WIDTH * used / total):<{BAR_WIDTH}}] {used:g} of {total}"

"""What the stand-ins ask of the pool, and tell it, in rows."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from msgspec import structs

from jobwise.dialects.description import QUEUE
from jobwise.model.ids import JobId
from jobwise.model.pool.queue import FINISHED, State
from jobwise.model.pool.status import NodeStatus, SurveyedJob
from jobwise.model.ranges import RangeSet
from jobwise.model.text import one_line
from jobwise.shims.call import Call
from jobwise.shims.rows import Row, Target, rows_of, singly
from jobwise.transport import requests

if TYPE_CHECKING:
    from jobwise.client.pool import Pool

EVER = 0.0
STUCK_PAUSE = 0.5
MAX_ESTIMATES = 50


def survey(
    pool: "Pool", jobs: Iterable[int] = (), since: float | None = None, name: str | None = None
) -> tuple[SurveyedJob, ...]:
    request = requests.Survey(tuple(dict.fromkeys(jobs)), name, since)
    pieces: dict[int, list[SurveyedJob]] = {}
    while True:
        page = pool.ask(request, requests.Surveyed)
        for job in page.jobs:
            pieces.setdefault(job.id, []).append(job)
        if page.rest is None:
            return tuple(map(_joined, pieces.values()))
        explained = request.explained + sum("pending" in job.unstarted for job in page.jobs)
        request = structs.replace(request, start=page.rest, explained=explained)


def _joined(pieces: list[SurveyedJob]) -> SurveyedJob:
    """One job, from the pages that its tasks were spread over."""
    unstarted: dict[State, RangeSet] = {}
    for piece in pieces:
        for state, positions in piece.unstarted.items():
            for span in positions.within(range(positions.bounds[-1])):
                unstarted.setdefault(state, RangeSet()).add(span)
    return structs.replace(
        pieces[-1],
        runs=tuple(run for piece in pieces for run in piece.runs),
        unstarted=unstarted,
        waiting=next((piece.waiting for piece in pieces if piece.waiting), None),
    )


def all_rows(pool: "Pool", since: float | None = None, name: str | None = None) -> list[Row]:
    """The rows of unfinished tasks, and of those that have ended `since`."""
    return [row for job in survey(pool, (), since, name) for row in rows_of(job)]


def look_up(
    pool: "Pool", targets: Sequence[Target], since: float | None = EVER
) -> list[tuple[Target, list[Row]]]:
    """Each target with its rows, of which an unknown job or task has none."""
    found = survey(pool, (one.job for one in targets), since) if targets else ()
    jobs = {job.id: job for job in found}
    return [(one, rows_of(jobs[one.job], one.tasks) if one.job in jobs else []) for one in targets]


def listed(pool: "Pool", targets: Sequence[Target], since: float | None = None) -> list[Row]:
    """The rows of these targets or, with none, of every job."""
    if not targets:
        return all_rows(pool, since)
    unique = list(dict.fromkeys(Target(one.job, one.tasks) for one in targets))
    return [row for _, rows in look_up(pool, unique, since) for row in rows]


def with_estimates(call: Call, rows: list[Row]) -> list[Row]:
    """Adds start estimates to the user's first waiting rows. Each costs a scheduling pass."""
    shown = list(rows)
    own = (at for at, row in enumerate(rows) if call.user in (row.user, "root"))
    for at in [at for at in own if rows[at].state == "pending"][:MAX_ESTIMATES]:
        job = rows[at].job
        waiting = call.pool.waiting(JobId(job.id, rows[at].index))
        shown[at] = replace(rows[at], job=structs.replace(job, waiting=waiting or job.waiting))
    return shown


def why(pool: "Pool", row: Row) -> str:
    """In a sentence, why it waits or how it ended."""
    from jobwise.investigate.explain import explanation

    is_whole = len(row.positions) == sum(row.job.counts.values())
    evidence = pool.evidence(JobId(row.job.id, None if is_whole else row.index), sample=False)
    return one_line(explanation(evidence).summary)


def change(call: Call, action: requests.Action, rows: Iterable[Row], *, waits: bool = True) -> None:
    by_job: dict[int, list[Row]] = {}
    for row in rows:
        by_job.setdefault(row.job.id, []).append(row)
    detail, ids = f"with `{call.name}`", []
    for number, own in by_job.items():
        if _is_whole(own):
            ids.append(JobId(number))
            continue
        for row in own:
            if row.grouped:
                call.pool.change_tasks(action, number, row.positions, detail)
            else:
                ids.append(JobId(number, row.index))
    if ids:
        call.pool.change(action, requests.Selection(tuple(ids)), detail, waits=waits)


def _is_whole(rows: list[Row]) -> bool:
    """They are all the unfinished tasks of their job, and no others."""
    if any(row.finished for row in rows):
        return False
    named = RangeSet()  # a task may have been named twice
    for row in rows:
        for span in row.positions.within(range(row.positions.bounds[-1])):
            named.add(span)
    counts = rows[0].job.counts
    return len(named) == sum(count for state, count in counts.items() if state not in FINISHED)


def send_signal(call: Call, rows: Iterable[Row], number: int, *, script_only: bool = False) -> None:
    for row in rows:
        if row.state == "running":
            call.pool.signal(JobId(row.job.id, row.index), number, script_only)


def wait_for_end(pool: "Pool", job: int) -> list[Row]:
    """Waits for jobs to end, even through a hold."""
    while not set(pool.wait([JobId(job)]).counts).issubset(FINISHED):
        time.sleep(STUCK_PAUSE)
    return singly(listed(pool, [Target(job)], EVER))


def nodes_of(pool: "Pool") -> tuple[NodeStatus, ...]:
    return pool.ask(requests.ListNodes(), requests.NodeListing).nodes


def queues_of(rows: Iterable[Row]) -> list[str]:
    """The default queue, and any other that a job has named. Each has all the nodes."""
    return list(dict.fromkeys([QUEUE, *(row.queue for row in rows)]))

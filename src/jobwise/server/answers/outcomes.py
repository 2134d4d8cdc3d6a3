"""Answers how tasks and all their attempts ended, a page at a time."""

import contextlib
import shlex
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from msgspec.structs import replace

from jobwise.diagnosis.triage.sharing import settings_in, with_folders
from jobwise.model.failure.outcomes import Outcome
from jobwise.model.ids import JobId
from jobwise.model.job.task import Task
from jobwise.model.pool.queue import Job, shown_as
from jobwise.server.paging import PageBudget
from jobwise.server.pool_state import PoolState
from jobwise.transport import requests

_MOST_UNSTARTED = 1000  # cancelled tasks on a page that are named; one outcome counts the rest


def outcomes(pool: PoolState, request: requests.ListOutcomes) -> requests.Outcomes:
    found: list[Outcome] = []
    page, start = PageBudget(), request.start
    for place, job_id in enumerate(request.ids[start.job :], start.job):
        if page.is_full:
            return requests.Outcomes(tuple(found), requests.Cursor(place))
        job, span = pool.find(job_id)
        if place == start.job:
            span = range(max(span.start, start.position), span.stop)
        beyond = pool.store.search.tried(job.id, span.start, page.room + 1)[page.room :]
        part = range(span.start, min([*beyond, span.stop]))
        for one in _of_tasks(pool, job, part, page):
            found.append(one)
            page.add_row(sum(map(len, (*one.parameters.values(), *one.circumstances.values()))))
        if part.stop < span.stop:
            return requests.Outcomes(tuple(found), requests.Cursor(place, part.stop))
    return requests.Outcomes(tuple(found))


def _of_tasks(pool: PoolState, job: Job, span: range, page: PageBudget) -> Iterator[Outcome]:
    store, common = pool.store, _common(pool, job)
    tried = store.search.summaries(job.id, span)
    spec = store.spec(job.id) if job.array and tried else None
    items = store.items(job.id, tried) if spec else {}
    if spec:
        page.add_spec(spec)
    for position, attempts in tried.items():
        parameters = Task(spec, job.id, position, items.get(position)).parameters() if spec else {}
        cause, (last, reason) = job.cause_of(position), attempts[-1]
        yield replace(
            common,
            id=str(JobId(job.id, job.index_at(position))),
            state=job.state_of(position),
            cause=cause,
            reason=reason if last.cause == cause else "",
            attempts=tuple(summary for summary, _ in attempts),
            parameters=parameters,
            circumstances=common.circumstances | with_folders(parameters),
        )
    started = Counter(map(job.phase_of, tried))
    for phase, tasks in job.tasks.items():
        left = sum(map(len, tasks.within(span))) - started[phase]
        untried = (position for position in tasks.each_in(span) if position not in tried)
        named = list(islice(untried, min(left, _MOST_UNSTARTED if phase == "cancelled" else 1)))
        for position in named:
            yield replace(
                common,
                id=str(JobId(job.id, job.index_at(position))),
                state=shown_as(phase),
                cause=job.cause_of(position),
                count=left - len(named) + 1 if position == named[-1] else 1,
            )


def _common(pool: PoolState, job: Job) -> Outcome:
    listed, words = pool.store.listed(job.id), []
    assert listed is not None
    with contextlib.suppress(ValueError):  # a long command is stored cut short
        words = [] if job.array else shlex.split(listed.command)[1:]
    settings, wanted = settings_in(words), job.resources
    site = pool.store.origin(job.id).site if job.site else None
    return Outcome(
        "",
        job.state,
        circumstances={"name": listed.name, **settings, **with_folders(settings)},
        user=job.owner.user or str(job.owner.uid),
        cpus=wanted.total_cpus,
        gpus=wanted.gpus * (wanted.nodes or 1) or wanted.gpus_per_rank * wanted.total_ranks,
        continues=bool(job.retry.requeue_at_limit),
        scheduler=site.dialect if site else None,
    )

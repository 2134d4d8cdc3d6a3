"""Answers all that `squeue` and its kin ask, a page at a time."""

from collections.abc import Iterable
from itertools import islice

from jobwise.dialects.runtime import output_patterns
from jobwise.model.errors import UnknownJob
from jobwise.model.failure.evidence import Usage, total_usage
from jobwise.model.ids import JobId
from jobwise.model.pool.queue import FINISHED, Job, State, shown_as
from jobwise.model.pool.status import SurveyedJob, TaskRun
from jobwise.model.ranges import RangeSet, only
from jobwise.model.secrets.hiding import Secrets, sources_of
from jobwise.model.text import as_text
from jobwise.scheduler.pending.waiting import why_waiting
from jobwise.server.paging import ROWS_PER_PAGE, PageBudget
from jobwise.server.pool_state import PoolState
from jobwise.store.search import Filter
from jobwise.store.store import current_attempt
from jobwise.transport.requests import Cursor, Survey, Surveyed

MAX_EXPLAINED = 100  # finding why a job waits takes a look at every node
MAX_WORDS = 100
_UNFINISHED = ("pending", "held", "running")


def survey(pool: PoolState, request: Survey) -> Surveyed:
    store, page, explained, start = pool.store, PageBudget(), request.explained, request.start
    found: list[SurveyedJob] = []
    places, rest = _jobs(pool, request)
    for place, number in places:
        if page.is_full:
            return Surveyed(tuple(found), Cursor(place))
        page.add_row()
        try:
            job, _ = pool.find(JobId(number))
        except UnknownJob:
            continue
        spec = store.spec(number)
        page.add_spec(spec)
        stdin, stdout, stderr = (
            as_text(path) if path else None for path in (spec.stdin, *output_patterns(spec))
        )
        span = job.everything[start.position if place == start.job else 0 :]
        tried = _tried(pool, job, span, request.since)
        if is_cut := len(tried) > ROWS_PER_PAGE:
            span = range(span.start, tried.pop())
        runs, unstarted = _tasks(pool, job, span, tried, request.since)
        page.room -= len(tried)
        waits = "pending" in unstarted or "held" in unstarted
        explained += "pending" in unstarted
        can_explain = waits and (explained <= MAX_EXPLAINED or "pending" not in unstarted)
        surveyed = SurveyedJob(
            number,
            spec.name,
            job.owner,
            job.submitted_at,
            tuple(map(as_text, spec.argv[:MAX_WORDS])),
            as_text(spec.cwd),
            spec.submitter.host,
            job.counts(),
            runs,
            unstarted,
            job.cancellation.at if job.cancellation else job.ended_at,
            why_waiting(pool.scheduler, job, job.everything) if can_explain else None,
            job.resources,
            job.array,
            job.waits.awaiting,
            job.queue,
            job.account,
            spec.dialect,
            spec.site.directives,
            stdin,
            stdout,
            stderr,
            attached=spec.attach is not None,
            tallies={at: one for at, one in job.condor.tallies.items() if at in span},
            raised_memory={at: one for at, one in job.retry.raised_memory.items() if at in span},
        )
        found.append(Secrets(*sources_of(spec)).hide_in(surveyed))
        if is_cut:
            return Surveyed(tuple(found), Cursor(place, span.stop))
    return Surveyed(tuple(found), rest)


def _jobs(pool: PoolState, request: Survey) -> tuple[Iterable[tuple[int, int]], Cursor | None]:
    """Each with its place for a cursor, and where to go on after the last."""
    start = request.start.job
    if request.jobs:
        return enumerate(request.jobs[start:], start), None
    states = _UNFINISHED if request.since is None else ()
    wanted = Filter(states, name=request.name, not_ended_before=request.since)
    jobs, next_job = pool.store.search.jobs(wanted, start)
    return zip(jobs, jobs, strict=True), Cursor(next_job) if next_job else None


def _tried(pool: PoolState, job: Job, span: range, since: float | None) -> list[int]:
    """The first tasks that may have a run to show: a page of them, and one more."""
    if since is not None:
        return pool.store.search.tried(job.id, span.start, ROWS_PER_PAGE + 1)
    return list(islice(job.tasks.get("running", RangeSet()).each_in(span), ROWS_PER_PAGE + 1))


def _tasks(
    pool: PoolState, job: Job, span: range, tried: list[int], since: float | None
) -> tuple[tuple[TaskRun, ...], dict[State, RangeSet]]:
    tasks: dict[State, RangeSet] = {}
    for phase, positions in job.tasks.items():
        if since is not None or phase not in FINISHED:
            for part in positions.within(span):
                tasks.setdefault(shown_as(phase), RangeSet()).add(part)
    runs = []
    for position in tried:
        if (run := _run(pool, job, position)) and run.state in tasks:
            tasks[run.state].remove(only(position))
            if run.ended_at is None or run.ended_at >= (since or 0):
                runs.append(run)
    return tuple(runs), {state: positions for state, positions in tasks.items() if positions}


def _run(pool: PoolState, job: Job, position: int) -> TaskRun | None:
    attempts = pool.store.attempts(job.id, position)
    if not (current := current_attempt(job, position, attempts)):
        return None
    state, steps = current.state, current.steps
    nodes = dict.fromkeys((step.node for step in steps), 0)
    if state == "running":
        for lease, _ in pool.scheduler.leases.within(job.id, only(position)):
            nodes |= {share.node: len(share.slots) for share in lease.shares}
    usage = Usage() if state == "running" else total_usage(steps)
    return TaskRun(
        position,
        state,
        job.cause_of(position),
        len(attempts),
        steps[0].started_at,
        steps[0].ended_at,
        steps[0].exit_code,
        steps[0].signal,
        nodes,
        usage.cpu_seconds,
        usage.peak_memory,
    )

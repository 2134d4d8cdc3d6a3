"""What owners do to jobs that they have submitted."""

import time
from collections import Counter

from msgspec import UNSET
from msgspec.structs import replace

from jobwise.dialects.placing import begin_flag
from jobwise.model.errors import InvalidRequest
from jobwise.model.failure.evidence import Stop
from jobwise.model.ids import JobId
from jobwise.model.job.validation import check_spec
from jobwise.model.pool.queue import FINISHED, Job, shown_as
from jobwise.model.pool.sites import Origin
from jobwise.server.duties.removals import forget
from jobwise.server.pool_state import PoolState
from jobwise.store.search import Filter
from jobwise.transport import requests


def find_jobs(pool: PoolState, request: requests.FindJobs, user: str | None) -> requests.FoundJobs:
    """The jobs that a change is for. `user` is the asker, in a shared pool."""
    selection = request.selection
    wanted = Filter(
        task_states=selection.states,
        name=selection.name,
        user=selection.user or user,
        ended_before=selection.ended_before,
        not_ended_before=selection.ended_since,
    )
    jobs, next_job = pool.store.search.jobs(wanted, request.start.job)
    return requests.FoundJobs(tuple(jobs), requests.Cursor(next_job) if next_job else None)


def change(pool: PoolState, request: requests.Change, user: str | None) -> requests.Changed:
    """Makes a change to jobs. `user` is the asker, in a shared pool."""
    token = f"{user} {request.token}"
    if known := pool.store.change_with_token(token, requests.Changed):
        return known
    # Look them all up first, so that one wrong id changes nothing.
    # Oldest first, so that a job is queued again before those that wait for it.
    ids = sorted(request.selection.ids, key=lambda one: (one.job, one.index or 0))
    spans = {one: _spans(pool, one, request) for one in ids}
    if request.action == "rerun":
        _check_bounds(pool, ids)
    tasks, refusals = [], []
    for one, its_spans in spans.items():
        try:
            tasks.append((one, _apply(pool, request, one, its_spans)))
        except InvalidRequest as error:
            refusals.append(f"Job {one} was left as it is. {error}")
    answer = requests.Changed(tuple(tasks), tuple(refusals))
    pool.store.add_change(token, answer)
    return answer


def _check_bounds(pool: PoolState, ids: list[JobId]) -> None:
    jobs = (pool.find(JobId(job))[0] for job in {one.job for one in ids})
    for owner, count in Counter(job.owner for job in jobs if job.finished).items():
        pool.bounds.check_disk(owner)
        pool.bounds.check_queue(owner, pool.scheduler.jobs, count)


def _spans(pool: PoolState, job_id: JobId, request: requests.Change) -> list[range]:
    job, span = pool.find(job_id)
    selection = request.selection
    if isinstance(request, requests.ChangeTasks):
        return list(filter(None, (span[start:stop] for start, stop in request.spans)))
    if not selection.states:
        return [span]
    if request.action == "clean":  # an array goes as a whole, so one task's state is not enough
        return [span] if job.state in selection.states else []
    chosen = (tasks for phase, tasks in job.tasks.items() if shown_as(phase) in selection.states)
    return [part for tasks in chosen for part in tasks.within(span)]


def _apply(pool: PoolState, request: requests.Change, job_id: JobId, spans: list[range]) -> int:
    if not spans:
        return 0
    if job_id.index is not None and request.action in ("update", "clean"):
        raise InvalidRequest(f"The tasks of an array change together: name job {job_id.job}.")
    if request.action == "clean":
        forget(pool, pool.find(job_id)[0])
        return len(spans[0])
    pool.restore([job_id.job])
    scheduler, now = pool.scheduler, time.time()
    job, revision = scheduler.jobs[job_id.job], request.revisions.get(job_id.job)
    match request.action:
        case "cancel":
            stop = Stop("cancelled", now, request.detail, request.signal)
            with scheduler.as_one_change(job, now):
                return sum(scheduler.cancel(job, span, stop) for span in spans)
        case "hold" | "release" | "requeue":
            verbs = {
                "hold": scheduler.hold,
                "release": scheduler.release,
                "requeue": scheduler.requeue,
            }
            with scheduler.as_one_change(job, now):
                return sum(verbs[request.action](job, span, now) for span in spans)
        case "update":
            if job.finished or not revision:
                return 0
            _revise(pool, job, revision)
            return sum(len(tasks) for phase, tasks in job.tasks.items() if phase not in FINISHED)
        case "rerun":
            if all(job.phases_in(span).isdisjoint(FINISHED) for span in spans):
                return 0
            if revision:
                _revise(pool, job, revision)
            _prepare_to_rerun(pool, job)
            with scheduler.as_one_change(job, now):
                return sum(scheduler.rerun(job, span, now) for span in spans)


def _revise(pool: PoolState, job: Job, revision: requests.Revision) -> None:
    spec, wanted, limit = pool.store.spec(job.id), revision.resources, revision.array_limit
    if job.site and pool.scheduler.leases.of(job.id):
        raise InvalidRequest(
            f"It is in the hands of {job.site}.",
            "Change it with that scheduler's own commands, or `hold` it first to take it back.",
        )
    waits = not job.tasks.keys().isdisjoint(("pending", "held", "leased"))
    if "running" in job.tasks and not (waits or job.array):
        only_time = wanted and replace(wanted, time_limit=job.resources.time_limit) == job.resources
        if not only_time or revision.place or revision.begins_at:
            raise InvalidRequest("It is running, so only its time limit can change.")
    spec = replace(spec, resources=wanted or spec.resources)
    spec = replace(spec, begins_at=revision.begins_at or spec.begins_at)
    check_spec(spec)
    origin = _with_begin(pool.store.origin(job.id), revision) if job.site else None
    pool.scheduler.update(
        job,
        time.time(),
        resources=wanted,
        array_limit=UNSET if limit is None else max(limit, 0) or None,
        place=revision.place,
        begins_at=revision.begins_at,
    )
    pool.store.replace_spec(job.id, replace(spec, resources=job.resources, array=job.array))
    if origin:
        pool.store.replace_origin(job.id, origin)


def _with_begin(origin: Origin, revision: requests.Revision) -> Origin | None:
    """A site is told when to begin by a flag, of which the last wins."""
    if not (revision.begins_at and (site := origin.site)):
        return None
    flag = begin_flag(time.gmtime(revision.begins_at + revision.utc_offset), site.dialect)
    if not flag:
        raise InvalidRequest(f"{site.name} cannot be asked for --begin.")
    return replace(origin, site=replace(site, flags=(*site.flags, *flag)))


def _prepare_to_rerun(pool: PoolState, job: Job) -> None:
    spec = pool.store.spec(job.id)
    if job.finished and spec.attach:  # that `run` has gone, so the output now goes to files
        pool.store.replace_spec(job.id, replace(spec, attach=None, terminal=None))
    pool.expect_end(job.id, spec)
    pool.restore(dependency.job for dependency in job.waits.after)
    # A job that has since been removed from the history can no longer be waited for.
    job.waits.after = tuple(one for one in job.waits.after if one.job in pool.scheduler.jobs)

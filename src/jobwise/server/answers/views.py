"""Answers to questions about jobs. Nothing here changes anything."""

import time
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from heapq import merge
from itertools import islice

from msgspec.structs import replace

from jobwise.model.errors import InvalidRequest, UnknownJob
from jobwise.model.failure.evidence import (
    Evidence,
    GoodRun,
    GroupedEvidence,
    Step,
    Usage,
    total_usage,
)
from jobwise.model.failure.outcomes import AttemptSummary
from jobwise.model.ids import JobId
from jobwise.model.job.spec import DISCARD, JobSpec
from jobwise.model.job.task import Task
from jobwise.model.pool.queue import FINISHED, Job, shown_as
from jobwise.model.pool.settings import Home
from jobwise.model.pool.status import AttemptStatus, JobStatus, placing_of, with_vitals
from jobwise.model.ranges import only
from jobwise.model.secrets.hiding import Secrets, hidden, sources_of, sweep_of
from jobwise.model.text import as_text, command_text, counted
from jobwise.scheduler.pending.waiting import why_waiting
from jobwise.scheduler.placing import avoidance
from jobwise.server.paging import ROWS_PER_PAGE, PageBudget, Steps, in_steps
from jobwise.server.pool_state import PoolState
from jobwise.store.search import Filter
from jobwise.store.store import Attempt, Listed, current_attempt
from jobwise.transport import requests

MAX_LATEST = 1000
_NOTABLE = ("running", "held", "failed", "lost")
RUNS_SEARCHED = 20  # for one of the same command that completed


class Views:
    def __init__(self, pool: PoolState, home: Home, is_remote: Callable[[str], bool]) -> None:
        self._is_remote = is_remote
        self._pool = pool
        self._store = pool.store
        self._home = home

    def listing(self, request: requests.ListJobs) -> requests.Listing:
        selection, limit = request.selection, request.limit
        if selection.ids:
            return self._page_of_tasks(request)
        if limit is None:
            wanted = Filter(selection.states, name=selection.name, user=selection.user)
            return self.page_of_jobs(wanted, request.start)
        limit = min(limit, MAX_LATEST)
        if selection == requests.Selection():  # a DAG stands for its nodes that need no attention
            notable = (self._store.find([state], None, limit + 1) for state in _NOTABLE)
            latest = self._store.search.latest_outside_dags(limit + 1)
            ids = sorted(set(latest).union(*notable), reverse=True)
        else:
            ids = self._store.find(selection.states, selection.name, limit + 1, selection.user)
        if len(ids) > limit and not selection.states:
            # A long job matters more than the short ones that have come since.
            running = self._store.find(["running"], selection.name, limit, selection.user)
            shown = list(dict.fromkeys(running + ids))[:limit]
        else:
            shown = ids[:limit]
        return requests.Listing(tuple(map(self.status, sorted(shown))), len(ids) > limit)

    def page_of_jobs(self, wanted: Filter, start: requests.Cursor) -> requests.Listing:
        jobs, next_job = self._store.search.jobs(wanted, start.job)
        if len(jobs) > ROWS_PER_PAGE:
            jobs, next_job = jobs[:ROWS_PER_PAGE], jobs[ROWS_PER_PAGE]
        return requests.Listing(
            tuple(map(self.status, jobs)), rest=requests.Cursor(next_job) if next_job else None
        )

    def show(self, job_id: JobId) -> Steps[JobStatus]:
        job, span = self._pool.find(job_id)
        listed, task = self._listed(job.id), self._task(job, span.start)
        if job.array and job_id.index is None:
            status = _with_usage(_job_status(listed), (yield from self._largest_usage(job)))
            status = self._as_it_runs(replace(status, sweep=sweep_of(task.spec) or None), job.id)
        else:
            attempts = self._store.attempts(job.id, span.start)
            latest = current_attempt(job, span.start, attempts)
            stdout, stderr = self._outputs(task, attempts[-1].steps[0] if attempts else None)
            status = replace(
                self._task_status(listed.job, _job_status(listed), task, attempts),
                command=task.evidence(latest.steps if latest else ()).command,
                output=None if stdout == DISCARD else as_text(stdout),
                error=None if stderr == DISCARD else as_text(stderr),
                item=task.item and as_text(task.item),
                history=tuple(map(_attempt_status, self._history(job, span.start))),
            )
        image = task.spec.container
        status = replace(
            status,
            cwd=as_text(task.spec.cwd),
            container=as_text(image) if image else None,
            placing=placing_of(job),
        )
        return hidden(status, *sources_of(task.spec), task.argv)

    def output_files(self, job_id: JobId, start: requests.Cursor) -> requests.OutputFiles:
        job, span = self._pool.find(job_id)
        spec = self._store.spec(job.id)
        # Before a task has started, a file of that name is left over from something else.
        rest = range(max(span.start, start.position), span.stop)
        started = self._store.search.latest_steps(job.id, rest, ROWS_PER_PAGE + 1)
        stdout: dict[requests.OutputFile, None] = {}
        stderr: dict[requests.OutputFile, None] = {}
        times: dict[bytes, float] = {}
        for position, step in islice(started.items(), ROWS_PER_PAGE):
            node = step.node if self._is_remote(step.node) else None
            paths = self._outputs(Task(spec, job.id, position), step)
            for files, path in zip((stdout, stderr), paths, strict=True):
                if path != DISCARD:
                    files[requests.OutputFile(path, node)] = None
                    times[path] = step.started_at or 0
        return requests.OutputFiles(
            tuple(stdout),
            tuple(file for file in stderr if file not in stdout),
            finished=job.phases_in(span).issubset(FINISHED),
            discarded=bool(started) and not (stdout or stderr),
            started=times,
            rest=requests.Cursor(position=max(started)) if len(started) > ROWS_PER_PAGE else None,
        )

    def remote_attempts(self, job_id: int) -> requests.RemoteAttempts:
        scheduler = self._pool.scheduler
        return requests.RemoteAttempts(
            tuple(
                requests.RemoteAttempt(lease.shares[0].node, lease.id, task)
                for lease in scheduler.leases.of(job_id)
                if self._is_remote(lease.shares[0].node)
                for task in lease.tasks
                if scheduler.jobs[job_id].phase_of(task) == "running"
            )
        )

    def task_evidence(
        self, job: Job, position: int, live: tuple[Step, ...] = (), number: int | None = None
    ) -> Evidence:
        """Of the attempt with that number or, with none, of the task as it stands."""
        shown = str(JobId(job.id, job.index_at(position)))
        if job.hold_reason and job.phase_of(position) == "held" and not number:
            waiting = why_waiting(self._pool.scheduler, job, only(position))
            # Its spec may be the trouble.
            return Evidence(shown, name=self._listed(job.id).name, waiting=waiting)
        attempts, task = self._store.attempts(job.id, position), self._task(job, position)
        if number and not 0 < number <= len(attempts):
            raise InvalidRequest(f"Job {shown} has had {counted(len(attempts), 'attempt')}.")
        chosen = attempts[number - 1] if number else current_attempt(job, position, attempts)
        steps = (live or chosen.steps) if chosen else ()
        history = (
            self._history(job, position) if job.streaks or len(attempts) > bool(chosen) else ()
        )
        failed_on = (
            x for one in history if one.state == "failed" for x in (*one.cards, *one.nodes)
        )
        stops = (one.steps[0].stop for one in attempts[::-1] if one is not chosen)
        by = next((stop.detail for stop in stops if stop and stop.grace is not None), None)
        displaced = [f"It was displaced {by}. That used up no retry."] if by else []
        evidence = replace(
            task.evidence(steps, number or len(attempts) + (not chosen)),
            attempts=history if len(attempts) > bool(chosen) else (),
            remarks=(*avoidance.remarks(job, dict.fromkeys(failed_on)), *displaced),
        )
        if chosen and (any(step.output for step in steps) or chosen.state == "failed"):
            return replace(evidence, good_run=self._good_run(job, task))
        if chosen:
            step = next(iter(chosen.steps), None)  # a live one does not name its outputs
            is_readable = task.has_own_files and chosen is attempts[-1]
            return replace(evidence, own_run=self._run_of(task, step) if is_readable else None)
        if job.phase_of(position) == "cancelled":
            return replace(evidence, cancelled=job.cancellation)
        return replace(evidence, waiting=why_waiting(self._pool.scheduler, job, only(position)))

    def for_comparison(self, job: Job, position: int, evidence: Evidence) -> Evidence:
        """With the job's own variables, its software, and where its output is."""
        if not evidence.steps:
            return evidence
        task, (step, *others) = self._task(job, position), evidence.steps
        if step.inventory and (source := step.inventory.software_as_of) is not None:
            inventories = (
                one.steps[0].inventory
                for one in reversed(self._store.attempts(job.id, source))
                if (one.steps[0].started_at or 0) <= (step.started_at or 0)
                and one.steps[0].node == step.node
            )
            software = next((one.software for one in inventories if one and one.software), None)
            step = replace(step, inventory=replace(step.inventory, software=software))
        own = GoodRun(task.id, self._outputs(task, step), step.started_at or 0, step.ended_at)
        return replace(
            evidence,
            steps=(step, *others),
            own_run=own if task.has_own_files and not evidence.attempts else None,
            as_submitted=replace(task.spec.submitter, env=task.spec.env, cwd=task.spec.cwd),
        )

    def array_evidence(self, job: Job) -> Steps[GroupedEvidence]:
        usage = yield from self._largest_usage(job)
        job, name = self._pool.find(JobId(job.id))[0], self._listed(job.id).name
        return GroupedEvidence(
            str(job.id), name, job.counts(), resources=job.resources, usage=usage
        )

    def _history(self, job: Job, position: int) -> tuple[AttemptSummary, ...]:
        found = self._store.search.summaries(job.id, only(position))
        return tuple(summary for summary, _ in found.get(position, ()))

    def _largest_usage(self, job: Job) -> Steps[Usage]:
        usage, start = Usage(), 0
        while tried := self._store.search.tried(job.id, start, 1):
            if start:
                yield
            span = next(in_steps(job.everything[tried[0] :]))
            usage, start = self._store.search.largest_usage(job.id, span, usage), span.stop
        return usage

    def status(self, job: int) -> JobStatus:
        return self._as_it_runs(_job_status(self._listed(job)), job)

    def _page_of_tasks(self, request: requests.ListJobs) -> requests.Listing:
        selection, start, page = request.selection, request.start, PageBudget()
        found: list[JobStatus] = []
        for place, job_id in enumerate(selection.ids[start.job :], start.job):
            if page.is_full:
                return requests.Listing(tuple(found), rest=requests.Cursor(place))
            job, span = self._pool.find(job_id)
            if place == start.job:
                span = range(max(span.start, start.position), span.stop)
            listed, spec = self._listed(job.id), self._store.spec(job.id)
            page.add_spec(spec)
            positions = _chosen_tasks(job, listed.name, span, selection, max(page.room, 1) + 1)
            whole, items = _job_status(listed), self._store.items(job.id, positions)
            secrets = Secrets(*sources_of(spec))
            for position in positions:
                if len(found) == request.limit:
                    return requests.Listing(tuple(found), more=True)
                if page.is_full and position != positions[0]:
                    return requests.Listing(tuple(found), rest=requests.Cursor(place, position))
                task = Task(spec, job.id, position, items.get(position))
                attempts = self._store.attempts(job.id, position)
                status = self._task_status(job, whole, task, attempts)
                found.append(secrets.adding(task.argv).hide_in(status))
                page.add_row(len(found[-1].command) + len(task.item or b""))
            first = start.position if place == start.job else 0
            if job.is_dag and (rest := self._add_nodes(job, first, request, found, page)):
                if len(found) == request.limit:
                    return requests.Listing(tuple(found), more=True)
                return requests.Listing(tuple(found), rest=requests.Cursor(place, rest))
        return requests.Listing(tuple(found))

    def _add_nodes(
        self,
        dag: Job,
        first: int,
        asked: requests.ListJobs,
        found: list[JobStatus],
        page: PageBudget,
    ) -> int | None:
        """Adds those that are selected, from that id. Returns the id of the first not looked at."""
        wanted = asked.selection
        for node in self._store.search.nodes_of(dag.id, first, ROWS_PER_PAGE + 1):
            if page.is_full or len(found) == asked.limit:
                return node
            status = self.status(node)
            page.add_row(len(status.command))
            if wanted.admits(status.name, status.user) and wanted.has_state(status.state):
                found.append(status)
        return None

    def _task_status(
        self, job: Job, whole: JobStatus, task: Task, attempts: list[Attempt]
    ) -> JobStatus:
        parameters = task.parameters()
        status = replace(
            _task_status(job, whole, task.position, attempts), parameters=parameters or None
        )
        if task.spec.array and not task.spec.dialect:
            status = replace(status, command=command_text(task.argv))
        return self._as_it_runs(status, task.job, task.position)

    def _as_it_runs(self, status: JobStatus, job: int, position: int | None = None) -> JobStatus:
        if status.site is None and status.state != "running":
            return status
        leases = [
            x
            for x in self._pool.scheduler.leases.of(job)
            if position is None or position in x.tasks
        ]
        receipt = next(filter(None, (one.receipt for one in leases)), None)
        vitals = [v for x in leases for task, v in x.vitals.items() if position in (None, task)]
        return with_vitals(replace(status, site_id=receipt), vitals, time.time())

    def _good_run(self, job: Job, task: Task) -> GoodRun | None:
        runs: Iterable[tuple[Job, int]]
        if completed := job.tasks.get("completed"):
            runs = ((job, position) for position in islice(completed, RUNS_SEARCHED))
        else:
            earlier = self._store.search.completed_before(job.id, RUNS_SEARCHED)
            same = (one for one in earlier if _runs_the_same(self._store.spec(one), task.spec))
            runs = ((self._pool.find(JobId(one))[0], 0) for one in same)
        for good, position in runs:
            steps = self._store.search.latest_steps(good.id, range(position, position + 1), 1)
            # Output is kept only of a run that hid a failure.
            if (step := steps.get(position)) and not (step.output or step.trace.ends):
                return self._run_of(self._task(good, position), step)
        return None

    def _run_of(self, task: Task, step: Step | None) -> GoodRun | None:
        if not (step and step.started_at) or (step.ended_at and step.exit_code != 0):
            return None
        return GoodRun(task.id, self._outputs(task, step), step.started_at, step.ended_at)

    def _outputs(self, task: Task, step: Step | None) -> tuple[bytes, ...]:
        if step and step.outputs:
            return step.outputs
        # A job file's names are worked out on the node, when the task starts.
        return (DISCARD, DISCARD) if task.spec.dialect else task.outputs(self._home)

    def _task(self, job: Job, position: int) -> Task:
        item = self._store.items(job.id, [position]).get(position)
        return Task(self._store.spec(job.id), job.id, position, item)

    def _listed(self, job: int) -> Listed:
        if (listed := self._store.listed(job)) is None:
            raise UnknownJob(f"There is no job {job}.")
        return listed


def _runs_the_same(one: JobSpec, other: JobSpec) -> bool:
    return one.argv == other.argv


def _chosen_tasks(
    job: Job, name: str, span: range, selection: requests.Selection, most: int
) -> list[int]:
    if not selection.admits(name, job.owner.user):
        return []
    by_phase = (
        tasks.each_in(span)
        for phase, tasks in job.tasks.items()
        if selection.has_state(shown_as(phase))
    )
    return list(islice(merge(*by_phase), most))


def _time(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)


def _with_usage(status: JobStatus, usage: Usage) -> JobStatus:
    return replace(
        status,
        cpu_time_s=usage.cpu_seconds,
        peak_memory_bytes=usage.peak_memory,
        gpu_peak_memory_bytes=usage.gpu_peak_memory,
        gpu_use_percent=usage.gpu_use,
    )


def _cpu_time_of_all(attempts: list[Attempt]) -> float | None:
    times = [total_usage(attempt.steps).cpu_seconds for attempt in attempts]
    return None if all(one is None for one in times) else sum(filter(None, times))


def _attempt_status(one: AttemptSummary) -> AttemptStatus:
    return AttemptStatus(
        one.state,
        one.cause,
        one.nodes,
        _time(one.started_at),
        _time(one.ended_at),
        one.exit_code,
        one.signal,
        one.cpu_seconds,
        one.peak_memory,
    )


def _job_status(listed: Listed) -> JobStatus:
    job, state = listed.job, listed.job.state
    ending = job.ending if job.finished and not job.array else None
    causes = sorted(job.causes, key=lambda cause: (cause == "cancelled", -len(job.causes[cause])))
    return JobStatus(
        str(job.id),
        listed.name,
        state,
        listed.command,
        datetime.fromtimestamp(job.submitted_at, UTC),
        _time(job.started_at if job.array or ending or state == "running" else None),
        _time(job.ended_at),
        exit_code=ending.exit_code if ending else 0 if state == "completed" else None,
        signal=ending.signal if ending else None,
        cause=next(iter(causes), "ok" if job.finished else None),
        attempts=job.attempts,
        nodes=job.nodes,
        counts=job.counts() if job.array else None,
        cpus=job.resources.cpus,
        ranks=job.resources.ranks,
        gpus=job.resources.gpus,
        memory_limit_bytes=job.resources.memory,
        time_limit_s=job.resources.time_limit,
        user=job.owner.user or None,
        queue=job.queue,
        site=job.site,
    )


def _task_status(job: Job, whole: JobStatus, position: int, attempts: list[Attempt]) -> JobStatus:
    latest = current_attempt(job, position, attempts)
    step = latest.steps[0] if latest else Step("")
    cancellation = job.cancellation if job.phase_of(position) == "cancelled" else None
    return replace(
        _with_usage(whole, total_usage(latest.steps) if latest else Usage()),
        total_cpu_time_s=_cpu_time_of_all(attempts),
        id=str(JobId(job.id, job.index_at(position))),
        state=job.state_of(position),
        started_at=_time(step.started_at),
        ended_at=_time(step.ended_at or (cancellation.at if cancellation else None)),
        exit_code=step.exit_code,
        signal=step.signal,
        cause=job.cause_of(position),
        attempts=len(attempts),
        nodes=tuple(dict.fromkeys(one.node for one in latest.steps)) if latest else (),
        counts=None,
        memory_limit_bytes=step.memory_limit or job.resources.memory,
        time_limit_s=step.time_limit or job.resources.time_limit,
    )

"""The scheduler and the store, kept in step: what is in memory is what the next commit writes."""

import time
from collections.abc import Iterable

from msgspec.structs import replace

from jobwise.model.errors import UnknownJob
from jobwise.model.evidence import Stop
from jobwise.model.ids import JobId
from jobwise.model.queue import Job, shown_as
from jobwise.model.ranges import only
from jobwise.model.secrets import Secrets
from jobwise.model.spec import Dependency
from jobwise.model.text import command_text
from jobwise.model.validation import check_spec
from jobwise.scheduler.effects import Effects, JobFault
from jobwise.scheduler.scheduler import Scheduler
from jobwise.scheduler.waiting import why_unsatisfiable
from jobwise.store.store import StorageError, Store
from jobwise.transport.orders import Amend, Assign, Report
from jobwise.transport.requests import Change, Changed, Selection, Submit, Submitted

MAX_COMMAND_SHOWN = 2000


class Ledger:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.scheduler = self.reload()

    def reload(self) -> Scheduler:
        """Go back to the last commit. Nodes have to join again."""
        self.store.rollback()
        self.scheduler = scheduler = Scheduler(self.store.last_lease())
        scheduler.restore(self.store.unfinished_jobs(), self.store.leases())
        self._restore(lease.job for lease in scheduler.leases.by_id.values())
        self._restore(one.job for job in list(scheduler.jobs.values()) for one in job.awaiting)
        return scheduler

    def find(self, job_id: JobId) -> tuple[Job, range]:
        """The job as it stands, and the positions that the id names."""
        job = self.scheduler.jobs.get(job_id.job)
        if job is None and (listed := self.store.listed(job_id.job)):
            job = listed.job
        if job is None:
            raise UnknownJob(f"There is no job {job_id.job}.", "`jobwise list` shows the jobs.")
        if (span := job.span_of(job_id.index)) is None:
            what = f"has no task {job_id.index}" if job.array else "is not an array"
            raise UnknownJob(f"Job {job.id} {what}.")
        return job, span

    def submit(self, request: Submit, owner: int) -> Submitted:
        if (known := self.store.job_with_token(request.token)) is not None:
            return Submitted(known)
        spec = request.spec
        check_spec(spec, request.items)
        spec = replace(
            spec, after=tuple(one for wanted in spec.after for one in self._resolve(wanted))
        )
        misfit = why_unsatisfiable(self.scheduler, Job.submitted(0, spec, 0))
        if misfit and request.refuse_unsatisfiable:
            return Submitted(None, misfit)
        secrets = Secrets(spec.env, spec.submitter.env)
        spec = replace(spec, name=secrets.hide(spec.name))
        command = command_text(spec.argv, secrets.hide)[:MAX_COMMAND_SHOWN]
        job_id = self.store.add_submission(request.token, owner, spec, command, request.items)
        self._restore(dependency.job for dependency in spec.after)
        now = time.time()
        self.scheduler.submit(Job.submitted(job_id, spec, now), now)
        return Submitted(job_id, misfit)

    def change(self, request: Change) -> Changed:
        if known := self.store.change_with_token(request.token, Changed):
            return known
        selection = request.selection
        ids = selection.ids or map(
            JobId, self.store.with_tasks_in(selection.states, selection.name)
        )
        # Look them all up first, so that one wrong id changes nothing. Oldest first, so that a job
        # is queued again before those that wait for it.
        chosen = [
            (one, self._spans(one, selection))
            for one in sorted(set(ids), key=lambda one: (one.job, one.index or 0))
        ]
        answer = Changed(
            tuple(
                (one, sum(self._apply(request, one.job, span) for span in spans))
                for one, spans in chosen
            )
        )
        self.store.add_change(request.token, answer)
        return answer

    def report(self, report: Report) -> None:
        self._restore([report.job])
        scheduler, now = self.scheduler, time.time()
        if job := scheduler.jobs.get(report.job):
            scheduler.report(job, report.lease, report.node, report.entries, now, report.final)
        if report.final and scheduler.leases.holds(report.lease, report.node):
            lease, reason = (
                scheduler.leases.by_id[report.lease],
                "its node's report could not be read",
            )
            scheduler.abandon(lease, report.node, reason, now, node_failed=False)

    def cancel_on(self, node: str, detail: str) -> None:
        stop = Stop("cancelled", time.time(), detail)
        for lease, _ in self.scheduler.leases.on(node):
            job = self.scheduler.jobs[lease.job]
            self.scheduler.leases.recall(lease)
            for task in [task for task in lease.tasks if job.phase_of(task) == "running"]:
                self.scheduler.cancel(job, only(task), stop)

    def cancel(self, job_id: int, detail: str) -> None:
        job = self.scheduler.jobs[job_id]
        self.scheduler.cancel(job, job.everything, Stop("cancelled", time.time(), detail))

    def quarantine(self, job_id: int, reason: str) -> None:
        if job := self.scheduler.jobs.get(job_id):
            self.scheduler.hold(job, job.everything, time.time(), reason)

    def commit(self, *, start_jobs: bool) -> tuple[Effects, list[tuple[str, Assign | Amend]]]:
        """Returns what was committed, and the orders for each node that may now be sent."""
        if start_jobs:
            self.scheduler.schedule()
        effects = self.scheduler.take_effects()
        orders: list[tuple[str, Assign | Amend]] = []
        for (_, node), lease in effects.assign.items():
            try:
                spec, items = self.store.spec(lease.job), self.store.items(lease.job, lease.tasks)
            except StorageError:
                raise
            except Exception as error:
                raise JobFault(lease.job) from error
            orders.append((node, Assign(lease, spec, items)))
        orders += [(node, Amend(lease)) for (_, node), lease in effects.amend.items()]
        self.store.save_jobs(effects.jobs.values())
        self.store.save_leases(
            effects.leases.values(), effects.released, self.scheduler.leases.last
        )
        self.store.save_attempts(effects.attempts)
        self.store.add_notices(effects.notices)
        self.store.commit()
        return effects, orders

    def _resolve(self, wanted: Dependency) -> list[Dependency]:
        """A name stands for the unfinished jobs that have it, or else for the latest that had."""
        if wanted.name is None:
            self.find(JobId(wanted.job, wanted.index))
            return [wanted]
        jobs = self.store.named_like(wanted.name, finished=False)
        if not jobs and wanted.until != "ended":
            jobs = self.store.named_like(wanted.name, finished=True)[:1]
            if not jobs:
                raise UnknownJob(f"There is no job named {wanted.name} to wait for.")
        return [replace(wanted, job=job, name=None) for job in jobs]

    def _spans(self, job_id: JobId, selection: Selection) -> list[range]:
        job, span = self.find(job_id)
        if not selection.states:
            return [span]
        chosen = (
            tasks for phase, tasks in job.tasks.items() if shown_as(phase) in selection.states
        )
        return [part for tasks in chosen for part in tasks.within(span)]

    def _apply(self, request: Change, job_id: int, span: range) -> int:
        self._restore([job_id])
        scheduler, now = self.scheduler, time.time()
        job = scheduler.jobs[job_id]
        match request.action:
            case "cancel":
                return scheduler.cancel(
                    job, span, Stop("cancelled", now, request.detail, request.signal)
                )
            case "hold":
                return scheduler.hold(job, span, now)
            case "release":
                return scheduler.release(job, span, now)
            case "rerun":
                if job.finished:
                    self._detach(job.id)
                self._restore(dependency.job for dependency in job.after)
                # A job that has since been dropped from the history can no longer be waited for.
                job.after = tuple(one for one in job.after if one.job in scheduler.jobs)
                return scheduler.rerun(job, span, now)

    def _detach(self, job: int) -> None:
        """The `run` that the job was attached to has gone, so its output now goes to files."""
        if (spec := self.store.spec(job)).attach:
            self.store.replace_spec(job, replace(spec, attach=None))

    def _restore(self, job_ids: Iterable[int]) -> None:
        for job_id in job_ids:
            if job_id not in self.scheduler.jobs and (listed := self.store.listed(job_id)):
                self.scheduler.restore([listed.job])

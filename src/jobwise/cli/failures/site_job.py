"""`why SITE:ID`: another scheduler's jobs, from their accounts, their output and any record."""

import os
import shlex
import time
from collections.abc import Sequence
from itertools import starmap

from msgspec.structs import replace

from jobwise.diagnosis.readers.output import Knowledge
from jobwise.diagnosis.triage.grouping import grouped
from jobwise.diagnosis.triage.sharing import settings_in
from jobwise.dialects.description import describe
from jobwise.investigate.explain import explanation
from jobwise.investigate.logs.jobs import LoggedJob, SaidOfJob
from jobwise.investigate.logs.sorting import Progress, Sorter
from jobwise.investigate.records import read_record
from jobwise.investigate.workflows.run import from_folder
from jobwise.model.errors import InvalidRequest
from jobwise.model.failure.evidence import Evidence, GroupedEvidence, Step, Stop, Ticket, Usage
from jobwise.model.failure.outcomes import Outcome
from jobwise.model.job.spec import Dialect
from jobwise.sites.adapter import SITE_ENDINGS, SiteJobInfo, SiteReport, TaskOutputs, own_name
from jobwise.sites.folder import ORDER
from jobwise.sites.job_info import is_owners
from jobwise.sites.outcomes import STOPS, was_interrupted, with_verdict


class SiteJobs:
    """Some jobs of one site, sorted by how they ended."""

    def __init__(
        self,
        dialect: Dialect,
        found: Sequence[tuple[Ticket, SiteJobInfo]],
        knowledge: Knowledge,
        progress: Progress = iter,
    ) -> None:
        self._dialect, self._found = dialect, found
        self._tasks = {job: one for _, info in found for job, one in info.tasks.items()}
        self._origins = {job: pair for pair in found for job in pair[1].tasks}
        self._sorter = Sorter(knowledge, read_record, dress=self._dressed)
        self.outcomes = self._sorter.sort(
            list(starmap(self._logged, self._tasks.items())), progress
        )

    def evidence(self) -> Evidence | GroupedEvidence:
        ticket, info = self._found[0]
        if not self.outcomes:
            raise InvalidRequest(f"{ticket.scheduler} knows of no such job of yours in that time.")
        if len(self.outcomes) == 1:
            return _with_record(self._dialect, self._sorter.evidence(self.outcomes[0].id), info)
        notes = ticket.notes if len(self._found) == 1 else ()
        whole = GroupedEvidence("", "", {}, noun="job", notes=notes)
        return grouped(whole, self.outcomes, lambda one: self._sorter.evidence(one.id), self._rerun)

    def measured(self, job: str) -> Evidence:
        """With what it used: by a running recorder, or else by the site's accounts."""
        task, (ticket, info) = self._tasks[job], self._origins[job]
        if task.asked is None:
            raise InvalidRequest(
                f"{ticket.scheduler} does not tell jobwise what job {job} used.",
                "That needs Slurm with accounting. Or hand the job over with `submit --on`.",
            )
        ticket = replace(ticket, job=job, notes=())
        known = Evidence(name=task.name, resources=task.asked, ticket=ticket, dialect=self._dialect)
        if task.running and len(info.tasks) == 1:
            known = _live(self._dialect, known, info)
        run = next(one for one in self.outcomes if one.id == job).attempts[-1]
        if known.steps or not run.started_at:
            return known
        reason = STOPS.get(run.cause or "")
        step = Step(
            "",
            run.started_at,
            run.ended_at or time.time(),
            exit_code=0 if run.state == "completed" else 1,
            stop=Stop(reason, run.ended_at or 0) if reason else None,
            usage=Usage(run.cpu_seconds if run.ended_at else None, run.peak_memory),
        )
        return replace(known, steps=(step,))

    def _logged(self, job: str, task: TaskOutputs) -> LoggedJob:
        told = {"name": task.name, "folder": task.directory, **settings_in(task.submitted_with)}
        return LoggedJob(
            job,
            tuple(task.outputs),
            tuple(starmap(SaidOfJob, task.accounts.items())) or (SaidOfJob(self._dialect, ""),),
            is_numbered=True,
            state="running" if task.running else None,
            attempts=(task.attempt,) if task.attempt else (),
            circumstances={name: value for name, value in told.items() if value},
            scheduler=self._dialect,
            user=task.owner,
            cpus=task.cpus,
            gpus=task.gpus,
        )

    def _dressed(self, job: LoggedJob, evidence: Evidence) -> Evidence:
        ticket, info = self._origins[job.id]
        if len(self._tasks) > 1 or not ticket.job:
            ticket = replace(ticket, job=job.id, notes=())
        name = self._tasks[job.id].name or info.facts.get("name")
        return replace(evidence, name=name, ticket=ticket, attempts=job.attempts)

    def _rerun(self, group: Sequence[Outcome]) -> str | None:
        resubmission = describe(self._dialect).resubmission
        indices: dict[str, list[int]] = {}
        tasks: dict[str, TaskOutputs] = {}
        for one in group:
            job, _, index = one.id.partition(".")
            tasks[job] = self._tasks[one.id]
            indices.setdefault(job, []).extend([int(index)] if index else [])
        if not (resubmission and all(x.submitted_with and x.directory for x in tasks.values())):
            return None
        return "; ".join(
            from_folder(
                x.directory or "", resubmission(sorted(indices[job]), shlex.join(x.submitted_with))
            )
            for job, x in tasks.items()
        )


def _with_record(dialect: Dialect, logs: Evidence, info: SiteJobInfo) -> Evidence:
    assert logs.ticket is not None
    ticket, task = logs.ticket, next(iter(info.tasks))
    folder = os.path.join(info.directory or "", f"jobwise-record-{dialect}-{task}")
    if ticket.running:
        return _live(dialect, logs, info)
    if not os.path.isdir(folder) or not is_owners(folder, info.facts.get("owner")):
        return logs
    try:
        record = read_record(folder, compare=False)
    except (OSError, InvalidRequest) as error:
        reason = error.strerror if isinstance(error, OSError) else error.message.rstrip(".")
        return replace(logs, ticket=_noting(ticket, f"Could not read {folder}: {reason}."))
    return _joined(record, logs, ticket)


def _live(dialect: Dialect, logs: Evidence, info: SiteJobInfo) -> Evidence:
    from jobwise.sites.live import folder_of_job, with_live_steps

    (job, task), *_ = info.tasks.items()
    if info.facts.get("owner") not in (None, own_name()):
        return logs
    path = folder_of_job(f"{dialect}-{job}", os.environb)
    if os.path.exists(f"{info.directory}/{ORDER}"):
        path = f"{info.directory}/{job.partition('.')[2] or 0}.live"
    live = with_live_steps(logs, path)
    return replace(live, resources=task.asked) if live.steps else live


def _joined(record: Evidence, logs: Evidence, ticket: Ticket) -> Evidence:
    """`jobwise record` saw where it was, and the site knows why it was stopped."""
    told, steps = explanation(logs), record.steps
    if told.cause in SITE_ENDINGS:
        if not was_interrupted(steps):
            earlier = f"A command had failed before that: see `jobwise why {record.folder}`."
            return replace(logs, ticket=_noting(ticket, earlier))
        report = SiteReport("over", next(iter(told.quotes), ""), cause=told.cause)
        steps = with_verdict(steps, report, ticket.scheduler, ticket.job)
    ticket = _noting(ticket, f"It was recorded, in {record.folder}.")
    return replace(record, name=logs.name, steps=steps, ticket=ticket)


def _noting(ticket: Ticket, sentence: str) -> Ticket:
    return replace(ticket, notes=(*ticket.notes, sentence))

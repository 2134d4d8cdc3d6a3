"""The pool's operations, in the terms that the API and the command line share."""

import os
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar, cast

import msgspec
from msgspec.structs import replace

from jobwise.client.options import changed_resources, seconds
from jobwise.client.session import Session, error_of
from jobwise.client.spawners import provide_spawner
from jobwise.context.stamps import stamp_programs
from jobwise.model.errors import InvalidRequest, JobwiseError, PoolUnavailable
from jobwise.model.failure.evidence import Evidence, GroupedEvidence, Waiting
from jobwise.model.failure.outcomes import Outcome
from jobwise.model.ids import JobId, parse_job_id
from jobwise.model.job.jobfile import DIALECTS
from jobwise.model.job.spec import Dialect, JobSpec, Resources
from jobwise.model.pool.choice import Choice
from jobwise.model.pool.settings import ServerSettings
from jobwise.model.pool.sites import Site, SiteStatus
from jobwise.model.pool.status import JobStatus
from jobwise.model.ranges import RangeSet
from jobwise.system.backups import written_since
from jobwise.transport import requests
from jobwise.transport.abridging import abridged
from jobwise.transport.calls import Failed, FileData, ReadFile
from jobwise.transport.requests import Action, Revision, Selection, WaitProgress

# A little over the keeper's delay from SIGTERM to SIGKILL.
CANCEL_PATIENCE = 15.0
WORKER_PATIENCE = 60.0
IDS_AT_ONCE = 500
BYTES_AT_ONCE = 8 << 20
SPANS_AT_ONCE = 5000  # of one array, which is stored again after each lot

T = TypeVar("T")
P = TypeVar("P", requests.FoundJobs, requests.Listing, requests.OutputFiles, requests.Outcomes)

HAND_OVER_PATIENCE = 60.0
MAX_TASKS = 100_000


class Pool(Session):
    def submit(
        self,
        spec: JobSpec,
        items: tuple[bytes, ...],
        *,
        refuse_unsatisfiable: bool = False,
        token: str = "",
    ) -> requests.Submitted:
        """With a `token` that the server has seen, it answers with that job and queues none."""
        spec = replace(spec, programs=stamp_programs(spec))
        if spec.site.on:
            return submit_to_site(self, spec, items, token or _token())
        self._prepare_for(spec)
        request = requests.Submit(token or _token(), spec, items, refuse_unsatisfiable)
        return self.ask(request, requests.Submitted)

    def submit_all(self, specs: Mapping[str, JobSpec]) -> list[requests.Submitted | JobwiseError]:
        """Submits this process's jobs, given by token, but for those that could never start."""
        answers: dict[str, requests.Submitted | JobwiseError] = {}
        for token in (token for token, spec in specs.items() if spec.site.on):
            try:
                answers[token] = self.submit(specs[token], (), token=token)
            except JobwiseError as error:
                answers[token] = error
        jobs = [
            requests.Submit(token, replace(spec, programs=stamp_programs(spec)), (), True)
            for token, spec in specs.items()
            if token not in answers
        ]
        for part in _messages_of(jobs):
            try:
                self._prepare_for(part[0].spec)
                told = self.ask(
                    requests.SubmitAll(tuple(abridged(part))), requests.AllSubmitted
                ).answers
            except JobwiseError as error:
                answers |= {job.token: error for job in part}
            else:
                for job, one in zip(part, told, strict=True):
                    answers[job.token] = error_of(one) if isinstance(one, requests.Refusal) else one
        return [answers[token] for token in specs]

    def _prepare_for(self, spec: JobSpec) -> None:
        if not (self._idle or self.is_running()):
            self.start()
        provide_spawner(self.home, spec.submitter)

    def try_out(self, spec: JobSpec) -> requests.Submitted:
        """The answer that `submit` would get, with nothing queued."""
        return self.ask(requests.Submit(_token(), spec, is_trial=True), requests.Submitted)

    def sites(self) -> tuple[SiteStatus, ...]:
        return self.ask(requests.ListSites(), requests.SiteListing).sites

    def signal(self, job_id: JobId, number: int, script_only: bool = False) -> int:
        """Returns how many running tasks it was sent to."""
        return self.ask(requests.SignalJob(job_id, number, script_only), requests.Signalled).tasks

    def revise(
        self, action: Action, selection: Selection, options: Mapping[str, Any], revision: Revision
    ) -> requests.Changed:
        """`update` or `rerun`, with the resources in `options` laid over each job's own."""
        is_resized = any(value is not None for value in options.values())
        if revision.begins_at:
            revision = replace(revision, utc_offset=time.localtime(revision.begins_at).tm_gmtoff)
        revisions, refusals = {}, []
        parts = self._in_parts(selection)
        for part in parts if is_resized or revision != Revision() else ():
            asked = self.ask(requests.ShowResources(part), requests.ResourcesShown)
            for job, old in asked.by_job.items():
                try:
                    resources = _revised(old, options) if is_resized else None
                except InvalidRequest as error:
                    # `rerun` would go ahead with the old resources.
                    if action != "update":
                        raise
                    refusals.append((job, error))
                else:
                    revisions[job] = replace(revision, resources=resources)
        if refusals and not revisions:
            raise refusals[0][1]
        tasks: list[tuple[JobId, int]] = []
        said = [f"Job {job} was left as it is. {error}" for job, error in refusals]
        for part in parts:
            own = {one.job: revisions[one.job] for one in part.ids if one.job in revisions}
            request = requests.Change(_token(), action, part, revisions=own)
            changed = self.ask(request, requests.Changed)
            tasks += changed.tasks
            said += changed.refusals
        return requests.Changed(tuple(tasks), tuple(said))

    def change(
        self,
        action: Action,
        selection: Selection,
        detail: str | None = None,
        signal: int | None = None,
        *,
        waits: bool = True,
    ) -> tuple[tuple[JobId, int], ...]:
        """How many tasks of each job were affected. A cancellation or hold waits to take effect."""
        parts = self._in_parts(selection)
        # The newest first, or they would start in the room that the older ones leave.
        order = reversed(parts) if action in ("cancel", "hold") else parts
        answers = {
            part: self.ask(
                requests.Change(_token(), action, part, detail, signal), requests.Changed
            )
            for part in order
        }
        if not waits:
            return tuple(one for part in parts for one in answers[part].tasks)
        return tuple(
            one for part in parts for one in self._await(action, part, answers[part].tasks)
        )

    def change_tasks(self, action: Action, job: int, positions: RangeSet, detail: str) -> None:
        """Changes tasks that have yet to start, so there is nothing to wait for."""
        spans = tuple(zip(positions.bounds[::2], positions.bounds[1::2], strict=True))
        for part in _parts_of(spans, SPANS_AT_ONCE):
            request = requests.ChangeTasks(
                _token(), action, Selection((JobId(job),)), detail, spans=part
            )
            self.ask(request, requests.Changed)

    def _in_parts(self, selection: Selection) -> list[Selection]:
        """Each names a few jobs by id, oldest first. Between two, the server turns to others."""
        ids = sorted(set(selection.ids), key=lambda one: (one.job, one.index or 0))
        if not ids:
            ids = self.find(selection)
        elif len(ids) > IDS_AT_ONCE:
            self.wait(ids, 0)  # so that one wrong id changes nothing
        return [replace(selection, ids=part) for part in _parts_of(ids)]

    def _await(
        self, action: Action, selection: Selection, tasks: tuple[tuple[JobId, int], ...]
    ) -> tuple[tuple[JobId, int], ...]:
        ids = tuple(one for one, count in tasks if count)
        if ids and action == "cancel" and not selection.states:
            self.wait(ids, CANCEL_PATIENCE)
        elif ids and action == "cancel":
            self.wait([one for one in ids if not self.show(one).counts], CANCEL_PATIENCE)
        elif ids and action == "hold":
            running = self.ask(
                requests.Wait(ids, CANCEL_PATIENCE, "recalled"), WaitProgress
            ).counts.keys() - {"held"}
            if running:  # one may have started just before the order reached its node
                return tuple(
                    (one, count if count and self._is_held(one) else 0) for one, count in tasks
                )
        return tasks

    def configure(self, settings: ServerSettings | None) -> requests.Status:
        """Changes the server's settings, and returns once its own worker has joined."""
        answer = self.ask(requests.AskStatus(settings), requests.Status)
        deadline = time.monotonic() + WORKER_PATIENCE
        while not answer.ready:
            if time.monotonic() > deadline:
                raise PoolUnavailable("The local worker did not start.", f"See {self.home.log}.")
            time.sleep(0.01)
            answer = self.ask(requests.AskStatus(), requests.Status)
        return answer

    def read_output(self, file: requests.OutputFile, offset: int = 0) -> Iterator[bytes]:
        """Reads an output file from `offset` to its end. Raises OSError if it cannot."""
        return (piece.data for piece in self._pieces(file, offset))

    def output_size(self, file: requests.OutputFile) -> int:
        return next(self._pieces(file, 0)).size

    def _pieces(self, file: requests.OutputFile, offset: int) -> Iterator[FileData]:
        from jobwise.execution.setup.job_files import (
            read_piece,  # too slow to load for every submit
        )

        node = file.node
        while True:
            wanted = ReadFile(file.path, offset)
            piece = (
                self.ask(requests.Forward(node, wanted), requests.Forwarded).result
                if node
                else None
            )
            if not isinstance(
                piece, FileData
            ):  # it may be on a shared disk, or have been sent back
                node, here = None, read_piece(wanted)
                piece = here if piece is None or isinstance(here, FileData) else piece
            if not isinstance(piece, FileData):
                raise OSError(0, piece.reason if isinstance(piece, Failed) else "no answer")
            yield piece
            offset += len(piece.data)
            if offset >= piece.size or not piece.data:
                return

    def wait(self, ids: Sequence[JobId] | None, timeout: float | None = None) -> WaitProgress:
        if not ids:
            return self.ask(requests.Wait(None if ids is None else (), timeout), WaitProgress)
        parts, began = _parts_of(ids), time.monotonic()
        if len(parts) > 1 and timeout != 0:
            self.wait(ids, 0)  # a wrong id is an error at once
        settled, counts = True, Counter[str]()
        for part in parts:
            left = timeout and max(timeout - (time.monotonic() - began), 0)
            progress = self.ask(requests.Wait(part, left), WaitProgress)
            settled &= progress.settled
            counts.update(progress.counts)
        return WaitProgress(settled, dict(counts))

    def ended_among(
        self, jobs: Iterable[int], timeout: float, newer_than: int | None = None
    ) -> tuple[JobStatus, ...]:
        """Waits until one of them has ended, or there is a job with an id above `newer_than`."""
        request = requests.Wait(tuple(map(JobId, jobs)), timeout, "any", newer_than)
        return self.ask(request, WaitProgress).ended

    def show(self, job_id: JobId) -> JobStatus:
        return self.ask(requests.Show(job_id), requests.Listing).jobs[0]

    def pages(self, request: requests.InPages, kind: type[P]) -> Iterator[P]:
        while True:
            yield (page := self.ask(request, kind))
            if page.rest is None:
                return
            request = replace(request, start=page.rest)

    def all_listed(self, selection: Selection) -> Iterator[JobStatus]:
        """Every selected job, oldest first, fetched as it is needed."""
        for page in self.pages(requests.ListJobs(selection), requests.Listing):
            yield from page.jobs

    def listing(self, selection: Selection, limit: int) -> requests.Listing:
        """The first tasks of the ids or, with none, the running jobs and then the latest."""
        page = self.ask(requests.ListJobs(selection, limit), requests.Listing)
        jobs = page.jobs
        while page.rest:
            request = requests.ListJobs(selection, limit - len(jobs), page.rest)
            page = self.ask(request, requests.Listing)
            jobs += page.jobs
        return requests.Listing(jobs, page.more)

    def output_files(self, job_id: JobId) -> requests.OutputFiles:
        pages = list(self.pages(requests.LocateOutput(job_id), requests.OutputFiles))
        stdout = dict.fromkeys(file for page in pages for file in page.stdout)
        stderr = dict.fromkeys(file for page in pages for file in page.stderr if file not in stdout)
        started = {path: at for page in pages for path, at in page.started.items()}

        def found(file: requests.OutputFile) -> requests.OutputFile:
            at = started.get(file.path)
            return replace(file, path=written_since(file.path, at)) if at else file

        streams = {"stdout": tuple(map(found, stdout)), "stderr": tuple(map(found, stderr))}
        return replace(pages[0], **streams, rest=None)

    def evidence(
        self, job_id: JobId | None, *, sample: bool = True, attempt: int | None = None
    ) -> Evidence | GroupedEvidence:
        """The evidence of a job; with None, of the latest that failed."""
        answer = self.ask(requests.Explain(job_id, sample, attempt), requests.Explained)
        if answer.array and answer.has_failures:
            return self.triage(Choice((JobId(int(answer.array.job)),)), answer.array)
        if answer.task and answer.runs_at_site:
            from jobwise.sites.live import of_handed_over

            return of_handed_over(answer.task, *answer.runs_at_site)
        return answer.array or answer.task or Evidence()

    def triage(self, choice: Choice, whole: GroupedEvidence | None = None) -> GroupedEvidence:
        from jobwise.diagnosis.triage.grouping import grouped  # too slow to load for every submit

        def evidence_of(task: Outcome) -> Evidence:
            request = requests.Explain(parse_job_id(task.id), sample=False)
            return self.ask(request, requests.Explained).task or Evidence()

        whole = whole or GroupedEvidence("", "", {}, noun="job")
        return grouped(whole, self.chosen(choice), evidence_of, choice.rerun_command)

    def chosen(self, choice: Choice, *, of_everyone: bool = False) -> list[Outcome]:
        selection = Selection(name=choice.name, user=choice.user, ended_since=choice.period.since)
        ids = choice.distinct_ids or self.find(selection, of_everyone=of_everyone)
        found = (one for part in _parts_of(ids) for one in self._outcomes(part))
        return list(filter(choice.admits, found))

    def for_comparison(self, job_id: JobId, attempt: int | None = None) -> Evidence:
        answer = self.ask(requests.Explain(job_id, False, attempt, True), requests.Explained)
        if answer.task is None:
            raise InvalidRequest(f"Job {job_id} is an array.", "Name one of its tasks.")
        return answer.task

    def waiting(self, job_id: JobId) -> Waiting | None:
        answer = self.ask(requests.Explain(job_id, sample=False), requests.Explained)
        return (answer.array or answer.task or Evidence()).waiting

    def find(self, selection: Selection, *, of_everyone: bool = False) -> list[JobId]:
        pages = self.pages(
            requests.FindJobs(selection, of_everyone=of_everyone), requests.FoundJobs
        )
        return [JobId(job) for page in pages for job in page.jobs]

    def _outcomes(self, ids: tuple[JobId, ...]) -> Iterator[Outcome]:
        for page in self.pages(requests.ListOutcomes(ids), requests.Outcomes):
            yield from page.outcomes

    def _is_held(self, job_id: JobId) -> bool:
        job = self.show(job_id)
        return "held" in (job.counts or [job.state])


def _revised(old: Resources, options: Mapping[str, Any]) -> Resources:
    """Here a time may also be `none`, or be added to the old one with a plus sign."""
    time = options.get("time")
    if time == "none":
        old, time = replace(old, time_limit=None), None
    elif isinstance(time, str) and time.startswith("+"):
        if old.time_limit is None:
            raise InvalidRequest("A job with no time limit cannot be given more time.")
        time = old.time_limit + seconds("time", time[1:])
    return changed_resources(old, {**options, "time": time})


def _parts_of(many: Sequence[T], size: int = IDS_AT_ONCE) -> list[tuple[T, ...]]:
    return [tuple(many[at : at + size]) for at in range(0, len(many), size)]


def _messages_of(jobs: Iterable[requests.Submit]) -> Iterator[list[requests.Submit]]:
    part: list[requests.Submit] = []
    room = 0
    for job in jobs:
        size = len(msgspec.msgpack.encode(job))
        if part and (size > room or len(part) == requests.SUBMITTED_AT_ONCE):
            yield part
            part = []
        room = (room if part else BYTES_AT_ONCE) - size
        part.append(job)
    if part:
        yield part


def _token() -> str:
    return os.urandom(12).hex()


def find_site(pool: Pool, name: str) -> Site:
    """A site that was added, or else the scheduler of that dialect as this shell finds it."""
    added = {status.site.name: status.site for status in pool.sites()}
    if name in added:
        return added[name]
    if name.lower() in DIALECTS:
        return Site(name.lower(), cast(Dialect, name.lower()))
    known = ", ".join(dict.fromkeys([*added, *DIALECTS]))
    raise InvalidRequest(f"There is no site named {name}.", f"Choose from {known}.")


def for_site(pool: Pool, spec: JobSpec) -> tuple[JobSpec, Site]:
    """The job, and its site with the flags that the job adds."""
    from jobwise.dialects.placing import placement_flags

    if len(spec.array or ()) > MAX_TASKS:
        raise InvalidRequest(
            f"A site is handed at most {MAX_TASKS:,} tasks at once.",
            "Run many short tasks through pilots: see `jobwise site add --help`.",
        )
    wishes, site = spec.site, find_site(pool, spec.site.on or "")
    placed = placement_flags(spec, site.dialect)
    if lost := [*placed.losses.values(), *(["--preemptible"] if spec.preemptible else [])]:
        raise InvalidRequest(f"{site.name} cannot be asked for {lost[0]}.", placed.remedy)
    site = replace(
        site,
        queue=wishes.queue or site.queue,
        account=wishes.account or site.account,
        flags=(*site.flags, *(word for flag in placed.flags for word in flag), *wishes.flags),
        pilots=None,
    )
    # A site that reads the job's directives sends their mail itself.
    notify = tuple(x for x in spec.notify if not (x.by_directive and spec.dialect == site.dialect))
    return replace(spec, site=replace(wishes, on=site.name), notify=notify), site


def submit_to_site(
    pool: Pool, spec: JobSpec, items: tuple[bytes, ...], token: str
) -> requests.Submitted:
    """Submits, and waits until the site has the job, so that a refusal is raised here."""
    from jobwise.sites.direct import vet  # slow to load, and few jobs go to a site

    spec, site = for_site(pool, spec)
    warnings = vet(spec, site)
    answer = pool.ask(requests.Submit(token, spec, items, site=site), requests.Submitted)
    job = JobId(answer.job or 0)
    progress = pool.ask(
        requests.Wait((job,), HAND_OVER_PATIENCE, "handed-over"), requests.WaitProgress
    )
    if "held" in progress.counts and not spec.hold:
        waiting = pool.waiting(job)
        if waiting and waiting.detail:
            pool.change("cancel", requests.Selection((job,)), f"because {waiting.detail}")
            raise InvalidRequest(waiting.detail)
    if not progress.settled:
        warnings.append(f"{site.name} has not answered yet; `jobwise why {job}` will tell.")
    return replace(answer, warnings=tuple(warnings))

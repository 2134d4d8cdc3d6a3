"""Finds how each of many logged jobs ended, with one diagnosis for all whose logs are alike."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from jobwise.diagnosis.engine import diagnose
from jobwise.diagnosis.log_engine import state_of
from jobwise.diagnosis.readers.logs import job_named_by
from jobwise.diagnosis.readers.outlines import Outliner, node_in, settings_at_start
from jobwise.diagnosis.readers.output import Knowledge
from jobwise.diagnosis.triage.reasons import reason_of
from jobwise.investigate.logs.files import plain_bytes
from jobwise.investigate.logs.jobs import LoggedJob
from jobwise.investigate.logs.loading import read_job
from jobwise.model.errors import InvalidRequest
from jobwise.model.failure.clues import Clue, Log
from jobwise.model.failure.evidence import Evidence
from jobwise.model.failure.outcomes import AttemptSummary, Outcome

FEW = 50  # jobs, each of which is read in full whatever its outline
_MOST_ABOUT_ONE = 4  # files that are one job's if they name no other
_SETTING_IN_PATH = re.compile(r"([A-Za-z]\w*)=([^/,=]+?)(?=,|/|_[A-Za-z]+=|\.[A-Za-z]+$|$)")

Progress = Callable[[Sequence[LoggedJob]], Iterable[LoggedJob]]


class _Ending(NamedTuple):
    state: str
    cause: str | None = None
    reason: str = ""
    node: str | None = None
    subject: str = ""  # such as a missing library: a name, which an outline leaves out


class _Glance(NamedTuple):
    outline: object  # None: it takes a full reading
    telling: bytes  # the lines that it was made of
    node: str | None
    ended_at: float | None
    settings: dict[str, str]


class Sorter:
    def __init__(
        self,
        knowledge: Knowledge,
        load_record: Callable[[str], Evidence],
        named: Sequence[str] = (),
        dress: Callable[[LoggedJob, Evidence], Evidence] = lambda _, evidence: evidence,
    ) -> None:
        """`dress` adds what else is known of a job to the evidence from its logs."""
        self._knowledge, self._load_record = knowledge, load_record
        self._named, self._dress = named, dress
        self.jobs: dict[str, LoggedJob] = {}
        self.notes: list[str] = []
        self._endings: dict[object, list[tuple[bytes, _Ending]]] = {}  # by outline
        self._told: dict[str, list[Log]] = {}  # what files that are not its own say of a job
        self._logs: dict[str, Log] = {}  # while there are few, or they cannot be read again

    def sort(self, jobs: Sequence[LoggedJob], progress: Progress = iter) -> list[Outcome]:
        found: dict[str, Outcome] = {}
        for job in progress(jobs):
            self.jobs[job.id] = job
            if outcome := self._outcome(job, is_few=len(jobs) <= FEW):
                found[job.id] = outcome
        if self._told:
            self._join_those_told_of(found, len(jobs))
        return list(found.values())

    def evidence(self, job_id: str) -> Evidence:
        job = self.jobs[job_id]
        if job.record:
            return self._load_record(job.record)
        own = self._logs.get(job_id) or read_job(job, self._knowledge, self._named)
        return self._evidence(job, [*self._told.get(job_id, ()), own])

    def _evidence(self, job: LoggedJob, logs: Sequence[Log]) -> Evidence:
        is_known = job.is_numbered or len(self.jobs) > 1
        log = Log(
            tuple(dict.fromkeys(file for log in logs for file in log.files)),
            tuple(clue for log in logs for clue in log.clues if clue.source != "job"),
            (job.id,) if is_known else (),
            tuple(dict.fromkeys(note for log in logs for note in log.notes)),
            job.title,
            tuple(secret for log in logs for secret in log.secrets),
            next((log.progress for log in logs if log.progress), None),
        )
        return self._dress(job, Evidence(log=log, parameters=job.parameters))

    def _outcome(self, job: LoggedJob, *, is_few: bool) -> Outcome | None:
        if job.state not in (None, "failed", "cancelled"):
            return _as_outcome(
                job, _Ending(job.state or "", "ok" if job.state == "completed" else None)
            )
        glance = self._glance(job, is_few=is_few)
        for subject, known in self._endings.get(glance.outline, ()) if glance else ():
            if glance and (not subject or _has_word(glance.telling, subject)):
                return _as_outcome(job, known, glance)
        if (ending := self._read(job, is_few=is_few)) is None:
            return None
        if glance and glance.outline is not None:
            subject = ending.subject.encode(errors="replace")
            subject = subject if subject and _has_word(glance.telling, subject) else b""
            self._endings.setdefault(glance.outline, []).append(
                (subject, ending._replace(node=None))
            )
        return _as_outcome(job, ending, glance)

    def _read(self, job: LoggedJob, *, is_few: bool) -> _Ending | None:
        """None if it is no job of its own: it has no text, or that tells of other jobs."""
        if job.record:
            try:
                return self._ending(self._load_record(job.record))
            except InvalidRequest as error:
                self.notes.append(error.message)
                return None
        log = read_job(job, self._knowledge, self._named)
        is_vouched_for = job.title or job.accounts or job.state
        if not is_vouched_for and len(log.jobs) > (not is_few or log.jobs == (job.id,)):
            by_job: dict[str, list[Clue]] = {other: [] for other in log.jobs}
            for clue in log.clues:
                by_job.setdefault(clue.job or log.jobs[0], []).append(clue)
            for other, clues in by_job.items():
                self._told.setdefault(other, []).append(replace(log, clues=tuple(clues)))
            del self.jobs[job.id]
            return None
        if is_few:
            self._logs[job.id] = log
        if not (log.files or is_vouched_for):
            self.notes += log.notes
            return _Ending("unknown") if job.is_numbered and not is_few else None
        return self._ending(self._evidence(job, [log]))

    def _ending(self, evidence: Evidence) -> _Ending:
        found = diagnose(evidence, self._knowledge)
        reason = reason_of(found)
        subject = found.place if found.place and not found.frames and found.place in reason else ""
        return _Ending(state_of(found), found.cause, reason, found.node, subject)

    def _join_those_told_of(self, found: dict[str, Outcome], count: int) -> None:
        """A scheduler's log or mail tells of jobs whose own output is beside it."""
        is_one = count <= _MOST_ABOUT_ONE and len({*self._told, *self._numbered}) == 1
        for job in [job for job in self.jobs.values() if not (job.is_numbered or job.title)]:
            number = next(iter(self._told)) if is_one else job_named_by(job.id, self._told)
            if number and not job.record:
                own = self._logs.get(job.id) or read_job(job, self._knowledge, self._named)
                self._told[number].append(own)
                found.pop(self.jobs.pop(job.id).id, None)
        for number in self._told:
            job = self.jobs.setdefault(number, LoggedJob(number, is_numbered=True))
            glance = self._glance(job, is_few=True)
            found[number] = _as_outcome(job, self._ending(self.evidence(number)), glance)

    @property
    def _numbered(self) -> list[str]:
        return [job.id for job in self.jobs.values() if job.is_numbered]

    def _glance(self, job: LoggedJob, *, is_few: bool) -> _Glance | None:
        outlines: list[object] = [job.state, job.status]
        name = (
            os.fsencode(job.id.rpartition("/")[2].partition(".")[0]) if not job.is_numbered else b""
        )
        node, settings, ended_at = None, dict[str, str](), 0.0
        texts = [account.text.encode(errors="replace") for account in job.accounts]
        for path in job.files:
            data, modified = plain_bytes(path)
            if data is None:
                return None
            texts.append(data)
            ended_at = max(ended_at, modified)
        told = b""
        for data in filter(None, texts):
            outline, telling = (
                (None, data[-2000:]) if is_few else self._outliner.outline(data, name)
            )
            outlines.append(outline)
            told += telling
            node, settings = node or node_in(data, telling), settings or settings_at_start(data)
        outline = None if is_few or job.record else tuple(outlines)
        return _Glance(outline, told, node, ended_at or None, settings)

    @cached_property
    def _outliner(self) -> Outliner:
        return Outliner(self._knowledge.library)


def _has_word(text: bytes, word: bytes) -> bool:
    return word in text and bool(re.search(rb"(?<!\w)%b(?!\w)" % re.escape(word), text))


def _as_outcome(job: LoggedJob, ending: _Ending, glance: _Glance | None = None) -> Outcome:
    state = job.state if job.state and ending.state in ("unknown", "completed") else ending.state
    node = (glance and glance.node) or ending.node
    nodes = (node,) if node else ()
    if job.attempts:
        last = job.attempts[-1]
        last = replace(last, state=state, cause=ending.cause, nodes=last.nodes or nodes)
    else:
        last = AttemptSummary(
            state, ending.cause, nodes, (), None, glance.ended_at if glance else None
        )
    circumstances, parameters = job.circumstances, job.parameters
    if not (job.title or job.scheduler):
        path = job.files[0] if job.files else job.id
        circumstances = {"folder": path.rpartition("/")[0] or ".", **circumstances}
        parameters = parameters or (dict(_SETTING_IN_PATH.findall(path)) if "=" in path else {})
    if glance and glance.settings:
        circumstances = glance.settings | circumstances
    attempts = (*job.attempts[:-1], last)
    return Outcome(
        job.id,
        state,
        ending.cause,
        ending.reason,
        attempts,
        parameters,
        circumstances,
        user=job.user,
        cpus=job.cpus,
        gpus=job.gpus,
        scheduler=job.scheduler,
    )

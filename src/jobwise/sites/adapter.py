"""What every outside scheduler is asked, and how its answers are given.

An adapter only builds commands and reads their output. A query that fails raises `SiteError`, and
a job that is missing from an answer is missing, not finished. A report has exit code 0 only where
the site says in so many words that the job succeeded.
"""

import os
import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import ClassVar, Literal, NamedTuple

from msgspec.structs import replace

from jobwise.diagnosis.readers.page import Page
from jobwise.diagnosis.signatures.library import built_in
from jobwise.dialects.description import describe
from jobwise.model.base import Value
from jobwise.model.errors import InvalidRequest
from jobwise.model.failure.clues import SCHEDULERS, Clue
from jobwise.model.failure.outcomes import AttemptSummary, Period
from jobwise.model.job.arrays import Array
from jobwise.model.job.spec import Dependency, Dialect, JobSpec, Resources, Until
from jobwise.model.pool.sites import Site
from jobwise.sites.commands import Commands, SiteError, find_real, in_brief
from jobwise.system.names import user_name

_MOST_AT_ONCE = 500  # ids on one command line
SITE_ENDINGS = ("time-limit", "out-of-memory", "cancelled", "node-failure", "preempted")


class SiteReport(Value, frozen=True):
    """One task, as the site sees it."""

    phase: Literal["waiting", "running", "over"]
    words: str = ""  # the site's own: why it waits, or how it ended
    stuck: bool = False
    cause: str | None = None  # where the site itself ended it
    exit_code: int | None = None
    signal: int | None = None
    nodes: tuple[str, ...] = ()
    started_at: float | None = None
    ended_at: float | None = None
    time_limit: float | None = None
    lingers: bool = False  # it is over or failed to start, but stays queued until it is removed


# By receipt, then by the site's index for the task, which is None outside an array.
Listing = dict[str, dict[int | None, SiteReport]]


class Request(NamedTuple):
    spec: JobSpec  # for its name and size
    site: Site
    script: bytes
    folder: str
    tag: str  # by which `find` knows it
    array: Array | None = None
    after: tuple[tuple[Dependency, str], ...] = ()
    exports: bool = False  # the script needs the submitter's variables
    transfers: tuple[JobSpec, ...] = ()  # each task's files, for a node that sees none of them

    @property
    def output(self) -> str:
        return output_of(self.folder, self.tag)


def output_of(folder: str, tag: str, task: int | str | None = None) -> str:
    """Where the site's own words go. `task` is for a site that keeps each task's apart."""
    return f"{folder}/site-{tag}.out" if task is None else f"{folder}/site-{tag}.{task}.out"


@dataclass
class TaskOutputs:
    """One task's output files, and what the site's commands say of it."""

    accounts: dict[str, str] = field(default_factory=dict)  # by the command that printed each
    outputs: list[str] = field(default_factory=list)
    running: bool = False
    waiting: str | None = None  # the site's reason, where its accounts do not show that it waits
    # Where the site tells them of each task.
    name: str | None = None
    owner: str | None = None
    attempt: AttemptSummary | None = None
    cpus: int = 1
    gpus: float = 0
    asked: Resources | None = None  # where the site also tells what was used
    directory: str | None = None
    submitted_with: tuple[str, ...] = ()  # the submit command's arguments, without any array


@dataclass
class SiteJobInfo:
    """All that the site can tell of a job that jobwise never ran."""

    # By id: `12`, or `12.3` in an array.
    tasks: defaultdict[str, TaskOutputs] = field(default_factory=lambda: defaultdict(TaskOutputs))
    facts: dict[str, str] = field(default_factory=dict)  # such as its owner and its queue
    directory: str | None = None
    script: str | None = None
    script_path: str | None = None
    remarks: list[str] = field(default_factory=list)  # on what the site has said
    gaps: list[str] = field(default_factory=list)  # what could not be read, and why

    def of(self, job: object, index: object = None) -> TaskOutputs:
        return self.tasks[f"{job}.{index}" if str(index).isdecimal() else str(job)]

    def note(self, **facts: str | None) -> None:
        for name, value in facts.items():
            if value:
                self.facts.setdefault(name.replace("_", " "), value)


class Adapter(ABC):
    dialect: ClassVar[Dialect]
    programs: ClassVar[tuple[str, ...]]  # that show the scheduler to be installed
    canceller: ClassVar[tuple[str, ...]]
    version_command: ClassVar[tuple[str, ...]]
    ping_command: ClassVar[tuple[str, ...]]  # a cheap one that needs its server
    settings: ClassVar[tuple[bytes, ...]]  # start the variables that say which cluster is meant
    ignored: ClassVar[tuple[bytes, ...]] = ()
    waits_until: ClassVar[tuple[Until, ...]] = ("completed", "ended", "failed", "started")
    pairs_tasks: ClassVar[bool] = True
    awaits_one_task: ClassVar[bool] = False
    least_index: ClassVar[int] = 1
    one_range: ClassVar[bool] = True
    launcher: ClassVar[str | None] = None  # by which it starts ranks that go unrecorded
    sets_time: ClassVar[str]  # a pattern for a word of the submit command that sets a time limit
    blocking: ClassVar[tuple[str, ...]] = ()  # flags with which that command waits for the job
    dotted_tasks: ClassVar[bool] = False  # it has its own spelling for our JOB.INDEX
    lists_limited_tasks_late: ClassVar[bool] = False  # those of a limited array, only in their turn
    job_id: ClassVar[str]  # a pattern for what users type

    def __init__(self, env: Mapping[bytes, bytes]) -> None:
        self.commands = Commands(env, self.ignored)
        self.title = describe(self.dialect).title

    def missing_program(self) -> str | None:
        return next((n for n in self.programs if not find_real(n, self.commands.env)), None)

    def is_installed(self) -> bool:
        """Whether its commands are all in one folder. PBS and Grid Engine share some names."""
        paths = [find_real(name, self.commands.env) for name in self.programs]
        return all(paths) and len({os.path.dirname(path or b"") for path in paths}) == 1

    def lack_of_history(self) -> str | None:
        """A sentence, if the site keeps no record of the jobs that have left its queue."""
        return None

    def cluster(self, receipt: str) -> object:
        """A key that is equal for two jobs on the same cluster, which one query can cover."""
        env = self.commands.env
        chosen = frozenset(item for item in env.items() if item[0].startswith(self.settings))
        return find_real(self.programs[0], env), chosen, receipt.partition("@")[2]

    @abstractmethod
    def vet(self, spec: JobSpec, site: Site) -> list[str]:
        """Raises `InvalidRequest` for what it cannot be asked for, or returns warnings."""

    @abstractmethod
    def objections(self, spec: JobSpec, site: Site) -> Iterable[str]:
        """Asks the site why it would refuse the job, or never start it. Nothing is queued."""

    def check_flags(self, words: Sequence[str]) -> None:
        """Raises `InvalidRequest` for a word that its submit command must not be given."""
        if word := next((word for word in words if word in self.blocking), None):
            raise InvalidRequest(f"With {word}, the submit command would not return.")

    def carries_files(self, spec: JobSpec, site: Site) -> bool:
        """Whether it brings the job's files to the node, which then needs no folder of ours."""
        return False

    def remedies(self, spec: JobSpec, complaint: str) -> list[str]:
        """Sentences to add to its words when it has refused a job."""
        return []

    @abstractmethod
    def submission(self, request: Request) -> tuple[list[str], bytes]:
        """The submit command, and its input. The site must never start the job twice."""

    def excluding(self, request: Request, nodes: Sequence[str], has_others: bool) -> Request:
        """The request, kept off these nodes. With no others, the job would wait for ever."""
        exclusion = describe(self.dialect).exclusion
        words = (*request.site.flags, *request.spec.site.directives)
        names_hosts = any(re.search(r"\b(?:h|hostname|hname)!?=", word) for word in words)
        if names_hosts or not (exclusion and has_others):
            return request
        return with_flags(request, exclusion(nodes))

    @abstractmethod
    def receipt_in(self, answer: str) -> str | None:
        """The site's id for a job, from what the submit command printed."""

    def receipt_of(self, request: Request, job: str, cluster: str) -> str:
        """The receipt for a job's id and its cluster's name, as the job itself sees them."""
        return job

    @abstractmethod
    def find(self, request: Request) -> str | None:
        """The receipt of an earlier submission whose answer was lost."""

    @abstractmethod
    def look(self, receipts: Collection[str]) -> Listing:
        """Reports on the jobs that are in the site's queue."""

    def look_back(self, receipts: Collection[str]) -> Listing:
        """Reports on the jobs that have left the queue, from the site's accounting."""
        return {}

    def task_id(self, receipt: str, index: int) -> str:
        """A task's id, as the site's own commands take it."""
        return f"{receipt}.{index}"

    def cancel(self, receipt: str, indices: Sequence[int] | None) -> bool:
        """Cancels tasks or, with None, the job. True if the site made no complaint."""
        calls = self.cancellations(receipt, indices)
        return {self.commands.run(*self.canceller, *words).status for words in calls} <= {0}

    def cancellations(self, receipt: str, indices: Sequence[int] | None) -> Iterable[Sequence[str]]:
        """The arguments for each call of `canceller`."""
        return in_batches(
            [receipt] if indices is None else [self.task_id(receipt, i) for i in indices]
        )

    @abstractmethod
    def investigate(self, job: str, info: SiteJobInfo) -> None:
        """Gathers what the site knows of any job. `job` matches `job_id`."""

    def search(self, period: Period, name: str | None, user: str | None, info: SiteJobInfo) -> None:
        """Gathers the jobs of a period, of that user or, with None, of all that the site shows."""
        raise InvalidRequest(
            f"jobwise cannot list {self.title}'s past jobs.",
            f"Name them, as in {self.dialect}:1234, or give the folder of their logs.",
        )

    def consult(self, info: SiteJobInfo, *words: str) -> str:
        """Asks one source of several, so that its failure is only noted."""
        try:
            return self.commands.ask(*words)
        except SiteError as error:
            info.gaps.append(str(error))
            return ""


def adapter_of(dialect: Dialect) -> type[Adapter]:
    found: type[Adapter] = import_module(f"jobwise.sites.adapters.{dialect}").ADAPTER
    return found


def with_flags(request: Request, flags: Sequence[str]) -> Request:
    return request._replace(site=replace(request.site, flags=(*request.site.flags, *flags)))


def own_name() -> str:
    return user_name(os.geteuid())


def in_batches(words: Sequence[str]) -> Iterator[Sequence[str]]:
    return (words[at : at + _MOST_AT_ONCE] for at in range(0, len(words), _MOST_AT_ONCE))


def check_understood(command: str, unread: str, sought: Collection[str]) -> None:
    """Raises if `unread`, which could not be parsed, names a job: it is not missing."""
    if not set(re.findall(r"\w+", unread)).isdisjoint(sought):
        raise SiteError(f"jobwise cannot read what {command} printed: {in_brief(unread)}")


def number(text: str | None) -> int | None:
    return int(text) if text and text.removeprefix("-").isdecimal() else None


def ending_in(text: str, causes: Collection[str] = SITE_ENDINGS) -> Clue | None:
    """Where a scheduler's own words say that it ended the job."""
    own = (said for said in built_in().read(Page.of(text)) if said.source in SCHEDULERS)
    found = (said for said in own if said.cause in causes)
    return min(found, key=lambda said: said.position, default=None)


def site_flags(site: Site, queue: str, account: str) -> list[str]:
    """The user's own flags for the site. They come last, so that they win."""
    named = (queue, site.queue), (account, site.account)
    return [*(word for flag, value in named if value for word in (flag, value)), *site.flags]

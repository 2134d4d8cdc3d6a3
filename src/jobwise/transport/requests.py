"""What a client asks of the server, and the answers. Each request is safe to repeat."""

from typing import Literal

from jobwise.model.base import Value
from jobwise.model.evidence import ArrayEvidence, Evidence, Waiting
from jobwise.model.ids import JobId
from jobwise.model.queue import State
from jobwise.model.settings import ServerSettings
from jobwise.model.spec import JobSpec
from jobwise.model.status import JobStatus, NodeStatus, ServerStatus
from jobwise.model.survey import SurveyedJob
from jobwise.transport.calls import Exchange, ReadFile, Result
from jobwise.transport.orders import Drain

Action = Literal["cancel", "hold", "release", "rerun"]


class Message(Value, frozen=True, tag=True):
    pass


class Selection(Value, frozen=True):
    """These ids or, with none, every job of that name; and of those, the tasks in these states."""

    ids: tuple[JobId, ...] = ()
    name: str | None = None
    states: tuple[State, ...] = ()


class Submit(Message, frozen=True):
    token: str
    spec: JobSpec
    items: tuple[bytes, ...] = ()
    refuse_unsatisfiable: bool = False


class Submitted(Message, frozen=True):
    job: int | None  # None: refused as unsatisfiable
    unsatisfiable: Waiting | None = None
    listens: bool = False  # so the job may run on another machine


class Change(Message, frozen=True):
    token: str
    action: Action
    selection: Selection
    detail: str | None = None
    signal: int | None = None  # for a cancellation, in place of SIGTERM


class Changed(Message, frozen=True):
    tasks: tuple[tuple[JobId, int], ...]  # how many each id's change affected


class Wait(Message, frozen=True):
    ids: tuple[JobId, ...] | None  # None: all jobs
    timeout: float | None = None
    only_for_recall: bool = False  # until a hold has reached the nodes


class Progress(Message, frozen=True):
    settled: bool
    counts: dict[str, int]  # tasks in each state; for all jobs, jobs


class ListJobs(Message, frozen=True):
    selection: Selection
    limit: int | None = None


class Listing(Message, frozen=True):
    jobs: tuple[JobStatus, ...]
    more: bool = False


class Survey(Message, frozen=True):
    """Those of `jobs` that exist or, with none, every job of that name."""

    jobs: tuple[int, ...] = ()
    name: str | None = None
    since: float | None = None  # with the tasks that have ended since then


class Surveyed(Message, frozen=True):
    jobs: tuple[SurveyedJob, ...]


class Show(Message, frozen=True):
    id: JobId


class LocateOutput(Message, frozen=True):
    id: JobId


class OutputFile(Value, frozen=True):
    path: bytes
    node: str | None = None  # None: on this machine


class OutputFiles(Message, frozen=True):
    stdout: tuple[OutputFile, ...]
    stderr: tuple[OutputFile, ...]  # without those that are also in `stdout`
    finished: bool
    discarded: bool = False
    more: bool = False


class Explain(Message, frozen=True):
    id: JobId | None  # None: the latest job that failed
    sample: bool = True  # take the stacks of a running job


class Explained(Message, frozen=True):
    task: Evidence | None = None
    array: ArrayEvidence | None = None


class AskStatus(Message, frozen=True):
    settings: ServerSettings | None = None  # to apply first


class Status(Message, frozen=True):
    status: ServerStatus
    ready: bool  # the local worker has joined, or none is wanted
    pool: str
    settings: ServerSettings


class ListNodes(Message, frozen=True):
    pass


class ChangeNode(Message, frozen=True):
    name: str
    order: Drain
    cancel_jobs: bool = False


class NodeListing(Message, frozen=True):
    nodes: tuple[NodeStatus, ...]


class LocateAttempts(Message, frozen=True):
    job: int


class RemoteAttempt(Value, frozen=True):
    node: str
    lease: int
    position: int


class RemoteAttempts(Message, frozen=True):
    attempts: tuple[RemoteAttempt, ...]


class Forward(Message, frozen=True):
    node: str
    question: ReadFile | Exchange


class Forwarded(Message, frozen=True):
    result: Result


class StopServer(Message, frozen=True):
    cancel_jobs: bool = False


class Stopping(Message, frozen=True):
    queued: int


class Refusal(Message, frozen=True):
    kind: Literal["invalid", "unknown-job", "unavailable", "stopped"]
    message: str
    hint: str | None = None


AboutJobs = Submit | Change | Wait | ListJobs | Show | LocateOutput | LocateAttempts | Explain
Request = AboutJobs | Survey | Forward | ListNodes | ChangeNode | AskStatus | StopServer
OfJobs = Submitted | Changed | Progress | Listing | OutputFiles | RemoteAttempts | Explained
Reply = OfJobs | Surveyed | Forwarded | NodeListing | Status | Stopping | Refusal

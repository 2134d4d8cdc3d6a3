"""What a client asks of the server, and the answers. Each request is safe to repeat."""

from typing import Literal

from jobwise.model.base import Value
from jobwise.model.evidence import ArrayEvidence, Evidence, Waiting
from jobwise.model.ids import JobId
from jobwise.model.queue import State
from jobwise.model.settings import ServerSettings
from jobwise.model.spec import JobSpec
from jobwise.model.status import JobStatus, ServerStatus

Action = Literal["cancel", "hold", "release", "rerun"]


class Message(Value, frozen=True, tag=True):
    pass


class Selection(Value, frozen=True):
    """These ids or, with none, every job of that name and in those states."""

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


class Change(Message, frozen=True):
    token: str
    action: Action
    selection: Selection
    detail: str | None = None


class Changed(Message, frozen=True):
    tasks: tuple[tuple[JobId, int], ...]  # how many each id's change affected


class Wait(Message, frozen=True):
    ids: tuple[JobId, ...] | None  # None: all jobs
    timeout: float | None = None


class Progress(Message, frozen=True):
    settled: bool
    counts: dict[str, int]  # tasks in each state; for all jobs, jobs


class ListJobs(Message, frozen=True):
    selection: Selection
    limit: int | None = None


class Listing(Message, frozen=True):
    jobs: tuple[JobStatus, ...]
    more: bool = False


class Show(Message, frozen=True):
    id: JobId


class LocateOutput(Message, frozen=True):
    id: JobId


class OutputFiles(Message, frozen=True):
    stdout: tuple[bytes, ...]
    stderr: tuple[bytes, ...]  # without those that are also in `stdout`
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


class StopServer(Message, frozen=True):
    cancel_jobs: bool = False


class Stopping(Message, frozen=True):
    queued: int


class Refusal(Message, frozen=True):
    kind: Literal["invalid", "unknown-job", "unavailable"]
    message: str
    hint: str | None = None


Request = Submit | Change | Wait | ListJobs | Show | LocateOutput | Explain | AskStatus | StopServer
Reply = (
    Submitted | Changed | Progress | Listing | OutputFiles | Explained | Status | Stopping | Refusal
)

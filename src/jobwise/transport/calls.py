"""Questions that the server passes on: to a worker, to a keeper, or to its own clerk.

A call or its answer may be lost. The caller then asks again, so each is safe to repeat.
"""

import os
from typing import Literal

from jobwise.model.base import Value
from jobwise.model.failure.evidence import Step
from jobwise.model.job.spec import Dependency, JobSpec, Transfer
from jobwise.model.pool.journal import Entry
from jobwise.model.pool.queue import Notice, Ruling, Tally
from jobwise.model.pool.settings import Home, NodeOffer
from jobwise.model.pool.sites import Site
from jobwise.model.units import MIB
from jobwise.model.users import User
from jobwise.transport.worker_settings import PilotTicket

CHUNK = MIB
PATIENCE = 5.0  # before a caller asks again


def new_ticket() -> int:
    return int.from_bytes(os.urandom(7))


class CallMessage(Value, frozen=True, tag=True):
    pass


class Failed(CallMessage, frozen=True):
    reason: str
    again: bool = False  # it was never answered, and may be next time


class Done(CallMessage, frozen=True):
    pass


# For a worker or the clerk.


class ReadFile(CallMessage, frozen=True):
    path: bytes
    offset: int = 0


class FileData(CallMessage, frozen=True):
    data: bytes
    size: int


class RemoveFiles(CallMessage, frozen=True):
    jobs: tuple[int, ...]
    homes: tuple[Home, ...] = ()  # a worker knows its own


class Removed(CallMessage, frozen=True):
    is_all: bool


# For the keeper of a running attempt.


class Inspect(CallMessage, frozen=True):
    lease: int
    position: int


class Inspected(CallMessage, frozen=True):
    steps: tuple[Step, ...]


class SendSignal(CallMessage, frozen=True, tag="Signal"):
    lease: int
    position: int
    number: int
    script_only: bool = False


class Exchange(CallMessage, frozen=True):
    """One turn of `run`'s streams. The same turn again gets the same answer."""

    lease: int
    position: int
    turn: int
    stdin: bytes | None = b""  # None: its end
    deaf: tuple[bool, bool] = (False, False)  # nobody reads stdout, or stderr, any more
    wants_output: bool = True


class Exchanged(CallMessage, frozen=True):
    taken: int  # of stdin
    stdout: bytes = b""
    stderr: bytes = b""


# For the clerk, who acts for a job's owner on the machine that the job was submitted from.


class Identify(CallMessage, frozen=True):
    path: bytes


class Identified(CallMessage, frozen=True):
    inode: int


class StageIn(CallMessage, frozen=True):
    spool: str  # a name for this attempt's files
    transfer: Transfer
    origin: bytes


class Staged(CallMessage, frozen=True):
    folder: bytes
    modes: dict[bytes, int]  # of everything in it, by relative path, folders first


class WriteFile(CallMessage, frozen=True):
    spool: str
    name: bytes
    mode: int
    offset: int = 0
    data: bytes = b""


class StageOut(CallMessage, frozen=True):
    spool: str
    transfer: Transfer
    origin: bytes
    succeeded: bool
    spent: bytes | None = None  # a folder of files that were kept between runs, to be removed


class Discard(CallMessage, frozen=True):
    spool: str


class MeasureFiles(CallMessage, frozen=True):
    home: Home


class Measured(CallMessage, frozen=True):
    size: int


class LogEvents(CallMessage, frozen=True):
    spec: JobSpec
    notices: tuple[Notice, ...]
    may_be_there: bool = False  # some were perhaps written, and the commit that says so was lost


class Match(CallMessage, frozen=True):
    spec: JobSpec
    offers: tuple[NodeOffer, ...]


class Matched(CallMessage, frozen=True):
    ranks: dict[str, float]  # of the nodes that meet the requirements


class Review(CallMessage, frozen=True):
    spec: JobSpec
    job: int
    submitted_at: float
    tasks: tuple[tuple[int, Literal["pending", "running", "held"], Tally], ...]  # by position


class Reviewed(CallMessage, frozen=True):
    rulings: dict[int, Ruling]
    will_release: bool = False  # a held task, once some time has passed


class Announce(CallMessage, frozen=True):
    """Tell of an event and, at the job's end, run the command that its owner gave for that."""

    spec: JobSpec
    job: int
    state: str
    home: str
    spool: str  # where the clerk notes that it has run
    event: str = "end"
    has_failed: bool = False
    stuck_task: str | None = None


# Whether to ask the site's scheduler. "if needed": where the jobs' own files leave a doubt.
Query = Literal["yes", "if needed", "no"]


class SiteSubmission(Value, frozen=True):
    """Tasks of one job that go to a site as one job of its own. A rerun is another submission."""

    job: int
    lease: int
    folder: str  # its own, where the site's nodes can reach it; it may not exist yet
    site: Site  # with the job's own queue, account and flags already worked in
    tasks: tuple[int, ...]  # positions that have neither ended nor been returned
    receipt: str | None = None  # the site's id for it, once that is known
    # Only until there is a receipt.
    spec: JobSpec | None = None
    items: dict[int, bytes] = {}
    after: tuple[tuple[Dependency, str], ...] = ()  # each with the receipt of the job it names
    rerun: bool = False  # so its output is added to what is there
    # Tasks to end, or to take back if they have not started.
    cancelled: dict[int, str | None] = {}  # with what completes "It was cancelled ..."
    withdrawn: tuple[int, ...] = ()  # only to take back: one that has started goes on
    # For retries, and only until there is a receipt.
    retried: dict[int, int] = {}  # by position, the attempts so far
    excluded: tuple[str, ...] = ()  # the nodes on which they failed
    has_other_nodes: bool = False  # the job has been seen to run on some


class SiteUpdate(Value, frozen=True):
    """What has become of a submission. Each part is safe to repeat."""

    receipt: str | None = None
    entries: tuple[Entry, ...] = ()  # `Started`, `Ended` and `Returned`
    refusal: str | None = None  # the site certainly did not take it, in these words
    remark: str | None = None  # why it waits there, or why the site could not be asked
    stuck: bool = False  # it cannot start there until somebody acts
    is_from_files: bool = False  # the site was not asked, so its last remark stands


class Tend(CallMessage, frozen=True):
    submissions: tuple[SiteSubmission, ...]  # all for one site
    query: Query = "yes"


class Tended(CallMessage, frozen=True):
    updates: dict[int, SiteUpdate]  # by lease
    has_asked: bool = True


class RequestPilot(CallMessage, frozen=True):
    site: Site
    env: dict[bytes, bytes]
    folder: str
    ticket: PilotTicket


class Requested(CallMessage, frozen=True):
    receipt: str


class TendPilots(CallMessage, frozen=True):
    site: Site
    env: dict[bytes, bytes]
    folders: dict[str, str]  # by receipt
    give_back: tuple[str, ...] = ()
    may_ask: bool = True


class PilotsSeen(CallMessage, frozen=True):
    waiting: dict[str, str | None]  # by receipt, with the site's reason
    gone: dict[str, str | None]  # with the last words of the site or of the pilot


ForKeeper = Inspect | Exchange | SendSignal
AboutFiles = Identify | StageIn | WriteFile | StageOut | Discard
AboutSites = Tend | RequestPilot | TendPilots
ForClerk = AboutFiles | MeasureFiles | LogEvents | Match | Review | Announce | AboutSites
Question = ReadFile | RemoveFiles | ForKeeper | ForClerk
FromNode = FileData | Removed | Inspected | Exchanged
FromClerk = Identified | Staged | Measured | Matched | Reviewed | Tended | Requested | PilotsSeen
Result = Failed | Done | FromNode | FromClerk


class RoutedCall(CallMessage, frozen=True, tag="Call"):
    ticket: int
    question: Question
    # In a shared pool, for whom it is asked. A daemon says so, and never a keeper.
    user: User | None = None
    job: int = 0


class Answer(CallMessage, frozen=True):
    ticket: int
    result: Result

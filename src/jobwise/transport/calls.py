"""Questions that the server passes on: to a worker, to a keeper, or to its own clerk.

A call or its answer may be lost. The caller then asks again, so each is safe to repeat.
"""

import os
from typing import Literal

from jobwise.model.base import Value
from jobwise.model.consignments import Consignment, Tidings
from jobwise.model.evidence import Step
from jobwise.model.htcondor import Transfer
from jobwise.model.queue import Notice, Ruling, Tally
from jobwise.model.settings import Home, NodeOffer
from jobwise.model.site_settings import Site
from jobwise.model.spec import JobSpec
from jobwise.model.units import MIB
from jobwise.model.users import User
from jobwise.transport.invitation import PilotTicket

CHUNK = MIB
PATIENCE = 5.0  # before a caller asks again


def new_ticket() -> int:
    return int.from_bytes(os.urandom(7))


class Message(Value, frozen=True, tag=True):
    pass


class Failed(Message, frozen=True):
    reason: str
    again: bool = False  # it was never answered, and may be next time


class Done(Message, frozen=True):
    pass


# For a worker or the clerk.


class ReadFile(Message, frozen=True):
    path: bytes
    offset: int = 0


class FileData(Message, frozen=True):
    data: bytes
    size: int


class RemoveFiles(Message, frozen=True):
    jobs: tuple[int, ...]
    homes: tuple[Home, ...] = ()  # a worker knows its own


class Removed(Message, frozen=True):
    is_all: bool


# For the keeper of a running attempt.


class Inspect(Message, frozen=True):
    lease: int
    position: int


class Inspected(Message, frozen=True):
    steps: tuple[Step, ...]


class Signal(Message, frozen=True):
    lease: int
    position: int
    number: int
    script_only: bool = False


class Exchange(Message, frozen=True):
    """One turn of `run`'s streams. The same turn again gets the same answer."""

    lease: int
    position: int
    turn: int
    stdin: bytes | None = b""  # None: its end
    deaf: tuple[bool, bool] = (False, False)  # nobody reads stdout, or stderr, any more
    wants_output: bool = True


class Exchanged(Message, frozen=True):
    taken: int  # of stdin
    stdout: bytes = b""
    stderr: bytes = b""


# For the clerk, who acts for a job's owner on the machine that the job was submitted from.


class Identify(Message, frozen=True):
    path: bytes


class Identified(Message, frozen=True):
    inode: int


class StageIn(Message, frozen=True):
    spool: str  # a name for this attempt's files
    transfer: Transfer
    origin: bytes


class Staged(Message, frozen=True):
    folder: bytes
    modes: dict[bytes, int]  # of everything in it, by relative path, folders first


class WriteFile(Message, frozen=True):
    spool: str
    name: bytes
    mode: int
    offset: int = 0
    data: bytes = b""


class StageOut(Message, frozen=True):
    spool: str
    transfer: Transfer
    origin: bytes
    succeeded: bool


class Discard(Message, frozen=True):
    spool: str


class MeasureFiles(Message, frozen=True):
    home: Home


class Measured(Message, frozen=True):
    size: int


class LogEvents(Message, frozen=True):
    spec: JobSpec
    notices: tuple[Notice, ...]


class Match(Message, frozen=True):
    spec: JobSpec
    offers: tuple[NodeOffer, ...]


class Matched(Message, frozen=True):
    ranks: dict[str, float]  # of the nodes that meet the requirements


class Review(Message, frozen=True):
    spec: JobSpec
    job: int
    submitted_at: float
    tasks: tuple[tuple[int, Literal["pending", "running", "held"], Tally], ...]  # by position


class Reviewed(Message, frozen=True):
    rulings: dict[int, Ruling]


class Announce(Message, frozen=True):
    """Run the command that the job's owner gave for its end."""

    spec: JobSpec
    job: int
    state: str
    home: str
    spool: str  # where the clerk notes that it has run


class Tend(Message, frozen=True):
    consignments: tuple[Consignment, ...]  # all for one site


class Tended(Message, frozen=True):
    tidings: dict[int, Tidings]  # by lease


class RequestPilot(Message, frozen=True):
    site: Site
    env: dict[bytes, bytes]
    folder: str
    ticket: PilotTicket


class Requested(Message, frozen=True):
    receipt: str


class TendPilots(Message, frozen=True):
    site: Site
    env: dict[bytes, bytes]
    folders: dict[str, str]  # by receipt
    give_back: tuple[str, ...] = ()


class PilotsSeen(Message, frozen=True):
    waiting: dict[str, str | None]  # by receipt, with the site's reason
    gone: dict[str, str | None]  # with the last words of the site or of the pilot


ForKeeper = Inspect | Exchange | Signal
AboutFiles = Identify | StageIn | WriteFile | StageOut | Discard
AboutSites = Tend | RequestPilot | TendPilots
ForClerk = AboutFiles | MeasureFiles | LogEvents | Match | Review | Announce | AboutSites
Question = ReadFile | RemoveFiles | ForKeeper | ForClerk
FromNode = FileData | Removed | Inspected | Exchanged
FromClerk = Identified | Staged | Measured | Matched | Reviewed | Tended | Requested | PilotsSeen
Result = Failed | Done | FromNode | FromClerk


class Call(Message, frozen=True):
    ticket: int
    question: Question
    # In a shared pool, for whom it is asked. A daemon says so, and never a keeper.
    user: User | None = None
    job: int = 0


class Answer(Message, frozen=True):
    ticket: int
    result: Result

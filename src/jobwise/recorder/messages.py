"""What the keeper and its tracer tell each other. Both are one program, so nothing is versioned."""

import mmap
import signal

from jobwise.model.base import Value
from jobwise.model.trace import ProcessEnd, Snapshot, Untraced

NEWS_POSTED, COMMANDS_SENT = 0, 1
# Queued to a tracer with a pid as its value, it asks for that process until the sender has ended.
LOAN_REQUEST = signal.SIGIO


def shared_counters() -> memoryview:
    """Counts of messages, which let each side see without a system call that it has missed none."""
    return memoryview(mmap.mmap(-1, 16)).cast("Q")


class Configure(Value, frozen=True, tag=True):
    folder: bytes
    cpus: tuple[int, ...]


class Sample(Value, frozen=True, tag=True):
    round: int


class Close(Value, frozen=True, tag=True):
    pass


class Captured(Value, frozen=True, tag=True):
    """Always followed, sooner or later, by the Completed with the same id."""

    id: int
    snapshot: Snapshot
    round: int | None = None


class Completed(Value, frozen=True, tag=True):
    id: int
    snapshot: Snapshot


class Sampled(Value, frozen=True, tag=True):
    """Every process of this round, and of earlier ones, has been captured."""

    round: int


class Ended(Value, frozen=True, tag=True):
    end: ProcessEnd


class Wrote(Value, frozen=True, tag=True):
    """A process that has ended well had these files open."""

    paths: tuple[str, ...]


class Released(Value, frozen=True, tag=True):
    note: Untraced


class Resumed(Value, frozen=True, tag=True):
    """This process, which was released, is traced again."""

    pid: int


Command = Configure | Sample | Close
News = Captured | Completed | Sampled | Ended | Wrote | Released | Resumed

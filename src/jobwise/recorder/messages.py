"""The socket between a keeper and its tracer, and their messages, which are never versioned.

The tracer never waits for the keeper, who may be stopped, or waiting for it inside a spawn.
"""

import fcntl
import mmap
import os
import signal
import socket

from jobwise.model.base import Value
from jobwise.model.failure.trace import Executed, ProcessEnd, Snapshot, Untraced
from jobwise.transport.framing import Channel, frame

NEWS_POSTED, COMMANDS_SENT = 0, 1
# Queued to a tracer with a pid as its value, it asks for that process until the sender has ended.
LOAN_REQUEST = signal.SIGIO
MAX_BACKLOG = 8 << 20
_FOLDER_AT, _LONGEST_PATH = 16, 4096


class Shared:
    """Memory that a keeper and its tracer both have, for what is not worth a system call."""

    def __init__(self) -> None:
        self._page = mmap.mmap(-1, _FOLDER_AT + _LONGEST_PATH + 1)
        # Of messages, so that each side can see that it has missed none.
        self.counters = memoryview(self._page)[:_FOLDER_AT].cast("Q")

    @property
    def folder(self) -> bytes:
        """Where the running job's cores go."""
        return self._page[_FOLDER_AT:].partition(b"\0")[0]

    @folder.setter
    def folder(self, path: bytes) -> None:
        text = b"\0" if len(path) > _LONGEST_PATH else path + b"\0"
        self._page[_FOLDER_AT : _FOLDER_AT + len(text)] = text


class Configure(Value, frozen=True, tag=True):
    cpus: tuple[int, ...]


class Sample(Value, frozen=True, tag=True):
    round: int


class Adopt(Value, frozen=True, tag=True):
    """Trace this process, which is not the keeper's, and so must outlive it."""

    pid: int


class Adopted(Value, frozen=True, tag=True):
    refusal: str | None = None


class Glanced(Value, frozen=True, tag=True):
    """For some ranks: the seconds since the last glance, and whether it was inside MPI."""

    ranks: tuple[tuple[int, float, bool], ...]


class Close(Value, frozen=True, tag=True):
    pass


class Captured(Value, frozen=True, tag=True):
    """A process has been captured. The Completed with the same id always follows."""

    id: int
    snapshot: Snapshot
    round: int | None = None


class Completed(Value, frozen=True, tag=True):
    id: int
    snapshot: Snapshot


class Sampled(Value, frozen=True, tag=True):
    """Every process of this round, and of earlier ones, has been captured."""

    round: int


class ProcessEnded(Value, frozen=True, tag=True):
    end: ProcessEnd


class Wrote(Value, frozen=True, tag=True):
    """A process that has ended well had these files open."""

    paths: tuple[str, ...]


class Ran(Value, frozen=True, tag=True):
    program: Executed


class Released(Value, frozen=True, tag=True):
    note: Untraced


class Resumed(Value, frozen=True, tag=True):
    """This process, which was released, is traced again."""

    pid: int


Command = Configure | Sample | Adopt | Close
_OfProcesses = ProcessEnded | Wrote | Ran | Released | Resumed | Adopted
News = Captured | Completed | Sampled | Glanced | _OfProcesses


class Link:
    def __init__(self, connection: socket.socket, shared: Shared) -> None:
        self.shared, self.counters = shared, shared.counters
        self.commands_read = 0
        self._channel = Channel[Command](connection, Command)
        self._backlog = bytearray()
        # SIGIO then announces both a command and room for the backlog.
        fcntl.fcntl(connection, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(connection, fcntl.F_SETFL, os.O_ASYNC)

    def post(self, news: News) -> None:
        if len(self._backlog) > MAX_BACKLOG and isinstance(news, ProcessEnded):
            return
        self._backlog += frame(news)
        self.counters[NEWS_POSTED] += 1
        self.flush()

    def flush(self) -> None:
        flags = socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL
        try:
            while self._backlog:
                del self._backlog[: self._channel.socket.send(self._backlog, flags)]
        except BlockingIOError:
            pass
        except OSError:
            self._backlog.clear()

    def commands(self) -> list[Command]:
        try:
            commands = self._channel.receive()
        except EOFError:  # the keeper's death is an event of its own
            return []
        self.commands_read += len(commands)
        return commands

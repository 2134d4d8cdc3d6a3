"""A node's journals, one for each lease or batch: the proof of what has started and how it ended.

The worker creates a journal, which is how a lease sent twice runs once. Its keeper appends to it,
and only after that keeper's death does the worker. It is removed once the server has committed it.

If a clean-up removes the file, it is copied back from a descriptor. The keeper then completes the
copy and goes on there, so of the two files one is always the start of the other.
"""

import contextlib
import os
import time
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from jobwise.model.base import Value
from jobwise.model.pool.journal import Ended, Entry, Returned, Started
from jobwise.model.pool.queue import Share
from jobwise.model.pool.settings import Runtime
from jobwise.model.users import User
from jobwise.system import procfs
from jobwise.system.files import private_folder, write_private
from jobwise.system.users import is_other
from jobwise.transport.discovery import make_runtime
from jobwise.transport.framing import FrameReader, frame

FULL_DISK_PAUSE = 1.0
_SUFFIX = ".journal"
_CHUNK = 1 << 16


class Opened(Value, frozen=True, tag=True):
    job: int
    tasks: tuple[int, ...]
    keeper: str  # its socket
    epoch: str
    scratch: bytes
    share: Share
    place: int
    user: User | None = None
    is_dag: bool = False
    followers: dict[int, int] = {}  # the job of each further lease in its batch


class Spawned(Value, frozen=True, tag=True):
    """An untraced command, which no tracer would end if its keeper died. It leads its session."""

    pid: int
    start_time: int


class OfFollower(Value, frozen=True, tag=True):
    """An entry of a lease other than the journal's first."""

    lease: int
    entry: Entry


Line = Opened | Spawned | OfFollower | Entry


@dataclass(slots=True)
class LeaseAccount:
    """What a journal says of one lease."""

    job: int
    unended: dict[int, bool]  # position to whether it has started
    entries: list[Entry] = field(default_factory=list)

    def note(self, entry: Entry) -> None:
        self.entries.append(entry)
        if isinstance(entry, Started):
            self.unended[entry.position] = True
        elif isinstance(entry, Ended | Returned):
            for position in entry.positions if isinstance(entry, Returned) else [entry.position]:
                self.unended.pop(position, None)


def make_node_folder(path: str) -> None:
    make_runtime(Runtime(os.path.dirname(path)))
    private_folder(path)


class NodeFolder:
    def __init__(self, path: str) -> None:
        self.path = private_folder(path)
        self._name = f"{path}/epoch"
        if not os.path.exists(self._name):
            write_private(self._name, os.urandom(8).hex().encode())
        self._id = Path(self._name).read_text()
        # Changes whenever journals may have been lost: at a reboot, or with this folder.
        self.epoch = f"{procfs.boot_id()}/{self._id}"

    @property
    def is_there(self) -> bool:
        return os.path.exists(self._name)

    def keep_epoch(self) -> None:
        """Writes the node's epoch again after a clean-up, once the journals are back."""
        if not self.is_there:
            write_private(self._name, self._id.encode())

    def journal(self, lease: int) -> str:
        return f"{self.path}/{lease}{_SUFFIX}"

    def leases(self) -> list[int]:
        names = (name for name in os.listdir(self.path) if name.endswith(_SUFFIX))
        return sorted(int(name.removesuffix(_SUFFIX)) for name in names)

    def new_socket_path(self) -> str:
        return f"{self.path}/{os.urandom(6).hex()}.sock"

    def sockets(self) -> list[str]:
        return [f"{self.path}/{name}" for name in os.listdir(self.path) if name.endswith(".sock")]


def append(fd: int, entry: Line) -> None:
    """Appends an entry. On a full disk it waits: no start or outcome may go unrecorded."""
    _write(fd, frame(entry))


def write_copy(original: int, path: str) -> None:
    write_private(path, os.pread(original, os.fstat(original).st_size, 0), replace=False)


def complete_copy(original: int, copy: int) -> None:
    while data := os.pread(original, _CHUNK, os.fstat(copy).st_size):
        _write(copy, data)


def _write(fd: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(fd, data) :]
        except OSError:
            time.sleep(FULL_DISK_PAUSE)


class Journal:
    """The worker's view of one journal."""

    def __init__(self, path: str, lease: int, opened: Opened | None = None) -> None:
        """With `opened`, create it."""
        self.path, self.lease = path, lease
        self.opened: Opened | None = None
        self.command: Spawned | None = None
        self.accounts: dict[int, LeaseAccount] = {}  # by lease, until the server has its end
        self._reader = FrameReader[Line](Line)
        self._size = 0
        # Another user's keeper could rewrite its journal, so what root acts on is kept apart.
        self._own_copy = f"{path}.opened"
        creating = os.O_CREAT | os.O_EXCL if opened else 0
        self._fds = [os.open(path, os.O_RDWR | os.O_APPEND | creating, 0o600)]  # then the copies
        if opened:
            append(self._fds[0], opened)
            self._hand_over(opened)
        elif os.path.exists(self._own_copy):
            self._open(msgspec.msgpack.decode(Path(self._own_copy).read_bytes(), type=Opened))
        self.read()

    @property
    def current(self) -> int | None:
        """The lease that is running, or is about to. None: all have ended."""
        return next((lease for lease, its in self.accounts.items() if its.unended), None)

    @property
    def final(self) -> bool:
        return self.current is None

    def read(self) -> dict[int, list[Entry]]:
        """By lease, the entries added since the last call."""
        news: dict[int, list[Entry]] = {}
        for fd in self._fds:
            while data := os.pread(fd, _CHUNK, self._size):
                self._size += len(data)
                # A reboot can leave a torn or zeroed end; what came before it still counts.
                for line in self._reader.feed(data, lenient=True):
                    self._note(line, news)
        return news

    def sync(self) -> None:
        with contextlib.suppress(OSError):
            os.fdatasync(self._fds[-1])

    def touch(self) -> None:
        """Updates the file's time, which after a reboot says until when its task ran."""
        with contextlib.suppress(OSError):
            os.utime(self._fds[-1])

    def restore(self) -> bool:
        """Writes the journal again if its file has gone, and says whether it had."""
        if os.path.lexists(self.path) or self.opened is None:
            return False
        write_copy(self._longest(), self.path)
        self._fds.append(os.open(self.path, os.O_RDWR | os.O_APPEND))
        self._hand_over(self.opened)
        return True

    def conclude(self, node: str, epoch: str, *, is_fault: bool) -> None:
        """Account for the remaining tasks of a keeper that has died."""
        fd, self._size = self._fds[-1], self._size - self._reader.unfinished
        last_seen = os.fstat(fd).st_mtime
        complete_copy(self._longest(), fd)
        for each in self._fds:
            os.ftruncate(each, min(self._size, os.fstat(each).st_size))
        self._reader = FrameReader(Line)
        boot = epoch.partition("/")[0]
        rebooted = self.opened is not None and not self.opened.epoch.startswith(boot)
        reason = f"{node} was rebooted" if rebooted else "its keeper process was killed"
        at = min(last_seen, time.time()) if rebooted else time.time()
        current, fault = self.current, f"its keeper on {node} died before starting it"
        for lease, account in self.accounts.items():
            last: list[Entry] = [
                Ended.lost(task, node, reason, at, node_failed=rebooted)
                for task, started in account.unended.items()
                if started
            ]
            if unstarted := tuple(task for task, started in account.unended.items() if not started):
                is_its_own = is_fault and lease == current and not rebooted
                last.append(Returned(unstarted, fault if is_its_own else None))
            for entry in last:
                append(fd, entry if lease == self.lease else OfFollower(lease, entry))

    def remove(self) -> None:
        for fd in self._fds:
            os.close(fd)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self.path)
            if self.opened and self.opened.user:
                os.unlink(self._own_copy)

    def _longest(self) -> int:
        return max(self._fds, key=lambda fd: os.fstat(fd).st_size)

    def _hand_over(self, opened: Opened) -> None:
        if opened.user and is_other(opened.user):
            write_private(self._own_copy, msgspec.msgpack.encode(opened))
            os.fchown(self._fds[-1], opened.user.uid, -1)

    def _open(self, opened: Opened) -> None:
        if self.opened is None:
            self.opened = opened
            self.accounts = {
                self.lease: LeaseAccount(opened.job, dict.fromkeys(opened.tasks, False))
            }
            self.accounts |= {
                x: LeaseAccount(job, {0: False}) for x, job in opened.followers.items()
            }

    def _note(self, line: Line, news: dict[int, list[Entry]]) -> None:
        if isinstance(line, Opened):
            self._open(line)
        elif isinstance(line, Spawned):
            self.command = line
        else:
            lease, entry = (
                (line.lease, line.entry) if isinstance(line, OfFollower) else (self.lease, line)
            )
            if account := self.accounts.get(lease):
                account.note(entry)
                news.setdefault(lease, []).append(entry)

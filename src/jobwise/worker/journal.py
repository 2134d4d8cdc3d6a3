"""A node's journals, one for each lease: the proof of what has started and how it ended.

The worker creates a journal, which is how a lease sent twice runs once. Its keeper appends to it,
and only after that keeper's death does the worker. It is removed once the server has committed it.
"""

import contextlib
import os
import time
from pathlib import Path

import msgspec

from jobwise.model.base import Value
from jobwise.model.journal import Ended, Entry, Returned, Started
from jobwise.model.queue import Share
from jobwise.model.users import User
from jobwise.system import procfs
from jobwise.system.files import private_folder, write_private
from jobwise.system.users import is_other
from jobwise.transport.framing import FrameReader, frame

FULL_DISK_PAUSE = 1.0
_SUFFIX = ".journal"


class Opened(Value, frozen=True, tag=True):
    job: int
    tasks: tuple[int, ...]
    keeper: str  # its socket
    epoch: str
    scratch: bytes
    share: Share
    place: int
    user: User | None = None


class Spawned(Value, frozen=True, tag=True):
    """An untraced command, which no tracer would end if its keeper died. It leads its session."""

    pid: int
    start_time: int


class NodeFolder:
    def __init__(self, path: str) -> None:
        self.path = private_folder(path)

    def epoch(self) -> str:
        """Changes whenever journals may have been lost: at a reboot, or with this folder."""
        path = f"{self.path}/epoch"
        if not os.path.exists(path):
            write_private(path, os.urandom(8).hex().encode())
        with open(path) as file:
            return f"{procfs.boot_id()}/{file.read()}"

    @property
    def is_draining(self) -> bool:
        return os.path.exists(f"{self.path}/draining")

    def set_draining(self, draining: bool) -> None:
        """On disk, so that a worker that is replaced does not take jobs again."""
        marker = Path(self.path, "draining")
        with contextlib.suppress(OSError):
            marker.touch() if draining else marker.unlink()

    def journal(self, lease: int) -> str:
        return f"{self.path}/{lease}{_SUFFIX}"

    def leases(self) -> list[int]:
        names = (name for name in os.listdir(self.path) if name.endswith(_SUFFIX))
        return sorted(int(name.removesuffix(_SUFFIX)) for name in names)

    def new_socket_path(self) -> str:
        return f"{self.path}/{os.urandom(6).hex()}.sock"

    def sockets(self) -> list[str]:
        return [f"{self.path}/{name}" for name in os.listdir(self.path) if name.endswith(".sock")]


def append(fd: int, entry: Opened | Spawned | Entry) -> None:
    """On a full disk this waits, since nothing may start unrecorded and no outcome be dropped."""
    data = frame(entry)
    while data:
        try:
            data = data[os.write(fd, data) :]
        except OSError:
            time.sleep(FULL_DISK_PAUSE)


class Journal:
    """The worker's view of one journal."""

    def __init__(self, path: str, opened: Opened | None = None) -> None:
        """With `opened`, create it."""
        self.path = path
        self.opened: Opened | None = None
        self.command: Spawned | None = None
        self.entries: list[Entry] = []
        self._unaccounted: dict[int, bool] = {}  # position to whether it has started
        self._reader = FrameReader[Opened | Spawned | Entry](Opened | Spawned | Entry)
        self._size = 0
        # Another user's keeper could rewrite its journal, so what root acts on is kept apart.
        self._own_copy = f"{path}.opened"
        creating = os.O_CREAT | os.O_EXCL if opened else 0
        self._fd = os.open(path, os.O_RDWR | os.O_APPEND | creating, 0o600)
        if opened:
            append(self._fd, opened)
        if opened and opened.user and is_other(opened.user):
            write_private(self._own_copy, msgspec.msgpack.encode(opened))
            os.fchown(self._fd, opened.user.uid, -1)
        elif not opened and os.path.exists(self._own_copy):
            self._note(msgspec.msgpack.decode(Path(self._own_copy).read_bytes(), type=Opened))
        self.read()

    @property
    def final(self) -> bool:
        return not self._unaccounted

    def read(self) -> list[Entry]:
        """The entries added since the last call."""
        known = len(self.entries)
        while data := os.pread(self._fd, 1 << 20, self._size):
            self._size += len(data)
            # A reboot can leave a torn or zeroed end; what came before it still counts.
            for entry in self._reader.feed(data, lenient=True):
                self._note(entry)
        return self.entries[known:]

    def sync(self) -> None:
        with contextlib.suppress(OSError):
            os.fdatasync(self._fd)

    def conclude(self, node: str, epoch: str) -> None:
        """Account for the remaining tasks of a keeper that has died."""
        os.ftruncate(self._fd, self._size - self._reader.unfinished)
        self._size -= self._reader.unfinished
        self._reader = FrameReader(Opened | Spawned | Entry)
        rebooted = self.opened is not None and self.opened.epoch != epoch
        # Starts are synced in groups, so after a reboot the lack of one proves nothing.
        unknown = [task for task, started in self._unaccounted.items() if started or rebooted]
        reason = f"{node} was rebooted" if rebooted else "its keeper process was killed"
        for position in unknown:
            append(self._fd, Ended.lost(position, node, reason, time.time(), node_failed=rebooted))
        if unstarted := tuple(task for task in self._unaccounted if task not in unknown):
            append(self._fd, Returned(unstarted, f"its keeper on {node} died before starting it"))

    def remove(self) -> None:
        os.close(self._fd)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self.path)
            if self.opened and self.opened.user:
                os.unlink(self._own_copy)

    def _note(self, entry: Opened | Spawned | Entry) -> None:
        if isinstance(entry, Opened):
            if self.opened is None:
                self.opened, self._unaccounted = entry, dict.fromkeys(entry.tasks, False)
            return
        if isinstance(entry, Spawned):
            self.command = entry
            return
        self.entries.append(entry)
        if isinstance(entry, Started):
            self._unaccounted[entry.position] = True
        elif isinstance(entry, Ended | Returned):
            for position in entry.positions if isinstance(entry, Returned) else [entry.position]:
                self._unaccounted.pop(position, None)

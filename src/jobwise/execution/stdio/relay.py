"""Passes a step's output on to a pipe or terminal, and keeps a bounded copy to explain it by."""

import array
import contextlib
import fcntl
import os
import select
import stat
import termios
import threading
import tty
from collections.abc import Callable, Sequence
from functools import partial

from jobwise.execution.stdio.streams import FileStreams, Streams, Written, take_found
from jobwise.model.failure.evidence import LostOutput
from jobwise.model.units import MIB
from jobwise.system.libc import memory_file

MAX_COPY = 8 * MIB
KEPT_OF_FULL_COPY = MIB
_DROPPED = b"[jobwise: earlier output was passed on but not kept]\n"


def write_all(fd: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(fd, rest) :]
        except BlockingIOError:
            select.select([], [fd], [])


def keep_copy(copy: Written, data: bytes, unseen: set[bytes]) -> None:
    """Keeps a bounded copy. `unseen` are expected texts, which may be in the part dropped."""
    with contextlib.suppress(OSError):  # a full disk costs the copy, not the job
        os.write(copy.fd, data)
        if (size := os.lseek(copy.fd, 0, os.SEEK_CUR)) > MAX_COPY:
            take_found(unseen, copy.fd, copy.start)
            end = os.pread(copy.fd, KEPT_OF_FULL_COPY, size - KEPT_OF_FULL_COPY)
            os.ftruncate(copy.fd, 0)
            os.lseek(copy.fd, 0, os.SEEK_SET)
            os.write(copy.fd, _DROPPED + end)


class Relay:
    """Copies a stream in a thread: a slow reader must hold up the job, never the keeper."""

    def __init__(self, destination: int, copy: Written, unseen: set[bytes]) -> None:
        if os.isatty(destination):
            # A terminal of its own keeps the program's output line-buffered and coloured.
            self._source, self.inlet = os.openpty()
            tty.setraw(self.inlet)
            termios.tcsetwinsize(self.inlet, termios.tcgetwinsize(destination))
        else:
            self._source, self.inlet = os.pipe()
        self._destination = os.dup(destination)
        self._copy, self._unseen = copy._replace(fd=os.dup(copy.fd)), unseen
        self._last_call, self._give_last_call = os.pipe()
        # Not a daemon: its process stays until a slow reader has had everything.
        self._thread = threading.Thread(target=self._run)
        self._started = self._finishing = False

    def start(self) -> None:
        if not self._started:
            self._started = True
            os.close(self.inlet)
            self._thread.start()

    def finish(self, patience: float = 0.005) -> bool:
        """Pass on what is waiting and no more; true once that is done."""
        self.start()
        if not self._finishing:
            self._finishing = True
            os.close(self._give_last_call)
        self._thread.join(patience)
        return not self._thread.is_alive()

    def _run(self) -> None:
        events = select.poll()
        events.register(self._source, select.POLLIN)
        events.register(self._last_call, select.POLLIN)
        # A terminal gives EIO where a pipe gives end of file.
        with contextlib.suppress(OSError):
            while True:
                ready = dict(events.poll())
                if self._last_call in ready and not ready.get(self._source, 0) & select.POLLHUP:
                    self._hand_over()
                    break
                if not (data := os.read(self._source, 1 << 16)):
                    break
                self._pass_on(data)
        # If the reader has gone, closing our end gives the job its SIGPIPE, as in a shell.
        for fd in (self._source, self._destination, self._copy.fd, self._last_call):
            os.close(fd)

    def _pass_on(self, data: bytes) -> None:
        keep_copy(self._copy, data, self._unseen)
        write_all(self._destination, data)

    def _hand_over(self) -> None:
        """A process that outlives `record` must not die of SIGPIPE at its next write."""
        waiting = array.array("i", [0])
        fcntl.ioctl(self._source, termios.FIONREAD, waiting)
        self._pass_on(os.read(self._source, waiting[0]))
        actions = [
            (os.POSIX_SPAWN_DUP2, self._source, 0),
            (os.POSIX_SPAWN_DUP2, self._destination, 1),
            (os.POSIX_SPAWN_DUP2, 1, 2),
        ]
        spawn = partial(os.posix_spawnp, "cat", ["cat"], {}, file_actions=actions, setsigmask=())
        try:
            spawn(setsid=True)
        except NotImplementedError:  # conda's Python is built without setsid
            spawn(setpgroup=0)


class RelayedStreams(Streams):
    def __init__(self) -> None:
        super().__init__()
        self._relays: list[Relay] = []
        self._copies: list[int] = []

    def relay(self, destination: int, copy_path: bytes | None = None) -> int:
        """Starts a relay, and returns the descriptor that the job should write to."""
        self._relays.append(Relay(destination, self.open_copy(copy_path), self.unseen))
        return self._relays[-1].inlet

    def open_copy(self, path: bytes | None) -> Written:
        try:
            copy = os.open(path or b"", os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
        except OSError:  # no place on disk: memory will do for the explanation
            copy = memory_file("output")
        self.written.append(Written(copy, os.fstat(copy).st_size, None))
        self._copies.append(copy)
        return self.written[-1]

    def started(self) -> None:
        for relay in self._relays:
            relay.start()

    def finish(self) -> bool:
        return all([relay.finish() for relay in self._relays])  # noqa: C419 - tell every one

    def close(self) -> None:
        super().close()
        for relay in self._relays:
            relay.finish(0)
        for copy in self._copies:
            os.close(copy)


class OwnStreams(RelayedStreams):
    """The streams of `record`. Files and terminals pass untouched; a piped stderr is relayed."""

    def open(self) -> tuple[int, int, int]:
        for fd in (1, 2):
            self.keep_track_of(fd, os.readlink(b"/proc/self/fd/%d" % fd))
        if not _is_channel(2) or (os.isatty(2) and os.isatty(0)):
            return 0, 1, 2
        stderr = self.relay(2)
        return 0, stderr if os.path.sameopenfile(1, 2) else 1, stderr


class LentStreams(RelayedStreams):
    """The streams of `run`, which `borrow` gives. Those that the job names go to `files`."""

    def __init__(
        self,
        borrow: Callable[[], Sequence[int]],
        files: FileStreams,
        named: tuple[bytes | None, bytes | None, bytes | None],
        copies: tuple[bytes, bytes],
    ) -> None:
        super().__init__()
        self._borrow, self._files, self._named, self._copy_paths = borrow, files, named, copies
        self._lent: Sequence[int] = ()

    def open(self) -> tuple[int, int, int]:
        stdin = self._named[0] and self._files.reader(self._named[0])
        stdout, stderr = (path and self._files.writer(path) for path in self._named[1:])
        self._lent = lent = self._borrow()
        # One channel for one destination keeps the two streams in order.
        together = not (stdout or stderr) and os.path.sameopenfile(lent[1], lent[2])
        stdout = stdout or self._to(lent[1], self._copy_paths[0])
        stderr = stdout if together else stderr or self._to(lent[2], self._copy_paths[1])
        return stdin or lent[0], stdout, stderr

    def lost_output(self, size_limit: int, *, last: bool) -> LostOutput | None:
        named = self._files.lost_output(size_limit, last=last)
        return named or super().lost_output(size_limit, last=last)

    def files(self) -> list[Written]:
        return self._files.written + self.written

    def close(self) -> None:
        super().close()
        self._files.close()
        for fd in self._lent:
            os.close(fd)

    def _to(self, destination: int, copy_path: bytes) -> int:
        if _is_channel(destination):
            return self.relay(destination, copy_path)
        # A file is the job's to write, so that it is the job that learns of a full disk.
        self.keep_track_of(destination, None)
        return destination


def _is_channel(fd: int) -> bool:
    """What is written to it cannot be read back."""
    mode = os.fstat(fd).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) or os.isatty(fd)

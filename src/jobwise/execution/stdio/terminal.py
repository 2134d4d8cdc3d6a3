"""A terminal of the job's own, which is joined to the user's by `terminal_messages`.

The kernel does the rest: line editing, Ctrl-C, job control and the signal for a new size.
"""

import contextlib
import fcntl
import os
import select
import signal
import termios
import threading
from collections.abc import Callable, Sequence
from functools import partial

from jobwise.execution.keeper import Keeper
from jobwise.execution.stdio import terminal_messages as messages
from jobwise.execution.stdio.relay import LentStreams, keep_copy, write_all
from jobwise.execution.stdio.streams import FileStreams
from jobwise.model.job.spec import Terminal
from jobwise.model.units import KIB

PIECE_SIZE = 64 * KIB
MAX_UNREAD = 1024 * KIB  # of what was typed or pasted
_DISABLED = b"\0"
_MOST_LEFT = 64  # reads at the end, in case a process that we cannot stop goes on writing


class JobTerminal:
    """A job's own terminal. It runs in the keeper's loop, and never blocks that."""

    def __init__(
        self,
        keeper: Keeper,
        wanted: Terminal,
        keys: int,
        screen: int,
        keep: Callable[[bytes], None],
    ) -> None:
        self._keeper, self._keep = keeper, keep
        self._keys, self._screen = os.dup(keys), os.dup(screen)
        # We keep the job's end open as well, so that it stays usable if the job closes it.
        self._master, self.fd = os.openpty()
        modes: list[int | list[int]] = [*wanted.modes, list(wanted.characters)]
        termios.tcsetattr(self.fd, termios.TCSANOW, modes)
        termios.tcsetwinsize(self.fd, (wanted.rows, wanted.columns))
        for fd in (self._master, self._keys, self._screen):
            os.set_blocking(fd, False)
        self._reader = messages.Reader[messages.ToJob](messages.ToJob)
        self._unread, self._unshown = bytearray(), bytearray()
        keeper.watch(self._keys, self._hear)
        keeper.on_suspend = self._suspend
        self.tell(messages.TerminalOpened())

    def tell(self, message: messages.ToUser) -> None:
        self._unshown += messages.encode(message)
        self._show()

    def catch_up(self) -> None:
        """Take all that the job has written, however slow the user's terminal is."""
        for _ in range(_MOST_LEFT):
            if not self._take_output():
                break

    def close(self) -> None:
        self.tell(messages.Closed())
        self._keeper.on_suspend = None
        with contextlib.suppress(OSError):  # or closing it would hang up on the keeper
            fcntl.ioctl(self.fd, termios.TIOCNOTTY)
        for fd in (self._master, self._keys, self._screen):
            self._keeper.unwatch(fd)
        for fd in (self._master, self.fd, self._keys):
            os.close(fd)
        if self._unshown:  # not a daemon: its process stays until the user has had everything
            threading.Thread(target=self._show_rest).start()
        else:
            os.close(self._screen)

    def _show_rest(self) -> None:
        with contextlib.suppress(OSError):
            write_all(self._screen, bytes(self._unshown))
        os.close(self._screen)

    def _hear(self) -> None:
        try:
            data = os.read(self._keys, PIECE_SIZE)
        except BlockingIOError:
            return
        if not data:
            self._keeper.unwatch(self._keys)
        for message in self._reader.feed(data):
            if isinstance(message, messages.Resized):
                termios.tcsetwinsize(self._master, (message.rows, message.columns))
            else:
                self._type(message.data)

    def _type(self, data: bytes) -> None:
        *_, local_modes, _, _, special = termios.tcgetattr(self._master)
        interrupt = special[termios.VINTR]
        if local_modes & termios.ISIG and interrupt != _DISABLED and interrupt in data:
            self._keeper.note_ctrl_c()
            # As the kernel drops what is unread, and so that the key gets past a full buffer.
            self._unread.clear()
            termios.tcflush(self.fd, termios.TCIFLUSH)
            data = data[data.index(interrupt) :]
        self._unread += data[: MAX_UNREAD - len(self._unread)]
        self._pass_keys()

    def _suspend(self, group: int) -> None:
        """It is `run` that stops. The job goes on, since it holds its CPUs either way."""
        self.catch_up()
        self.tell(messages.Suspend())
        with contextlib.suppress(ProcessLookupError):
            os.killpg(group, signal.SIGCONT)

    def _pass_keys(self) -> None:
        with contextlib.suppress(BlockingIOError):
            if self._unread:
                del self._unread[: os.write(self._master, self._unread)]
        self._rewatch()

    def _on_master(self) -> None:
        self._pass_keys()
        if not self._unshown:
            self._take_output()

    def _take_output(self) -> bool:
        try:
            data = os.read(self._master, PIECE_SIZE)
        except OSError:
            return False
        self._keep(data.replace(b"\r\n", b"\n"))
        self.tell(messages.Shown(data))
        return bool(data)

    def _show(self) -> None:
        try:
            del self._unshown[: os.write(self._screen, self._unshown)]
        except BlockingIOError:
            pass
        except BrokenPipeError:  # the source is about to report that `run` has gone
            self._unshown.clear()
        self._rewatch()

    def _rewatch(self) -> None:
        """A slow terminal holds up the job, as it would anywhere."""
        watch, unwatch = self._keeper.watch, self._keeper.unwatch
        events = (0 if self._unshown else select.POLLIN) | (select.POLLOUT if self._unread else 0)
        watch(self._master, self._on_master, events)
        if self._unshown:
            watch(self._screen, self._show, select.POLLOUT)
        else:
            unwatch(self._screen)


class TerminalStreams(LentStreams):
    """The streams of a job with a terminal. Stdin and the user's terminal carry messages."""

    def __init__(
        self,
        keeper: Keeper,
        wanted: Terminal,
        borrow: Callable[[], Sequence[int]],
        files: FileStreams,
        named: tuple[bytes | None, bytes | None, bytes | None],
        copies: tuple[bytes, bytes],
    ) -> None:
        super().__init__(borrow, files, named, copies)
        self._keeper, self._wanted = keeper, wanted
        self.terminal: JobTerminal | None = None

    def open(self) -> tuple[int, int, int]:
        named = [path and self._files.writer(path) for path in self._named[1:]]
        self._lent = lent = self._borrow()
        screen = 1 if self._wanted.stdout else 2
        keep = partial(keep_copy, self.open_copy(self._copy_paths[screen - 1]), unseen=self.unseen)
        self.terminal = JobTerminal(self._keeper, self._wanted, lent[0], lent[screen], keep)
        own, shown = self.terminal.fd, (self._wanted.stdout, self._wanted.stderr)
        stdout, stderr = (
            named[n] or (own if shown[n] else self._to(lent[n + 1], self._copy_paths[n]))
            for n in (0, 1)
        )
        return own, stdout, stderr

    def finish(self) -> bool:
        if self.terminal:
            self.terminal.catch_up()
        return super().finish()

    def close(self) -> None:
        if self.terminal:
            self.terminal.close()
        super().close()

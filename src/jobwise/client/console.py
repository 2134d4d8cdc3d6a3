"""The user's terminal, while it stands in for the one that a job has on its node."""

import contextlib
import os
import select
import signal
import termios
import threading
import tty
from collections.abc import Callable
from typing import Any, Self

from jobwise.execution.stdio import terminal_messages as messages
from jobwise.model.failure.diagnosis import Diagnosis
from jobwise.model.job.spec import Terminal

FOREGROUND_INTERVAL = 0.2  # no signal tells a running process of `fg`
LAST_WORDS_PATIENCE = 5.0
MAX_PROMPT = 4096
_KEYS_AT_ONCE = 2048  # so that a message fits one atomic write to a pipe
_ERASE_LINE = b"\r\x1b[K"


def own_terminal() -> Terminal | None:
    """Our terminal; None in the background or in a pipeline, as with `less`."""
    if not _in_foreground():
        return None
    stdout, stderr = (os.isatty(fd) and os.path.sameopenfile(0, fd) for fd in (1, 2))
    if not (stdout or (stderr and _can_seek(1))):
        return None
    *modes, special = termios.tcgetattr(0)
    characters = bytes(key if isinstance(key, int) else key[0] for key in special)
    return Terminal(stdout, stderr, *termios.tcgetwinsize(0), tuple(modes), characters)


class Console:
    """The user's terminal during a job. The job gets `streams` in place of our own."""

    def __init__(self, terminal: Terminal, explain: Callable[[Diagnosis], None]) -> None:
        self._explain = explain
        self._screen = 1 if terminal.stdout else 2
        keys, self._to_job = os.pipe()
        self._from_job, self._inlet = os.pipe()
        os.set_blocking(self._to_job, False)
        self.streams = (
            keys,
            self._inlet if terminal.stdout else 1,
            self._inlet if terminal.stderr else 2,
        )
        self._wake, self._waker = os.pipe()
        os.set_blocking(self._waker, False)
        self._is_open = self._leaving = False
        self._saved: list[Any] | None = None  # the terminal's modes, while it is raw
        self._size: tuple[int, int] | None = None
        self._line = b""  # what is on the screen since the last newline
        self._unsent = bytearray()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self) -> Self:
        # The main thread may be deep in a wait, so we learn of a new size by the wake-up file.
        self._handler = signal.signal(signal.SIGWINCH, lambda *_: None)
        signal.set_wakeup_fd(self._waker, warn_on_full_buffer=False)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._leaving = True
        with contextlib.suppress(BlockingIOError):
            os.write(self._waker, b"\0")
        self._thread.join()
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGWINCH, self._handler)

    def _run(self) -> None:
        reader = messages.Reader[messages.ToUser](messages.ToUser)
        try:
            while True:
                self._follow_foreground()
                sources = [self._from_job, self._wake, *([0] if self._saved else [])]
                patience = FOREGROUND_INTERVAL
                if self._leaving:
                    patience = LAST_WORDS_PATIENCE if self._is_open else 0
                ready, writable, _ = select.select(
                    sources, [self._to_job] if self._unsent else [], [], patience
                )
                if self._leaving and not ready and patience != FOREGROUND_INTERVAL:
                    return
                if self._wake in ready:
                    os.read(self._wake, 512)
                if 0 in ready:
                    self._send(messages.Typed(self._read_keys()))
                if writable:
                    del self._unsent[: os.write(self._to_job, self._unsent)]
                if self._from_job in ready:
                    for message in reader.feed(os.read(self._from_job, 1 << 16)):
                        self._act_on(message)
        except (OSError, termios.error):
            os.close(self._from_job)  # the terminal has gone, and the job must not wait for it
            os.kill(os.getpid(), signal.SIGHUP)
        finally:
            with contextlib.suppress(termios.error):
                self._restore()

    def _read_keys(self) -> bytes:
        if not (keys := os.read(0, _KEYS_AT_ONCE)):
            raise OSError("The terminal has hung up.")
        return keys

    def _act_on(self, message: messages.ToUser) -> None:
        match message:
            case messages.TerminalOpened():
                self._is_open, self._size = True, None
                self._follow_foreground()
            case messages.Shown():
                self._write(message.data)
                self._line = (self._line + message.data).rpartition(b"\n")[2][-MAX_PROMPT:]
            case messages.CrashExplained():
                self._restore()
                self._write(_ERASE_LINE if self._line else b"")
                self._explain(message.diagnosis)
                self._write(b"\n")
                self._follow_foreground()
                self._write(self._line)  # the prompt, and what has been typed at it
            case messages.Suspend():
                self._restore()
                os.killpg(os.getpgrp(), signal.SIGTSTP)
            case messages.Closed():
                self._is_open = False
                self._restore()

    def _follow_foreground(self) -> None:
        if not (self._is_open and _in_foreground()):
            self._saved = None  # whoever has the terminal now has set its modes
            return
        if self._saved is None:
            self._saved = termios.tcgetattr(0)
            self._send_typed_ahead()
            tty.setraw(0, termios.TCSADRAIN)
        if (size := termios.tcgetwinsize(0)) != self._size:
            self._size = size
            self._send(messages.Resized(*size))

    def _send_typed_ahead(self) -> None:
        """Line by line, since the change of mode would turn a Ctrl-D into a NUL."""
        assert self._saved is not None
        while select.select([0], [], [], 0)[0]:
            line = os.read(0, _KEYS_AT_ONCE)
            self._send(messages.Typed(line or self._saved[-1][termios.VEOF]))
            if not line:
                break

    def _restore(self) -> None:
        if self._saved and _in_foreground():
            termios.tcsetattr(0, termios.TCSADRAIN, self._saved)
        self._saved = None

    def _send(self, message: messages.ToJob) -> None:
        self._unsent += messages.encode(message)

    def _write(self, data: bytes) -> None:
        while data:
            select.select([], [self._screen], [])  # another program may have made it non-blocking
            data = data[os.write(self._screen, data) :]


def _in_foreground() -> bool:
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False


def _can_seek(fd: int) -> bool:
    try:
        os.lseek(fd, 0, os.SEEK_CUR)
    except OSError:
        return False
    return True

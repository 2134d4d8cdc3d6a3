"""Runs the disposable symbol readers in the background, a few at a time, crashes first."""

import os
import time
from collections import deque
from collections.abc import Callable, Mapping
from typing import NamedTuple

from jobwise.symbols.requests import TIME_LIMIT, Inquiry, SymbolAnswer, Unwind

MAX_RUNNING = 4
MAX_WAITING_CRASHES = 16
MAX_WAITING_SAMPLES = 192
_TOO_MANY = SymbolAnswer(problem="Too many other stacks were waiting to be read.")
_TOO_LATE = SymbolAnswer(problem="Reading the symbols took too long.")


class OpenFiles:
    """Keeps one descriptor for a file, however many waiting requests need it."""

    def __init__(self) -> None:
        self._fds: dict[tuple[int, int], int] = {}
        self._users: dict[int, tuple[tuple[int, int], int]] = {}

    def adopt(self, fd: int, *, share: bool = True) -> int:
        status = os.fstat(fd)
        key = (status.st_dev, status.st_ino) if share else (-1, fd)
        if (kept := self._fds.setdefault(key, fd)) != fd:
            os.close(fd)
        self._users[kept] = (key, self._users.get(kept, (key, 0))[1] + 1)
        return kept

    def release(self, fds: list[int]) -> None:
        for fd in fds:
            key, users = self._users.pop(fd)
            if users > 1:
                self._users[fd] = (key, users - 1)
            else:
                os.close(self._fds.pop(key))


class SymbolJob(NamedTuple):
    request: Unwind
    fds: list[int]  # adopted by `Symboliser.files`, which gets them back at the end
    done: Callable[[SymbolAnswer], None]
    queued: float


class Symboliser:
    """Runs symbol readers. Each answers within twice TIME_LIMIT, if `advance` is called."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self.env = env
        self.files = OpenFiles()
        self.running: dict[int, tuple[Inquiry, SymbolJob, float]] = {}
        self._crashes: deque[SymbolJob] = deque()
        self._samples: deque[SymbolJob] = deque()

    def submit(self, task: SymbolJob, *, crash: bool) -> None:
        if crash:
            self._crashes.append(task)
            if len(self._crashes) > MAX_WAITING_CRASHES:  # the first and the last matter most
                dropped = self._crashes[-5]
                del self._crashes[-5]
                self._finish(dropped, _TOO_MANY)
        else:
            self._samples.append(task)
            if len(self._samples) > MAX_WAITING_SAMPLES:
                self._finish(self._samples.popleft(), _TOO_MANY)
        self.advance()

    def collect(self, pid: int) -> None:
        """Take the answer of a reader that has exited, or end one that has not."""
        inquiry, task, _ = self.running.pop(pid)
        self._finish(task, inquiry.answer(timeout=0))

    def advance(self) -> None:
        now = time.monotonic()
        for pid in [pid for pid, (_, _, deadline) in self.running.items() if deadline <= now]:
            self.collect(pid)
        room = min(MAX_RUNNING, len(os.sched_getaffinity(0)))
        while len(self.running) < room and (waiting := self._crashes or self._samples):
            task = waiting.popleft()
            if now - task.queued > TIME_LIMIT:
                self._finish(task, _TOO_LATE)
                continue
            try:
                inquiry = Inquiry(task.request, task.fds, self.env)
            except OSError as error:
                problem = f"The symbol reader could not start: {error.strerror}."
                self._finish(task, SymbolAnswer(problem=problem))
            else:
                self.running[inquiry.pid] = (inquiry, task, now + TIME_LIMIT)

    def abandon(self) -> None:
        for inquiry, _, _ in self.running.values():
            inquiry.answer(timeout=0)
        self.running.clear()

    def _finish(self, task: SymbolJob, answer: SymbolAnswer) -> None:
        self.files.release(task.fds)
        task.done(answer)

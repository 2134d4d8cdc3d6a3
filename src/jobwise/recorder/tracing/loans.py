"""Hands a process to a debugger, since it can have only one tracer, and later takes it back."""

import os
import re
import time
from collections.abc import Callable, Iterator

from jobwise.model.failure.trace import Untraced
from jobwise.recorder.messages import Link, Released, Resumed
from jobwise.recorder.syscalls.abi import Registers
from jobwise.recorder.tracing import ptrace
from jobwise.recorder.tracing.inspection import ThreadStatus, describe, identity, threads_of
from jobwise.recorder.tracing.ptrace import hold
from jobwise.system import procfs

LENT = "it was handed to a debugger"
HAND_OVER_TIME_LIMIT = 5.0
MAX_WATCHED_STOPS = 100_000  # of a gdb that has not attached to anything yet
_NUMBER = re.compile(rb"(?<![\d./])\d{1,7}(?![\d./])")
_GDB = re.compile(rb"(?:\w+-)*(?:roc)?gdb(?:-\w+)*")
_TRACEME, _ATTACH = 0, 16

Identity = tuple[int, list[bytes]]


class Loans:
    def __init__(
        self,
        keeper: int,
        link: Link,
        handle_news: Callable[[int], None],
        adopt: Callable[[int], bool],
    ) -> None:
        """`handle_news` deals with one thread's stop; `adopt` traces a running process."""
        self.lent: dict[int, tuple[Identity, list[Identity]]] = {}  # itself, and its debuggers
        self._keeper, self._link = keeper, link
        self._handle_news = handle_news
        self._adopt = adopt

    def lend(self, tid: int, debugger: int) -> bool:
        """Let go of that thread's process, if it is the job's, until the debugger has ended."""
        status = ThreadStatus(tid)
        pid = (status.numbers(b"Tgid") or [debugger])[0]
        is_ours = status.numbers(b"TracerPid") == [os.getpid()]
        if pid == debugger or not (is_ours or pid in self.lent):
            return False
        if procfs.read(pid, "comm").strip() == procfs.KEEPER_NAME.encode():
            return False
        if pid not in self.lent:
            self.lent[pid] = (identity(pid), [])
            self._link.post(Released(Untraced(LENT, describe(pid))))
        if (borrower := identity(debugger)) not in self.lent[pid][1]:
            self.lent[pid][1].append(borrower)
        deadline = time.monotonic() + HAND_OVER_TIME_LIMIT
        while (tids := _traced_threads(pid)) and time.monotonic() < deadline:
            for held in hold(tids):
                self._handle_news(held)
        return True

    def serve(self, debugger: int) -> Iterator[None]:
        """From the exec stop of a program that traces, lend it the processes that it is after.

        Each `yield` runs it to its next system-call stop.
        """
        name, _, arguments = procfs.read(debugger, "cmdline").partition(b"\0")
        named = [self.lend(int(pid), debugger) for pid in set(_NUMBER.findall(arguments))]
        if any(named) or not _GDB.fullmatch(os.path.basename(name)):
            return
        # It may yet be told to attach, at its prompt or by a script.
        ptrace.follow_only_exec(debugger)
        for _ in range(MAX_WATCHED_STOPS):
            yield
            call = Registers.of(debugger).call
            if call.name == "ptrace":
                request, target, *_ = call.arguments
                if request in (_ATTACH, ptrace.SEIZE):
                    self.lend(target, debugger)
                elif request in (_TRACEME, ptrace.CONT):
                    return

    def take_back(self) -> None:
        """Trace again what no debugger needs any more, and what it has started meanwhile."""
        for pid, (process, debuggers) in list(self.lent.items()):
            if identity(pid) != process:
                del self.lent[pid]
            elif all(identity(one[0]) != one for one in debuggers) and self.adopt_all(pid):
                del self.lent[pid]
                self._link.post(Resumed(pid))

    def adopt_all(self, pid: int) -> bool:
        if not self._adopt(pid):
            return False
        for child in procfs.children(pid):
            if child not in self.lent and child != self._keeper:
                self.adopt_all(child)
        return True


def _traced_threads(pid: int) -> list[int]:
    ours = [
        tid for tid in threads_of(pid) if ThreadStatus(tid).numbers(b"TracerPid") == [os.getpid()]
    ]
    return [tid for tid in ours if procfs.stat_fields(tid)[:1] != [b"Z"]]

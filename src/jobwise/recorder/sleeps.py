"""What sleeping threads wait in, and since when, read without stopping them.

The kernel does not tell how much of a time-out is left, so the tracer looks at every thread from
time to time. A thread that has not been switched out again is still in the same sleep.
"""

import time
from collections.abc import Iterable
from typing import NamedTuple

from jobwise.recorder.abi import X86_64, Call
from jobwise.system import procfs

MIN_INTERVAL, LONG_INTERVAL = 0.1, 1.0
# Of one CPU: the first up to the long interval, and the second however many threads there are.
CPU_SHARE, MAX_CPU_SHARE = 0.001, 0.01


class Sleeper(NamedTuple):
    call: Call
    sp: int
    pc: int


def sleeper(tid: int) -> Sleeper | None:
    """None if the thread is running, is in no system call or may not be read."""
    words = procfs.read(tid, "syscall").split()
    if len(words) != 9:
        return None
    *arguments, sp, pc = (int(word, 16) for word in words[1:])
    return Sleeper(Call(X86_64.names.get(int(words[0]), ""), tuple(arguments)), sp, pc)


class Sleeps:
    def __init__(self) -> None:
        self.next_look = 0.0
        self._seen: dict[int, tuple[int, float]] = {}  # by thread: which sleep, and since when

    def look(self, tids: Iterable[int]) -> None:
        began, seen = time.thread_time(), {}
        for tid in tids:
            status = procfs.read(tid, "status")
            if b"\nState:\tS" in status:
                switches, earlier = _switches(status), self._seen.get(tid)
                is_same = earlier and earlier[0] == switches
                seen[tid] = earlier if earlier and is_same else (switches, time.monotonic())
        self._seen = seen
        cost = time.thread_time() - began
        interval = max(MIN_INTERVAL, min(cost / CPU_SHARE, LONG_INTERVAL), cost / MAX_CPU_SHARE)
        self.next_look = time.monotonic() + interval

    def start_of_last(self, tid: int) -> float:
        """When a thread that has just stopped fell asleep: never too early."""
        switches, since = self._seen.pop(tid, (None, 0.0))
        # The stop is one more switch.
        if switches is not None and _switches(procfs.read(tid, "status")) == switches + 1:
            return since
        return time.monotonic()


def _switches(status: bytes) -> int:
    return int(status.partition(b"\nvoluntary_ctxt_switches:")[2].partition(b"\n")[0] or -1)

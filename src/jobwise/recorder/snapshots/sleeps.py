"""What sleeping threads wait in, and since when, read without stopping them.

The kernel does not tell how much of a time-out is left, so the tracer looks at every thread from
time to time. A thread that has not been switched out again is still in the same sleep.
"""

import contextlib
import os
import re
import time
from collections.abc import Collection
from typing import NamedTuple

from jobwise.model.failure.trace import Wait
from jobwise.recorder.syscalls.abi import NATIVE, Syscall
from jobwise.system import procfs

MIN_INTERVAL, LONG_INTERVAL = 0.1, 1.0
# Of one CPU: the first up to the long interval, and the second however many threads there are.
CPU_SHARE, MAX_CPU_SHARE = 0.001, 0.01
_READS = ("read", "readv")
# Where the kernel waits for FUSE, NFS, Lustre, Ceph or SMB, if it does so interruptibly.
_FILE_SERVER = re.compile(rb"request_wait_answer|fuse_(?!dev)|rpc_wait|nfs|ptlrpc|ceph|cifs")
_TERMINAL = re.compile(r"/dev/(?:pts/|tty)")


class Sleeper(NamedTuple):
    call: Syscall
    sp: int
    pc: int


def sleeper(tid: int) -> Sleeper | None:
    """What a thread sleeps in; None if it runs, is in no system call or may not be read."""
    words = procfs.read(tid, "syscall").split()
    if len(words) != 9:
        return None
    *arguments, sp, pc = (int(word, 16) for word in words[1:])
    return Sleeper(Syscall(NATIVE.names.get(int(words[0]), ""), tuple(arguments)), sp, pc)


def kind_of_wait(tid: int) -> Wait | None:
    """Names that the C library's frames lack, or give wrongly."""
    if (asleep := sleeper(tid)) is None:
        return None
    if procfs.stat_fields(tid)[:1] == [b"D"] or _FILE_SERVER.search(procfs.read(tid, "wchan")):
        return "disk"
    name, arguments = asleep.call
    if name == "futex":
        return "timed" if arguments[3] else "lock"
    with contextlib.suppress(OSError):
        if name in _READS and _TERMINAL.match(os.readlink(f"/proc/{tid}/fd/{arguments[0]}")):
            return "timed"
    return "timed" if name == "restart_syscall" else None  # only a timed wait is restarted so


class _Sleep(NamedTuple):
    switches: int
    call: Syscall | None
    reads: int | None  # those that the thread had finished, if it sleeps in another
    since: float
    began: float  # the same, if samples are not taken to have woken it


class Sleeps:
    def __init__(self) -> None:
        self.next_look = 0.0
        self._seen: dict[int, _Sleep] = {}  # by thread
        self._woken: dict[int, _Sleep] = {}  # for one more look, as the thread may be about to stop
        self._sampled: dict[int, float] = {}  # when the sleep began that a sample has cut short

    def look(self, tids: Collection[int]) -> None:
        began, seen = time.thread_time(), {}
        for tid in tids:
            status = procfs.read(tid, "status")
            if b"\nState:\tS" in status:
                switches, earlier = _switches(status), self._seen.get(tid)
                is_same = earlier and earlier.switches == switches
                seen[tid] = earlier if earlier and is_same else _new_sleep(tid, switches)
                if not is_same and tid in self._sampled:
                    seen[tid] = seen[tid]._replace(began=self._sampled[tid])
                self._sampled.pop(tid, None)
        self._woken = {tid: sleep for tid, sleep in self._seen.items() if tid not in seen}
        self._seen = seen
        self._sampled = {tid: at for tid, at in self._sampled.items() if tid in tids}
        cost = time.thread_time() - began
        interval = max(MIN_INTERVAL, min(cost / CPU_SHARE, LONG_INTERVAL), cost / MAX_CPU_SHARE)
        self.next_look = time.monotonic() + interval

    def before_sample(self, tid: int) -> float:
        """Since when a thread has slept, which a sample is about to wake for a moment."""
        sleep = self._seen.get(tid)
        if sleep and sleep.switches == _switches(procfs.read(tid, "status")):
            self._sampled[tid] = sleep.began
        return self._sampled.setdefault(tid, time.monotonic())

    def start_of_last(self, tid: int, call: str) -> float:
        """When a thread that has just stopped in this call fell asleep, or else now."""
        if (sleep := self._seen.pop(tid, None) or self._woken.pop(tid, None)) is None:
            return time.monotonic()
        # A call that meets a signal as it begins has not slept, so it adds no switch of its own.
        if sleep.call and (stopped := sleeper(tid)) and stopped.call != sleep.call:
            return time.monotonic()
        # The stop is one more switch. A terminal's read may add others, as it pages its buffer in.
        is_same = _switches(procfs.read(tid, "status")) == sleep.switches + 1 or (
            call in _READS and sleep.reads is not None and _reads(tid) == sleep.reads + 1
        )
        return sleep.since if is_same else time.monotonic()


def _new_sleep(tid: int, switches: int) -> _Sleep:
    call = asleep.call if (asleep := sleeper(tid)) else None
    if not (call and call.name in _READS):
        return _Sleep(switches, call, None, now := time.monotonic(), now)
    reads = _reads(tid)
    # The count belongs to this sleep only if the thread has not moved meanwhile.
    is_still = sleeper(tid) and _switches(procfs.read(tid, "status")) == switches
    return _Sleep(switches, call, reads if is_still else None, now := time.monotonic(), now)


def _reads(tid: int) -> int | None:
    words = procfs.read(tid, f"task/{tid}/io").split()
    return int(words[5]) if words else None


def _switches(status: bytes) -> int:
    return int(status.partition(b"\nvoluntary_ctxt_switches:")[2].partition(b"\n")[0] or -1)

"""Finds how much of its time each rank spends inside MPI, where a wait looks like work.

A glance holds a rank for some microseconds, to read where it is. No symbols are read. Glances come
ever more rarely, so a run of two days has about 350.
"""

import contextlib
import time
from collections.abc import Iterable

from jobwise.model.failure.frames import is_mpi, is_runtime
from jobwise.model.failure.trace import Frame
from jobwise.recorder.messages import Glanced, Link
from jobwise.recorder.snapshots.sleeps import sleeper
from jobwise.recorder.tracing import ptrace
from jobwise.recorder.tracing.inspection import Memory
from jobwise.symbols.corefile import region_at
from jobwise.symbols.machines import Machine
from jobwise.system import procfs

FIRST_AFTER, LEAST_REST, AGE_PER_REST = 1.0, 0.25, 30
MOST_RANKS = 256
_STACK_READ = 1024  # bytes in which to look for the C library's caller


class _Rank:
    def __init__(self, pid: int) -> None:
        self.number = procfs.rank_in(procfs.environment(pid))
        self.looked_at = self.began = time.monotonic()
        self.due = self.began + FIRST_AFTER
        self.code: dict[int, bool | None] = {}  # by page: is it MPI's? None: a runtime's, or data


class Glances:
    def __init__(self, link: Link, machine: Machine) -> None:
        self._link, self._machine = link, machine
        self._ranks: dict[int, _Rank] = {}

    def take(self, pids: Iterable[int]) -> None:
        """The tracer's loop resumes those that were stopped."""
        now, seen = time.monotonic(), []
        self._ranks = {pid: self._ranks.get(pid) or _Rank(pid) for pid in pids}
        for pid, rank in list(self._ranks.items())[:MOST_RANKS]:
            if rank.number is None or now < rank.due:
                continue
            with contextlib.suppress(OSError), Memory(pid) as memory:
                if (is_inside := self._is_in_mpi(rank, memory)) is not None:
                    seen.append((rank.number, min(now - rank.looked_at, 3600), is_inside))
            rank.looked_at, rank.due = now, now + max(LEAST_REST, (now - rank.began) / AGE_PER_REST)
        if seen:
            self._link.post(Glanced(tuple(seen)))

    def _is_in_mpi(self, rank: _Rank, memory: Memory) -> bool | None:
        """None if it cannot be told, or the process is only a script around the rank."""
        pid, machine = memory.tid, self._machine
        if asleep := sleeper(pid):
            if asleep.call.name in ("wait4", "waitid", "sigsuspend"):
                return None
            pc, sp = asleep.pc, asleep.sp
        elif procfs.stat_fields(pid)[:1] != [b"R"]:
            return None
        elif ptrace.hold([pid]) and (registers := ptrace.registers(pid, machine)):
            pc, sp = registers[machine.pc], registers[machine.sp]
        else:
            return None
        if (found := _owner(rank, memory, pc)) is not None:
            return found
        stack = memory.read_stack(sp, _STACK_READ)
        words = memoryview(stack[: len(stack) // 8 * 8]).cast("Q")
        owners = (_owner(rank, memory, word) for word in words if word >> 20 and not word >> 47)
        return next((one for one in owners if one is not None), False)


def _owner(rank: _Rank, memory: Memory, address: int) -> bool | None:
    if (page := address >> 12) not in rank.code:
        if len(rank.code) > 4096:
            rank.code.clear()
        region = region_at(memory.regions, address)
        frame = Frame(module=region.path) if region and "x" in region.permissions else None
        is_python = "python" in ((region and region.path) or "").rpartition("/")[2]
        is_owned = frame and (is_python or not is_runtime(frame))
        rank.code[page] = is_mpi(frame) if frame and is_owned else None
    return rank.code[page]

"""Measures the memory and CPU time of a process tree, at a cost of under 1% of one CPU.

Resident size is cheap to read, but counts a shared page once for each process. So several
processes are measured by their proportional size (PSS), which is dear and therefore read only
when it is affordable or could decide a kill.

Anonymous and shared memory count, each page once. Pages of ordinary files, mapped or not, do not.
"""

import os
import re
import resource
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from jobwise.context.cuda import loads_cuda
from jobwise.execution.watching import tree
from jobwise.execution.watching.load import LoadMeter
from jobwise.execution.watching.memory_files import MemoryFiles
from jobwise.model.failure.evidence import Usage, UsagePoint
from jobwise.model.job.gpu import Gpu
from jobwise.model.units import GIB, KIB
from jobwise.system import libc, procfs

_SIZE = re.compile(rb"^(\w+):\s+(\d+) kB$", re.MULTILINE)
_MAPPING = re.compile(
    rb"^\S+ (\S+) \S+ (\w+):(\w+) (\d+) +([^\n]*)\n.*?^Pss: +(\d+).*?^Anonymous: +(\d+)",
    re.MULTILINE | re.DOTALL,
)
_FORKED_WITHOUT_EXEC = 0x40  # among the flags in /proc/PID/stat
MIN_INTERVAL = 0.02
MAX_INTERVAL = 2.0
MAX_POINTS = 240
MAX_SEARCHED_FOR_CUDA = 16
FASTEST_GROWTH = 4 * GIB  # bytes a second; sets how soon we look again near the limit
REST_PER_WORK = 150  # seconds of rest for each CPU second spent on measuring

_TICKS = os.sysconf("SC_CLK_TCK")


class Resident(NamedTuple):
    """Resident memory: cheap to read, but a page counts once for each process that has it."""

    anonymous: int
    shared: int
    of_files: int


def resident_sizes(stats: Mapping[int, list[bytes]]) -> dict[int, Resident]:
    """Each process's resident size, but for one that lives in its parent's memory."""
    found = {}
    for pid, fields in stats.items():
        parent = int(fields[1])
        if not (int(fields[6]) & _FORKED_WITHOUT_EXEC and _shares_memory(pid, parent)):
            sizes = _sizes(procfs.read(pid, "status"))
            found[pid] = Resident(*(sizes.get(b"Rss" + k, 0) for k in (b"Anon", b"Shmem", b"File")))
    return found


def exact_size(pids: Iterable[int], files: MemoryFiles) -> int:
    """The memory in use beside `files`. Slow, as the kernel walks every page table.

    Read twice: when sharers exit during one pass, the later ones inherit their shares.
    """
    first = {pid: _proportional_size(pid, files) for pid in pids}
    return sum(min(size, _proportional_size(pid, files)) for pid, size in first.items())


def _shares_memory(child: int, parent: int) -> bool:
    """As the child of `vfork` or `posix_spawn` does, until it has started its program."""
    try:
        return libc.have_same_memory(child, parent)
    except OSError:  # a container's filter may forbid that call
        return procfs.read(child, "statm") == procfs.read(parent, "statm")


def _proportional_size(pid: int, files: MemoryFiles) -> int:
    sizes = _sizes(procfs.read(pid, "smaps_rollup"))
    if b"Pss_Anon" not in sizes:  # denied for a setuid or undumpable process, or an old kernel
        status = _sizes(procfs.read(pid, "status"))
        if b"Pss" in sizes:
            return min(sizes[b"Pss"], status.get(b"RssAnon", 0) + status.get(b"RssShmem", 0))
        return status.get(b"RssAnon", 0)
    shared = sizes[b"Pss_Shmem"]
    if shared:
        shared = max(shared - _mapped_from(files, pid), 0)
    # What was given back with MADV_FREE stays mapped until the kernel wants it.
    return max(sizes[b"Pss_Anon"] - sizes.get(b"LazyFree", 0), 0) + shared


def _mapped_from(files: MemoryFiles, pid: int) -> int:
    total = 0
    for mode, major, minor, inode, path, size, copied in _MAPPING.findall(
        procfs.read(pid, "smaps")
    ):
        if mode == b"rw-s":
            files.note_mapping(path)
        if files.holds(int(major, 16), int(minor, 16), int(inode)):
            total += max(int(size) - int(copied), 0) * KIB
    return total


def _sizes(text: bytes) -> dict[bytes, int]:
    return {name: int(size) * KIB for name, size in _SIZE.findall(text)}


class Meter:
    def __init__(
        self,
        memory_limit: int | None,
        started: float,
        cards: Sequence[Gpu] = (),
        cpus: int = 0,
        processes: Callable[[], list[int]] = tree.descendants,
    ) -> None:
        self._processes, self._cpus = processes, cpus
        self._load: LoadMeter | None = None
        self.loaded_cuda = False
        self._gpus = None
        if cards:
            from jobwise.gpus.meter import GpuMeter

            self._gpus = GpuMeter(cards)
        self._look_for_cuda_at = started
        self._limit = memory_limit
        self._started = started
        self._reaped_cpu = 0.0
        self._reaped_peak = 0
        self._peak: int | None = None
        self._memory = self._peak_in_files = self._most_of_files = 0
        self._files = MemoryFiles()
        self._resident: dict[int, Resident] = {}
        self._counted_twice = 0
        self._pss_affordable_at = started
        self._points: list[UsagePoint] = []
        self._spacing = 0.0
        self.due = started + (MIN_INTERVAL if memory_limit else 5 * MIN_INTERVAL)

    def reaped(self, usage: resource.struct_rusage) -> None:
        self._reaped_cpu += usage.ru_utime + usage.ru_stime
        self._reaped_peak = max(self._reaped_peak, usage.ru_maxrss * KIB)

    def measure(self, now: float) -> bool:
        """Take a sample, and say whether the tree is over its memory limit."""
        began = time.thread_time()
        stats = {pid: fields for pid in self._processes() if (fields := procfs.stat_fields(pid))}
        ticks = sum(int(field) for fields in stats.values() for field in fields[11:15])
        cpu = self._reaped_cpu + ticks / _TICKS
        self._resident = resident = resident_sizes(stats)
        self._files.look(resident)
        if self._load is None:
            self._load = LoadMeter(now - MIN_INTERVAL, self._cpus or len(os.sched_getaffinity(0)))
        self._load.measure(stats, now)
        if self._gpus:
            self._gpus.sample(stats)
        cost = time.thread_time() - began
        if not (self._gpus or self.loaded_cuda) and now >= self._look_for_cuda_at:
            self.loaded_cuda = any(map(loads_cuda, list(stats)[:MAX_SEARCHED_FOR_CUDA]))
            self._look_for_cuda_at = now + max(now - self._started, 0.5)  # ever more rarely

        sizes = resident.values()
        self._most_of_files = max([self._most_of_files, *(one.of_files for one in sizes)])
        total = self._files.size + sum(one.anonymous + one.shared for one in sizes)
        is_plain = len(resident) < 2 and not any(one.shared for one in sizes)
        exact = total if is_plain and not self._over(total) else None
        may_be_over = self._over(max(total - self._counted_twice, self._memory))
        if exact is None and (now >= self._pss_affordable_at or may_be_over):
            exact = exact_size(resident, self._files) + self._files.size
            self._pss_affordable_at = now + REST_PER_WORK * (time.thread_time() - began)
        if exact is not None:
            self._memory, self._counted_twice = exact, total - exact
            if exact >= (self._peak or 0):
                self._peak, self._peak_in_files = exact, self._files.size
        elapsed = now - self._started
        self._note(
            UsagePoint(
                round(elapsed, 3),
                self._memory,
                round(cpu, 3),
                self._gpus.use if self._gpus else None,
            )
        )

        interval = min(max(elapsed / 10, 5 * MIN_INTERVAL), MAX_INTERVAL)
        if self._limit:
            interval = min(interval, (self._limit - self._memory) / FASTEST_GROWTH)
        self.due = now + max(interval, MIN_INTERVAL, min(REST_PER_WORK * cost, 5 * MAX_INTERVAL))
        return self._over(self._memory)

    def too_large(self) -> Iterator[int]:
        """The largest processes of the last sample, without which it would be within its limit."""
        sizes = {pid: one.anonymous + one.shared for pid, one in self._resident.items()}
        left = self._memory
        for pid in sorted(sizes, key=sizes.__getitem__, reverse=True):
            if not self._over(left):
                return
            left -= sizes[pid]
            yield pid

    def usage(self, *, ended: bool) -> Usage:
        peak = self._peak
        # A spawned process inherits our high-water mark, so only a higher one is its own.
        if self._reaped_peak > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * KIB:
            peak = max(peak or 0, self._reaped_peak - self._most_of_files)
        sampled = self._points[-1].cpu_seconds if self._points else 0.0
        cpu = self._reaped_cpu if ended else max(sampled, self._reaped_cpu)
        gpus = self._gpus.usage() if self._gpus else ()
        return Usage(
            round(cpu, 4),
            peak,
            tuple(self._points),
            gpus,
            self._peak_in_files,
            self._load.load() if self._load else None,
        )

    def _over(self, memory: int) -> bool:
        return self._limit is not None and memory > self._limit

    def _note(self, point: UsagePoint) -> None:
        """Keep the timeline short and evenly spaced, with its peaks and its latest point."""
        points = self._points
        is_crowded = len(points) > 1 and points[-1].elapsed - points[-2].elapsed < self._spacing
        if is_crowded and points[-1].memory <= max(point.memory, points[-2].memory):
            points.pop()
        points.append(point)
        if len(points) > MAX_POINTS:
            pairs = zip(points[:-1:2], points[1::2], strict=True)
            points[:] = [*(max(pair, key=lambda kept: kept.memory) for pair in pairs), point]
            self._spacing = 2 * point.elapsed / MAX_POINTS

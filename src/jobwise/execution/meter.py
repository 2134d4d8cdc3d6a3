"""Measures the memory and CPU time of a process tree, at a cost of under 1% of one CPU.

Resident size is cheap to read, but counts a shared page once for each process. So several
processes are measured by their proportional size (PSS), which is dear and therefore read only
when it is affordable or could decide a kill.
"""

import os
import re
import resource
import time
from collections.abc import Sequence

from jobwise.context.cuda import loads_cuda
from jobwise.execution import tree
from jobwise.model.evidence import Usage, UsagePoint
from jobwise.model.gpu import Gpu
from jobwise.model.units import GIB, KIB
from jobwise.system import procfs

MIN_INTERVAL = 0.02
MAX_INTERVAL = 2.0
MAX_POINTS = 240
MAX_SEARCHED_FOR_CUDA = 16
FASTEST_GROWTH = 4 * GIB  # bytes a second; sets how soon we look again near the limit
REST_PER_WORK = 150  # seconds of rest for each CPU second spent on measuring

_PAGE = resource.getpagesize()
_TICKS = os.sysconf("SC_CLK_TCK")
_PSS = re.compile(rb"^Pss: +(\d+)", re.MULTILINE)


class Meter:
    def __init__(self, memory_limit: int | None, started: float, cards: Sequence[Gpu] = ()) -> None:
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
        self._memory = 0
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
        resident, cpu = {}, self._reaped_cpu
        for pid in tree.descendants():
            if fields := procfs.stat_fields(pid):
                resident[pid] = int(fields[21]) * _PAGE
                cpu += sum(map(int, fields[11:15])) / _TICKS
        if self._gpus:
            self._gpus.sample(resident)
        cost = time.thread_time() - began
        if not (self._gpus or self.loaded_cuda) and now >= self._look_for_cuda_at:
            self.loaded_cuda = any(map(loads_cuda, list(resident)[:MAX_SEARCHED_FOR_CUDA]))
            self._look_for_cuda_at = now + max(now - self._started, 0.5)  # ever more rarely

        total = sum(resident.values())
        exact = total if len(resident) < 2 and not self._over(total) else None
        if exact is None and (
            now >= self._pss_affordable_at or self._over(total - self._counted_twice)
        ):
            exact = _proportional_size(resident)
            self._pss_affordable_at = now + REST_PER_WORK * (time.thread_time() - began)
        if exact is not None:
            self._memory, self._counted_twice = exact, total - exact
            self._peak = max(self._peak or 0, exact)
        elapsed = now - self._started
        self._note(UsagePoint(round(elapsed, 3), self._memory, round(cpu, 3)))

        interval = min(max(elapsed / 10, 5 * MIN_INTERVAL), MAX_INTERVAL)
        if self._limit:
            interval = min(interval, (self._limit - self._memory) / FASTEST_GROWTH)
        self.due = now + max(interval, MIN_INTERVAL, min(REST_PER_WORK * cost, 5 * MAX_INTERVAL))
        return self._over(self._memory)

    def usage(self, *, ended: bool) -> Usage:
        peak = self._peak
        # A spawned process inherits our high-water mark, so only a higher one is its own.
        if self._reaped_peak > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * KIB:
            peak = max(peak or 0, self._reaped_peak)
        sampled = self._points[-1].cpu_seconds if self._points else 0.0
        cpu = self._reaped_cpu if ended else max(sampled, self._reaped_cpu)
        return Usage(
            round(cpu, 4), peak, tuple(self._points), self._gpus.usage() if self._gpus else ()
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


def _proportional_size(resident: dict[int, int]) -> int:
    """Read twice: when sharers exit during one pass, the later ones inherit their shares."""
    first = {pid: _pss(pid) for pid in resident}
    return sum(min(size, _pss(pid)) for pid, size in first.items())


def _pss(pid: int) -> int:
    if match := _PSS.search(procfs.read(pid, "smaps_rollup")):
        return int(match[1]) * KIB
    # Denied for a setuid or undumpable process: count its private pages, which anyone may read.
    pages = procfs.read(pid, "statm").split()
    return (int(pages[1]) - int(pages[2])) * _PAGE if pages else 0

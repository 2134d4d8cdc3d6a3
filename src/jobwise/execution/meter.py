"""Measures the memory and CPU time of a process tree, at a cost of under 1% of one CPU.

Resident size is cheap to read, but counts a shared page once for each process. So several
processes are measured by their proportional size (PSS), which is dear and therefore read only
when it is affordable or could decide a kill.
"""

import os
import resource
import time
from collections.abc import Sequence

from jobwise.context.cuda import loads_cuda
from jobwise.execution import tree
from jobwise.execution.memory_files import MemoryFiles
from jobwise.execution.memory_use import exact_size, resident_sizes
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

_TICKS = os.sysconf("SC_CLK_TCK")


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
        self._memory = self._peak_in_files = self._most_of_files = 0
        self._files = MemoryFiles()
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
        stats = {pid: fields for pid in tree.descendants() if (fields := procfs.stat_fields(pid))}
        ticks = sum(int(field) for fields in stats.values() for field in fields[11:15])
        cpu = self._reaped_cpu + ticks / _TICKS
        resident = resident_sizes(stats)
        self._files.look(resident)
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
        if exact is None and (
            now >= self._pss_affordable_at or self._over(total - self._counted_twice)
        ):
            exact = exact_size(resident, self._files) + self._files.size
            self._pss_affordable_at = now + REST_PER_WORK * (time.thread_time() - began)
        if exact is not None:
            self._memory, self._counted_twice = exact, total - exact
            if exact >= (self._peak or 0):
                self._peak, self._peak_in_files = exact, self._files.size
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
            peak = max(peak or 0, self._reaped_peak - self._most_of_files)
        sampled = self._points[-1].cpu_seconds if self._points else 0.0
        cpu = self._reaped_cpu if ended else max(sampled, self._reaped_cpu)
        gpus = self._gpus.usage() if self._gpus else ()
        return Usage(round(cpu, 4), peak, tuple(self._points), gpus, self._peak_in_files)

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

"""Counts the threads of a step that can run, and those that wait for a disk or a file server."""

import math
import os
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from jobwise.model.failure.evidence import Load
from jobwise.model.text import as_text
from jobwise.system import procfs

_MOST_THREADS = 1024  # of one process
_MOST_PROGRAMS = 32
_OFTEN = 200  # times a second


class _Counts(NamedTuple):
    """Of a process's first thread."""

    runnable: float  # seconds
    turns: int  # on a CPU
    disk_bytes: int


class LoadMeter:
    def __init__(self, started: float, cpus: int) -> None:
        self._measured, self._cpus = started, cpus
        self._seconds = self._runnable = self._in_io = 0.0
        self._time_with = Counter[int]()  # in milliseconds, by the number of runnable threads
        self._longest = 0  # of the samples, in milliseconds
        self._programs = Counter[bytes]()
        self._counts: dict[int, _Counts] = {}

    def measure(self, stats: Mapping[int, list[bytes]], now: float) -> None:
        """Each sample stands for the time since the one before."""
        runnable, blocked, before, self._counts = 0.0, 0.0, self._counts, {}
        seconds, self._measured = now - self._measured, now
        for pid, fields in stats.items():
            states = [fields[0]] if fields[17] == b"1" else _states_of_threads(pid)
            if not (active := states.count(b"R") + states.count(b"D")):
                continue
            self._programs[procfs.read(pid, "comm").strip()] += round(1000 * seconds * active)
            in_io = states.count(b"D") or _in_short_waits(
                before.get(pid), self._count(pid), seconds
            )
            runnable, blocked = runnable + active - in_io, blocked + in_io
        if len(self._programs) > _MOST_PROGRAMS:
            self._programs = Counter(dict(self._programs.most_common(_MOST_PROGRAMS // 2)))
        self._seconds += seconds
        self._runnable += runnable * seconds
        self._in_io += seconds * blocked / (blocked + runnable) if blocked else 0
        self._time_with[math.ceil(runnable)] += round(1000 * seconds)
        self._longest = max(self._longest, round(1000 * seconds))

    def _count(self, pid: int) -> _Counts | None:
        schedule, io = procfs.read(pid, "schedstat").split(), procfs.read(pid, "io").split()
        if len(schedule) < 3 or len(io) < 12:
            return None
        seconds = (int(schedule[0]) + int(schedule[1])) / 1e9
        self._counts[pid] = _Counts(seconds, int(schedule[2]), int(io[9]) + int(io[11]))
        return self._counts[pid]

    def load(self) -> Load | None:
        if not self._seconds:
            return None
        # The most that were runnable for a twentieth of the time and in more than one sample, so
        # that a moment does not count, such as when a wrapper has just started its command.
        most, left = 0, max(self._time_with.total() / 20, self._longest + 1)
        for most in sorted(self._time_with, reverse=True):
            if (left := left - self._time_with[most]) <= 0:
                break
        busiest = (as_text(name) for name, _ in self._programs.most_common(1))
        runnable, in_io = (round(x / self._seconds, 2) for x in (self._runnable, self._in_io))
        return Load(runnable, most, in_io, next(busiest, None), self._cpus)


def _in_short_waits(before: _Counts | None, now: _Counts | None, seconds: float) -> float:
    """The share of its time. Such a wait is over by the time that we have its CPU and can look."""
    if not (before and now) or now.disk_bytes == before.disk_bytes:
        return 0
    is_waiting_often = now.turns - before.turns > _OFTEN * seconds
    return max(1 - (now.runnable - before.runnable) / seconds, 0) if is_waiting_often else 0


def _states_of_threads(pid: int) -> list[bytes]:
    try:
        threads = os.listdir(f"/proc/{pid}/task")[:_MOST_THREADS]
    except OSError:
        return []
    return [procfs.read(pid, f"task/{tid}/stat").rpartition(b") ")[2][:1] for tid in threads]

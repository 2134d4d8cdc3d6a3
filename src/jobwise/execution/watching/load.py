"""Counts the threads of a step that can run, and those that wait for a disk or a file server."""

import os
from collections import Counter
from collections.abc import Mapping

from jobwise.model.failure.evidence import Load
from jobwise.model.text import as_text
from jobwise.system import procfs

_MOST_THREADS = 1024  # of one process
_MOST_PROGRAMS = 32


class LoadMeter:
    def __init__(self, started: float, cpus: int) -> None:
        self._measured, self._cpus = started, cpus
        self._seconds = self._runnable = self._in_io = 0.0
        self._time_with = Counter[int]()  # in milliseconds, by the number of runnable threads
        self._programs = Counter[bytes]()

    def measure(self, stats: Mapping[int, list[bytes]], now: float) -> None:
        """Each sample stands for the time since the one before."""
        runnable = blocked = 0
        seconds, self._measured = now - self._measured, now
        for pid, fields in stats.items():
            states = [fields[0]] if fields[17] == b"1" else _states_of_threads(pid)
            runnable, blocked = runnable + states.count(b"R"), blocked + states.count(b"D")
            if active := states.count(b"R") + states.count(b"D"):
                self._programs[procfs.read(pid, "comm").strip()] += round(1000 * seconds * active)
        if len(self._programs) > _MOST_PROGRAMS:
            self._programs = Counter(dict(self._programs.most_common(_MOST_PROGRAMS // 2)))
        self._seconds += seconds
        self._runnable += runnable * seconds
        self._in_io += seconds * blocked / (blocked + runnable) if blocked else 0
        self._time_with[runnable] += round(1000 * seconds)

    def load(self) -> Load | None:
        if not self._seconds:
            return None
        # The most that were runnable for a twentieth of the time, so that a moment does not count.
        most, left = 0, self._time_with.total() / 20
        for most in sorted(self._time_with, reverse=True):
            if (left := left - self._time_with[most]) <= 0:
                break
        busiest = (as_text(name) for name, _ in self._programs.most_common(1))
        runnable, in_io = (round(x / self._seconds, 2) for x in (self._runnable, self._in_io))
        return Load(runnable, most, in_io, next(busiest, None), self._cpus)


def _states_of_threads(pid: int) -> list[bytes]:
    try:
        threads = os.listdir(f"/proc/{pid}/task")[:_MOST_THREADS]
    except OSError:
        return []
    return [procfs.read(pid, f"task/{tid}/stat").rpartition(b") ")[2][:1] for tid in threads]

"""The pool's jobs as the rows of a listing: a task, or those of an array that have yet to start."""

import os
import time
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from jobwise.dialects import patterns
from jobwise.dialects.description import QUEUE
from jobwise.model.job.arrays import Array
from jobwise.model.pool.queue import FINISHED, State
from jobwise.model.pool.status import SurveyedJob, TaskRun
from jobwise.model.ranges import RangeSet, only
from jobwise.model.text import one_line
from jobwise.system.names import user_name


class Target(NamedTuple):
    """What a job id names."""

    job: int
    tasks: Array | None = None  # None: all
    word: str = ""  # as it was typed

    @classmethod
    def of(cls, job: int, index: int | None, word: str = "") -> "Target":
        return cls(job, None if index is None else Array(((index, index, 1),)), word)


@dataclass(frozen=True)
class Row:
    job: SurveyedJob
    state: State
    positions: RangeSet
    run: TaskRun | None = None
    grouped: bool = False  # it stands for tasks of an array together

    @property
    def index(self) -> int | None:
        """The index of its first task."""
        return self.job.array.index_at(self.positions.bounds[0]) if self.job.array else None

    @property
    def finished(self) -> bool:
        return self.state in FINISHED

    @property
    def name(self) -> str:
        return one_line(self.job.name)

    @property
    def user(self) -> str:
        return self.job.owner.user or user_name(self.job.owner.uid)

    @property
    def queue(self) -> str:
        return one_line(self.job.queue or QUEUE)

    @property
    def nodes(self) -> list[str]:
        return list(self.run.nodes) if self.run else []

    @property
    def node_count(self) -> int:
        return len(self.nodes) or self.job.resources.nodes or 1

    @property
    def cpus(self) -> int:
        return (sum(self.run.nodes.values()) if self.run else 0) or self.job.resources.total_cpus

    @property
    def cpus_by_node(self) -> dict[str, int]:
        held = self.run.nodes if self.run else {}
        return {node: cpus or max(self.cpus // len(held), 1) for node, cpus in held.items()}

    @property
    def memory(self) -> int | None:
        """The memory asked for, over all its nodes."""
        asked = self.job.resources
        if asked.memory:
            return asked.memory * self.node_count
        return asked.memory_per_cpu and asked.memory_per_cpu * self.cpus

    @property
    def started_at(self) -> float | None:
        return self.run.started_at if self.run else None

    @property
    def ended_at(self) -> float | None:
        if self.run:
            return self.run.ended_at
        return self.job.cancelled_at if self.finished else None

    @property
    def elapsed(self) -> float:
        return max((self.ended_at or time.time()) - self.started_at, 0) if self.started_at else 0

    @property
    def waited(self) -> float:
        return max((self.started_at or self.ended_at or time.time()) - self.job.submitted_at, 0)

    @property
    def exit_code(self) -> int:
        """Its exit code: never 0 for a task that failed, unless a signal ended it."""
        code = self.run.exit_code if self.run else None
        return code or int(self.state in ("failed", "lost") and not self.signal)

    @property
    def signal(self) -> int:
        return (self.run and self.run.signal) or 0

    @property
    def shell_status(self) -> int:
        return 128 + self.signal if self.signal else self.exit_code

    @property
    def cause(self) -> str | None:
        return self.run.cause if self.run else None

    @property
    def cpu_seconds(self) -> float:
        return (self.run and self.run.cpu_seconds) or 0

    @property
    def peak_memory(self) -> int:
        return (self.run and self.run.peak_memory) or 0

    @property
    def reason(self) -> str | None:
        """Why it waits, as in `Waiting`."""
        if self.state != "pending":
            return "held" if self.state == "held" else None
        if self.job.waiting:
            return self.job.waiting.reason
        return "dependency" if self.job.awaiting else "behind"

    def path(self, pattern: str | None) -> str:
        expanded = patterns.expand(
            os.fsencode(pattern or os.devnull),
            job=self.job.id,
            index=self.index,
            name=self.job.name,
            user=self.user,
            node=next(iter(self.nodes), "%N"),
        )
        return one_line(os.path.join(self.job.cwd, os.fsdecode(expanded)))

    def indices(self) -> list[range]:
        found, before = [], 0
        for first, last, step in self.job.array.ranges if self.job.array else ():
            span = range(first, last + 1, step)
            for part in self.positions.within(range(before, before + len(span))):
                found.append(span[part.start - before : part.stop - before])
            before += len(span)
        return found

    def each(self) -> Iterator["Row"]:
        """A row for each of its tasks."""
        if not self.grouped:
            yield self
            return
        for position in self.positions:
            yield Row(self.job, self.state, RangeSet([position, position + 1]))


def rows_of(job: SurveyedJob, tasks: Array | None = None) -> list[Row]:
    rows = [
        Row(job, run.state, RangeSet([run.position, run.position + 1]), run) for run in job.runs
    ]
    rows += [Row(job, state, at, grouped=bool(job.array)) for state, at in job.unstarted.items()]
    if tasks is None:
        return rows
    # HTCondor calls the only task of a job its task 0.
    wanted = _positions(job.array or Array(((0, 0, 1),)), tasks)
    chosen = []
    for row in rows:
        spans = row.positions.within(range(row.positions.bounds[-1]))
        parts = [part for span in spans for part in wanted.within(span)]
        if bounds := [edge for part in parts for edge in (part.start, part.stop)]:
            chosen.append(Row(job, row.state, RangeSet(bounds), row.run, sum(map(len, parts)) > 1))
    return chosen


def _positions(array: Array, tasks: Array) -> RangeSet:
    """In the array, of those indices."""
    found, before = RangeSet(), 0
    for first, last, step in array.ranges:
        own = range(first, last + 1, step)
        for low, high, stride in tasks.ranges:
            span = range(bisect_left(own, low), bisect_right(own, high))
            if span and stride == 1:
                found.add(range(before + span.start, before + span.stop))
            elif span:
                for place in (place for place in span if (own[place] - low) % stride == 0):
                    found.add(only(before + place))
        before += len(own)
    return found


def whole_array(job: SurveyedJob) -> Row:
    states: tuple[State, ...] = ("running", "pending", "held", *FINISHED)
    state = next(state for state in states if state in job.counts)
    return Row(job, state, RangeSet([0, sum(job.counts.values())]), grouped=True)


def singly(rows: Iterable[Row]) -> list[Row]:
    tasks = (task for row in rows for task in row.each())
    return sorted(tasks, key=lambda row: (row.job.id, row.index or 0))

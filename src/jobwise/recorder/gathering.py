"""Gathers the tracer's news of one job into a Trace of bounded size."""

from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

from msgspec.structs import replace

from jobwise.model.failure.trace import Executed, ProcessEnd, Snapshot, Trace, Untraced
from jobwise.recorder import messages
from jobwise.recorder.messages import News

# Several rounds tell a program that is stuck from one that happened to be waiting.
SAMPLE_ROUNDS = 3
MAX_FILES = 8
LEAST_GLANCES = 6
T = TypeVar("T")


class _Ends(Generic[T]):
    """The first and the last items of a series."""

    def __init__(self, first: int, last: int) -> None:
        self._room = first
        self._first: list[T] = []
        self._last: deque[T] = deque(maxlen=last)

    def add(self, item: T) -> None:
        (self._first if len(self._first) < self._room else self._last).append(item)

    def items(self) -> list[T]:
        return [*self._first, *self._last]

    def keep(self, wanted: Callable[[T], bool]) -> None:
        items = self.items()
        self._first.clear()
        self._last.clear()
        for item in filter(wanted, items):
            self.add(item)


class _Slot:
    """A snapshot's place, which it keeps when its stacks arrive."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot


class Gathering:
    """Collects the tracer's news. Each kind has its own bound, so none pushes out another."""

    def __init__(self) -> None:
        self.crashes = _Ends[_Slot](12, 4)
        self.signalled = _Ends[_Slot](60, 4)
        self.stopped = _Ends[_Slot](4, 4)
        self.killed = _Ends[ProcessEnd](192, 32)
        self.failed = _Ends[ProcessEnd](128, 32)
        self.worded = _Ends[ProcessEnd](32, 32)  # these hold text, so there are fewer
        self.files: deque[str] = deque(maxlen=MAX_FILES)
        self.executed: list[Executed] = []
        self.finished = _Ends[ProcessEnd](256, 32)
        self.untraced = _Ends[Untraced](12, 4)
        self.rounds: dict[int, list[_Slot]] = {}
        self.pending: dict[int, _Slot] = {}
        self.glances: dict[int, tuple[int, float, float]] = {}  # by rank: count, seconds, in MPI

    def add(self, news: News) -> None:
        if isinstance(news, messages.ProcessEnded):
            end = news.end
            kind = self.killed if end.signal else self.failed if end.exit_code else self.finished
            kind.add(replace(end, written=()))
            if end.written:
                self.worded.add(end)
        elif isinstance(news, messages.Wrote):
            self.files += [path for path in news.paths if path not in self.files]
        elif isinstance(news, messages.Glanced):
            self._add_glances(news)
        elif isinstance(news, messages.Ran):
            self.executed.append(news.program)
        elif isinstance(news, messages.Released):
            self.untraced.add(news.note)
        elif isinstance(news, messages.Resumed):
            self.untraced.keep(lambda note: not note.process or note.process.pid != news.pid)
        elif isinstance(news, messages.Captured):
            self._add_capture(news)
        elif isinstance(news, messages.Completed) and news.id in self.pending:
            self.pending.pop(news.id).snapshot = news.snapshot

    def _add_capture(self, news: messages.Captured) -> None:
        slot = self.pending[news.id] = _Slot(news.snapshot)
        if news.round is None:
            kinds = {"signalled": self.signalled, "sample": self.stopped}
            kinds.get(news.snapshot.reason, self.crashes).add(slot)
        else:
            self.rounds.setdefault(news.round, []).append(slot)
            if len(self.rounds) > SAMPLE_ROUNDS:
                del self.rounds[min(self.rounds)]

    def _add_glances(self, news: messages.Glanced) -> None:
        for rank, seconds, is_inside in news.ranks:
            count, seen, inside = self.glances.get(rank, (0, 0, 0))
            weight = (
                seconds if count else min(seconds, 0.25)
            )  # the first must not stand for MPI_Init
            self.glances[rank] = count + 1, seen + weight, inside + weight * is_inside

    def forget(self, before: float) -> None:
        for slots in (self.crashes, self.signalled, self.stopped):
            slots.keep(lambda slot: slot.snapshot.at > before)
        for ends in (self.killed, self.failed, self.finished, self.worded):
            ends.keep(lambda end: end.at > before)

    def trace(self) -> Trace:
        snapshots = [slot.snapshot for slot in self.crashes.items() + self.signalled.items()]
        ends = self.killed.items() + self.failed.items() + self.finished.items()
        ends = list({(end.process.pid, end.at): end for end in ends + self.worded.items()}.values())
        return Trace(
            snapshots=tuple(sorted(snapshots, key=lambda snapshot: snapshot.at)),
            ends=tuple(sorted(ends, key=lambda end: end.at)),
            samples=tuple(tuple(s.snapshot for s in slots) for slots in self.rounds.values()),
            untraced=tuple(self.untraced.items()),
            stopped=tuple(slot.snapshot for slot in self.stopped.items()),
            files=tuple(self.files),
            executed=tuple(self.executed),
            in_mpi={
                rank: round(inside / seen, 2)
                for rank, (count, seen, inside) in self.glances.items()
                if count >= LEAST_GLANCES
            },
        )

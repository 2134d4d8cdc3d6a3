"""Watches how a step is getting on while it runs, and stops it if it is stuck and may be."""

import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from jobwise.execution.keeper import Keeper
from jobwise.execution.watching import tree
from jobwise.model.failure.evidence import Step
from jobwise.model.job.progress import Vitals
from jobwise.model.units import format_duration

if TYPE_CHECKING:
    from jobwise.execution.watching.stuck import Look, StuckWatch

FIRST_LOOK, LONGEST_REST = 1.0, 10.0
REST_PER_WORK = 1000  # seconds of rest for each CPU second spent here
LONGEST_SILENCE = 120.0  # between reports of progress, each of which costs the server a commit


class Monitoring(NamedTuple):
    """What is wanted of a step's monitor."""

    reads_progress: bool = True
    patience: float | None = None  # of --stop-if-stuck
    report: Callable[[Vitals], None] | None = None
    look: "Look | None" = None  # for a job that has parts elsewhere
    before_stop: Callable[[Sequence[Step]], None] | None = None  # gets those parts


class Monitor:
    """For one step. One that is over within a second costs only a timer."""

    def __init__(self, keeper: Keeper, wanted: Monitoring) -> None:
        self._keeper, self._wanted = keeper, wanted
        self._stuck: StuckWatch | None = None
        self._reported = Vitals(0, 0)
        keeper.call_after(FIRST_LOOK, self._tick)

    def close(self) -> None:
        self._keeper.cancel_call(self._tick)

    def _tick(self) -> None:
        from jobwise.execution.watching.gauge import Gauge
        from jobwise.execution.watching.stuck import StuckWatch

        running, wanted, now = self._keeper.running, self._wanted, time.monotonic()
        if running is None or running.over or running.stop or running.launch.is_shell:
            return
        if wanted.reads_progress and not running.gauge:
            running.gauge = Gauge(running.launch.env)
        if (wanted.report or wanted.patience) and not self._stuck:
            self._stuck = StuckWatch(self._look, wanted.patience)
        began, age = time.thread_time(), now - running.began
        if running.gauge:
            running.gauge.look(running.streams.files(), tree.descendants())
        if self._stuck:
            self._stuck.check(now)
            running.stuck_for = self._stuck.stuck_for
        rest = max(FIRST_LOOK, min(age / 20, LONGEST_REST))
        rest = max(rest, min(REST_PER_WORK * (time.thread_time() - began), age / 4, 60))
        self._keeper.call_after(min(rest, (wanted.patience or 1e9) / 8), self._tick)
        stuck_since = running.stuck_for and round(time.time() - running.stuck_for)
        progress = running.gauge.progress if running.gauge else None
        self._report(Vitals(time.time(), age, progress, stuck_since))
        if self._stuck and self._stuck.is_hopeless:
            if wanted.before_stop:
                wanted.before_stop(self._stuck.steps[1:])
            self._keeper.stop("hang", format_duration(wanted.patience or 0))

    def _look(self, then: Callable[[Sequence[Step]], None]) -> None:
        if self._wanted.look:
            self._wanted.look(then)
        else:
            self._keeper.inspect(lambda step: then([step] if step else []), rounds=1)

    def _report(self, vitals: Vitals) -> None:
        old, new = self._reported, vitals
        is_new_kind = [bool(x) for x in _kinds(old)] != [bool(x) for x in _kinds(new)]
        has_moved = old.progress and new.progress and old.progress.done != new.progress.done
        is_due = new.elapsed - old.elapsed >= min(new.elapsed / 10, LONGEST_SILENCE)
        if self._wanted.report and (is_new_kind or (has_moved and is_due)):
            self._reported = vitals
            self._wanted.report(vitals)


def _kinds(vitals: Vitals) -> tuple[object, ...]:
    progress = vitals.progress
    return vitals.stuck_since, progress, progress and progress.remaining is not None

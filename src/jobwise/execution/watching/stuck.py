"""Notices that a step has stopped getting anywhere.

Reading stacks is dear, so it waits until the step has read, written and started nothing for a
while. The step is stuck only if several looks in a row then find it waiting, just as it was.
"""

import time
from collections.abc import Callable, Hashable, Sequence

from jobwise.execution.watching import tree
from jobwise.execution.watching.signs import may_spin, transfers
from jobwise.model.failure.evidence import Step
from jobwise.system import procfs

LEAST_LOOKS = 3
# Seconds between looks. A look at a busy process costs it about a third of a second.
FIRST_IDLE, FIRST_BUSY, LONGEST = 20.0, 60.0, 600.0
SEEMS_STUCK, INPUT_SEEMS_STUCK = 40.0, 300.0

Look = Callable[[Callable[[Sequence[Step]], None]], None]  # calls back with the steps of all nodes


class StuckWatch:
    def __init__(self, look: Look, patience: float | None) -> None:
        """`patience` is how long it may be stuck before it is to be stopped."""
        self._look, self._patience = look, patience
        self._transfers: int | None = None
        self._ticks: dict[int, int] = {}
        self._quiet_since = self._looked_at = self._since = time.monotonic()
        self._standstill: Hashable = None
        self._is_input = self._is_looking = False
        self._looks = self._false_alarms = 0
        self.steps: Sequence[Step] = ()  # at the latest look

    @property
    def stuck_for(self) -> float | None:
        """For how long it has been seen to be stuck, once that is long enough to tell of."""
        enough = INPUT_SEEMS_STUCK if self._is_input else SEEMS_STUCK
        enough = min(enough, self._patience / 2) if self._patience else enough
        seen = self._looked_at - self._since
        is_stuck = self._looks >= LEAST_LOOKS and seen >= enough
        return time.monotonic() - self._since if is_stuck else None

    @property
    def is_hopeless(self) -> bool:
        seen = self._looked_at - self._since
        return bool(self._patience and self._looks >= LEAST_LOOKS and seen >= self._patience)

    def check(self, now: float) -> None:
        pids = tree.descendants()
        if (moved := transfers(pids)) != self._transfers:
            self._transfers, self._quiet_since, self._looks = moved, now, 0
        before, self._ticks = self._ticks, {pid: _ticks(pid) for pid in pids}
        busy = [pid for pid in pids if self._ticks[pid] > before.get(pid, 0) + 1]
        busy = [pid for pid in busy if not tree.only_passes_on(pid)]
        wait = min((FIRST_BUSY if busy else FIRST_IDLE) * 2**self._false_alarms, LONGEST)
        if self._looks >= LEAST_LOOKS:
            wait = min(max(wait, (now - self._since) / 2), LONGEST)
        wait = min(wait, self._patience / 4) if self._patience else wait
        if self._is_looking or now < max(self._quiet_since, self._looked_at) + wait:
            return
        if not all(map(may_spin, busy)):
            self._quiet_since, self._looks = now, 0
            return
        self._is_looking = True
        self._look(lambda steps: self._judge(steps, now))

    def _judge(self, steps: Sequence[Step], at: float) -> None:
        from jobwise.diagnosis.rules.stopped.standstill import standstill  # few jobs come this far

        self._is_looking, self._looked_at, self.steps = False, at, steps
        found = standstill(steps) if steps and self._quiet_since < at else None
        if found and self._looks and found == self._standstill:
            self._looks += 1
            return
        if found is None or self._looks:
            self._false_alarms = min(self._false_alarms + 1, 10)
        self._standstill, self._since, self._looks = found, at, int(found is not None)
        self._is_input = bool(found and found.is_for_input)


def _ticks(pid: int) -> int:
    return sum(map(int, procfs.stat_fields(pid)[11:13]))

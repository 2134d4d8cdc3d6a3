"""Adds up the runs that failed in a period, and the hours that they took."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from jobwise.diagnosis.triage.devices import suspect_devices
from jobwise.model.failure.causes import Cause
from jobwise.model.failure.evidence import SuspectDevice
from jobwise.model.failure.outcomes import AttemptSummary, Outcome, Period

GROUPINGS = ("cause", "user", "node", "day")
_NO_FAILURE = (None, Cause.OK, Cause.CANCELLED)


@dataclass(slots=True)
class Waste:
    runs: int = 0
    failed: int = 0
    cpu_hours: float = 0  # set aside for all the runs
    wasted_cpu_hours: float = 0  # for those that failed
    wasted_gpu_hours: float = 0


class WasteReport(NamedTuple):
    period: Period
    total: Waste
    by: dict[str, dict[str, Waste]]  # for each grouping; days in order, and else the worst first
    suspects: tuple[SuspectDevice, ...]


def waste_in(outcomes: Sequence[Outcome], period: Period) -> WasteReport:
    """An attempt belongs, whole, to the time at which it ended."""
    total = Waste()
    tables = {name: defaultdict[str, Waste](Waste) for name in GROUPINGS}
    within = [replace(job, attempts=tuple(_ended_in(job, period))) for job in outcomes]
    for job in within:
        for attempt in job.attempts:
            has_failed = attempt.cause not in _NO_FAILURE and attempt.state != "unknown"
            day = time.strftime("%Y-%m-%d", time.localtime(attempt.ended_at))
            rows = [(total, 1.0), (tables["user"][job.user or "-"], 1), (tables["day"][day], 1)]
            rows += ((tables["node"][node], 1 / len(attempt.nodes)) for node in attempt.nodes)
            rows += [(tables["cause"][str(attempt.cause)], 1)] if has_failed else []
            for row, part in rows:
                hours = attempt.seconds / 3600 * part
                row.runs, row.cpu_hours = row.runs + 1, row.cpu_hours + hours * job.cpus
                if has_failed:
                    row.failed += 1
                    row.wasted_cpu_hours += hours * job.cpus
                    row.wasted_gpu_hours += hours * job.gpus

    def worst_first(entry: tuple[str, Waste]) -> tuple[float, int]:
        return -round(entry[1].wasted_cpu_hours, 2), -entry[1].failed

    by = {name: dict(sorted(table.items(), key=worst_first)) for name, table in tables.items()}
    by["day"] = dict(sorted(by["day"].items()))
    return WasteReport(period, total, by, suspect_devices(within))


def _ended_in(job: Outcome, period: Period) -> Iterator[AttemptSummary]:
    for attempt in job.attempts:
        if attempt.ended_at and period.holds(attempt.ended_at):
            # A run that was to go on from its checkpoint has done its part.
            went_on = job.continues and attempt.cause == Cause.TIME_LIMIT
            is_last = attempt is job.attempts[-1] and job.has_failed
            yield (
                replace(attempt, state="completed", cause="ok")
                if went_on and not is_last
                else attempt
            )

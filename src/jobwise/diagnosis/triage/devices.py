"""Finds the nodes and cards on which jobs fail that do well elsewhere."""

import math
from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass, field

from jobwise.diagnosis.triage.sharing import BY_CHANCE
from jobwise.model.failure.evidence import SuspectDevice
from jobwise.model.failure.outcomes import Outcome, may_be_the_nodes, node_and_card

_LEAST_FAILURES = 3
_MOST_NAMED = 5


@dataclass(slots=True)
class _DeviceHistory:
    failures: list[float] = field(default_factory=list)  # when each ended
    successes: list[float] = field(default_factory=list)
    redeemed: int = 0  # failures of tasks that then completed elsewhere

    @property
    def later_successes(self) -> int:
        """A node may have worked for long before it broke."""
        first = min(self.failures, default=0)
        return sum(at >= first for at in self.successes)


def suspect_devices(
    outcomes: Sequence[Outcome], explained: Container[str] = ()
) -> tuple[SuspectDevice, ...]:
    """The worst first. The failures of the `explained` jobs are known to be their own."""
    nodes, cards = (defaultdict[str, _DeviceHistory](_DeviceHistory) for _ in range(2))
    for job in outcomes:
        last = job.attempts[-1] if job.attempts and not job.has_failed else None
        redeems = last if last and last.state == "completed" else None
        for attempt in job.attempts:
            failed = may_be_the_nodes(attempt.state, attempt.cause) and job.id not in explained
            for table, names in ((nodes, attempt.nodes), (cards, attempt.cards)):
                for name in names:
                    if failed:
                        table[name].failures.append(attempt.ended_at or 0)
                        if redeems and name not in (*redeems.nodes, *redeems.cards):
                            table[name].redeemed += 1
                    elif attempt.state in ("completed", "unknown"):
                        table[name].successes.append(attempt.ended_at or 0)
    found = _among(nodes)
    named = {one.device for one in found}
    found += [one for one in _among(cards) if node_and_card(one.device)[0] not in named]
    return tuple(found[:_MOST_NAMED])


def _among(devices: dict[str, _DeviceHistory]) -> list[SuspectDevice]:
    failing = {
        name: one
        for name, one in devices.items()
        if (len(one.failures) >= _LEAST_FAILURES or one.redeemed)
        and 4 * one.later_successes <= len(one.failures)
    }
    others = [one for name, one in devices.items() if name not in failing]
    good, bad = sum(len(one.successes) for one in others), sum(len(one.failures) for one in others)
    rate = (bad + 0.5) / (bad + good + 1)
    found = []
    for name, one in sorted(failing.items(), key=lambda entry: -len(entry[1].failures)):
        count, later = len(one.failures), one.later_successes
        log_chance = count * math.log(rate) + math.log(math.comb(count + later, later))
        is_no_accident = log_chance < math.log(BY_CHANCE / len(devices))
        if good and (is_no_accident or (one.redeemed > 1 and rate < 0.5)):
            here = f"{count:,} of {count + later:,} runs failed there"
            elsewhere = f"{bad:,} of {bad + good:,} elsewhere"
            redeemed = f"; {one.redeemed:,} then completed elsewhere" if one.redeemed else ""
            found.append(SuspectDevice(name, f"Suspect {name}: {here}, and {elsewhere}{redeemed}."))
    return found

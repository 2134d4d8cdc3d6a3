"""Fair share: what each owner has had of late, against its due among those who are waiting.

Shares nest: accounts, then groups, then users. The first two count only where the policy gives
one of them a share.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from jobwise.model.pool.policy import DEFAULT, Policy, Terms
from jobwise.model.pool.queue import Charge
from jobwise.scheduler.placing.ready import Party

INNER_WEIGHT = 0.25  # of a level of shares, against the one around it
SHORTEST_HALF_LIFE = 0.01
Path = tuple[str, ...]


class Standing(NamedTuple):
    owed: float = 0  # percentage points below its share; negative above it
    is_over: bool = False  # at any level
    used: float = 1  # as parts of the whole
    due: float = 1


@dataclass(slots=True)
class _Meter:
    """CPU-seconds, which fade, and the CPUs that are adding to them."""

    seconds: float = 0
    at: float = 0
    rate: float = 0

    def read(self, now: float, half_life: float) -> float:
        decay = math.log(2) / half_life
        faded = -math.expm1(-decay * max(now - self.at, 0))
        return self.seconds * (1 - faded) + self.rate * faded / decay

    def advance(self, now: float, half_life: float) -> None:
        self.seconds, self.at = self.read(now, half_life), max(now, self.at)

    def change_rate(self, change: float, at: float, half_life: float) -> None:
        self.advance(at, half_life)
        self.seconds = max(self.seconds + _Meter(0, at, change).read(self.at, half_life), 0)
        self.rate = max(round(self.rate + change, 6), 0)


class Fairness:
    def __init__(self) -> None:
        self._policy = Policy()
        self._levels = ["users"]
        self._meters: dict[Party, _Meter] = {}
        self._members: dict[Path, list[_Meter]] = {}
        self._lately: dict[int | None, _Meter] = {None: _Meter()}  # by uid, and of the whole pool
        self._short_half_life = SHORTEST_HALF_LIFE
        self.has_set_shares = False

    def set_policy(self, policy: Policy, now: float) -> None:
        for meter in self._meters.values():
            meter.advance(now, self._policy.fair_share.half_life)
        self._policy = policy
        with_shares = [
            level
            for level in ("accounts", "groups", "users")
            if any(terms.share for terms in getattr(policy, level).values())
        ]
        self.has_set_shares = bool(with_shares)
        self._levels = list(dict.fromkeys([*with_shares, "users"]))
        self._members = {}
        for party, meter in self._meters.items():
            self._enrol(party, meter)

    def weigh(self, cpus: float, gpus: float) -> float:
        return cpus + gpus * self._policy.fair_share.gpu

    def change_rate(self, party: Party, change: float, at: float) -> None:
        """Changes the CPUs in use. `at` may be past, for a lease from before a restart."""
        self._meter(party).change_rate(change, at, self._policy.fair_share.half_life)
        for whose in (party.owner.uid, None):
            self._lately.setdefault(whose, _Meter()).change_rate(change, at, self._short_half_life)

    def set_pace(self, longest_run: float) -> None:
        self._short_half_life = max(2 * longest_run, SHORTEST_HALF_LIFE)

    def part_had_lately(self, uid: int, at: float) -> float:
        """Its part of all the pool's use during the last few runs."""
        own, whole = (
            self._lately.get(whose, _Meter()).read(at, self._short_half_life)
            for whose in (uid, None)
        )
        return own / whole if whole else 1

    def restore(self, charge: Charge) -> None:
        meter = self._meter(Party(charge.owner, charge.account))
        half_life = self._policy.fair_share.half_life
        seconds = self.weigh(charge.cpu_seconds, charge.gpu_seconds)
        if charge.end > charge.start:
            evenly = _Meter(0, charge.start, seconds / (charge.end - charge.start))
            seconds = evenly.read(charge.end, half_life)
        meter.advance(charge.end, half_life)
        meter.seconds += _Meter(seconds, charge.end).read(meter.at, half_life)

    def last_served(self, uid: int, now: float) -> float:
        meter = self._lately.get(uid, _Meter())
        return now if meter.rate else min(meter.at, now)

    def standings(self, waiting: Collection[Party], at: float) -> dict[Party, Standing]:
        if len(waiting) < 2:
            return dict.fromkeys(waiting, Standing())
        paths = {party: self._path(party) for party in waiting}
        found: dict[Path, Standing] = {(): Standing()}
        weights: dict[Path, float] = {(): 100}
        for depth, level in enumerate(self._levels, 1):
            families: dict[Path, dict[Path, None]] = {}
            for path in paths.values():
                families.setdefault(path[: depth - 1], {})[path[:depth]] = None
            for parent, family in families.items():
                above, weight = found[parent], weights[parent]
                for path, (used, due) in self._compare(family, level, at).items():
                    found[path] = Standing(
                        above.owed + weight * (due - used),
                        above.is_over or used > due + 1e-9,
                        above.used * used,
                        above.due * due,
                    )
                    weights[path] = weight * INNER_WEIGHT if len(family) > 1 else weight
        return {party: found[path] for party, path in paths.items()}

    def _compare(
        self, family: Collection[Path], level: str, at: float
    ) -> dict[Path, tuple[float, float]]:
        """The part that each has used, and the part that is its due."""
        half_life, table = self._policy.fair_share.half_life, getattr(self._policy, level)
        default = table.get(DEFAULT, Terms())
        used = [
            sum(meter.read(at, half_life) for meter in self._members.get(path, ()))
            for path in family
        ]
        shares = [table.get(path[-1], default).share or 1 for path in family]
        all_used, all_shares = sum(used), sum(shares)
        return {
            path: (own / all_used if all_used else share / all_shares, share / all_shares)
            for path, own, share in zip(family, used, shares, strict=True)
        }

    def _path(self, party: Party) -> Path:
        owner = party.owner
        # Anyone may write any account in a job file, so an unknown one earns no share of its own.
        account = party.account if party.account in self._policy.accounts else DEFAULT
        group = self._policy.group_of(owner)
        names = {"accounts": account, "groups": group, "users": owner.user or str(owner.uid)}
        return tuple(names[level] or DEFAULT for level in self._levels)

    def _meter(self, party: Party) -> _Meter:
        if party not in self._meters:
            self._meters[party] = _Meter()
            self._enrol(party, self._meters[party])
        return self._meters[party]

    def _enrol(self, party: Party, meter: _Meter) -> None:
        path = self._path(party)
        for depth in range(1, len(path) + 1):
            self._members.setdefault(path[:depth], []).append(meter)

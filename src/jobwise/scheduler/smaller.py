"""Finds the largest request, below a job's own, that would do."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from jobwise.model.spec import Resources
from jobwise.model.units import MIB

_A_YEAR = 365 * 86400


class _Dial(NamedTuple):
    """One thing that could be turned down."""

    amount: int
    fields: Callable[[int], dict[str, int]]
    flags: Callable[[int], str]


def smaller_requests(wanted: Resources, works: Callable[[Resources], bool]) -> list[str]:
    """As flags: each single change that works, or else one set of several."""

    def works_with(settings: dict[_Dial, int]) -> bool:
        fields = (item for dial, n in settings.items() for item in dial.fields(n).items())
        return works(replace(wanted, **dict(fields)))

    def highest(dial: _Dial, others: dict[_Dial, int]) -> int:
        amounts = range(1, dial.amount)
        return bisect_left(amounts, True, key=lambda n: not works_with(others | {dial: n}))

    dials = [dial for dial in _dials(wanted) if dial.amount > 1]
    if singles := [dial.flags(highest(dial, {})) for dial in dials if works_with({dial: 1})]:
        return singles
    settings = dict.fromkeys(dials, 1)
    if not works_with(settings):
        return []
    for dial in dials:
        del settings[dial]
        if not works_with(settings):
            settings[dial] = highest(dial, settings)
    return [" ".join(dial.flags(n) for dial, n in settings.items())] if settings else []


def _dials(wanted: Resources) -> Iterator[_Dial]:
    yield _count("cpus", wanted.cpus)
    if wanted.ranks and wanted.nodes:
        each = math.ceil(wanted.ranks / wanted.nodes)
        yield _Dial(
            wanted.nodes,
            lambda n: {"nodes": n, "ranks": n * each},
            lambda n: f"--nodes {n} --ranks {n * each}",
        )
    else:
        yield _count("ranks", wanted.ranks)
        yield _count("nodes", wanted.nodes)
    yield _count("gpus", wanted.gpus)
    yield _Dial((wanted.memory or 0) // MIB, lambda n: {"memory": n * MIB}, _memory_flag)
    yield _Dial(math.ceil(wanted.time_limit or _A_YEAR), lambda n: {"time_limit": n}, _time_flag)


def _count(name: str, amount: float | None) -> _Dial:
    return _Dial(int(amount or 0), lambda n: {name: n}, lambda n: f"--{name} {n}")


def _memory_flag(mib: int) -> str:
    return f"--memory {mib // 1024}G" if mib >= 4096 or not mib % 1024 else f"--memory {mib}M"


def _time_flag(seconds: int) -> str:
    """Rounded down, since the gap shrinks while the advice is read."""
    seconds = max(int(seconds * 0.95), 1)
    unit, name = next(
        one for one in ((3600, "h"), (60, "m"), (1, "s")) if seconds >= 3 * one[0] - 2
    )
    return f"--time {seconds // unit}{name}"

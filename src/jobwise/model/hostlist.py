"""Slurm's lists of hosts, such as n[01-03,07],gpu1."""

import re
from collections.abc import Iterable
from itertools import groupby

from jobwise.model.errors import InvalidRequest
from jobwise.model.ranges import runs_of

MAX_HOSTS = 65_536


def expand(text: str) -> list[str]:
    wrong = InvalidRequest(f"Invalid hostlist: {text[:200]}")
    hosts: list[str] = []
    for item in re.findall(r"(?:\[[^\[\]]*\]|[^,\s])+", text):
        names = [""]
        for at, part in enumerate(re.split(r"\[([^\[\]]*)\]", item)):
            choices = _numbers(part) if at % 2 else [part]
            if not choices or "[" in part or "]" in part:
                raise wrong
            if len(hosts) + len(names) * len(choices) > MAX_HOSTS:
                raise wrong
            names = [name + choice for name in names for choice in choices]
        hosts += names
    return hosts


def _numbers(text: str) -> list[str]:
    """Empty if it is no list of ranges, or too long a one."""
    numbers: list[str] = []
    for part in text.split(","):
        match = re.fullmatch(r"([0-9]{1,18})(?:-([0-9]{1,18}))?", part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not match or not span or len(numbers) + len(span) > MAX_HOSTS:
            return []
        numbers += [str(number).zfill(len(match[1])) for number in span]
    return numbers


def compress(hosts: Iterable[str]) -> str:
    """The list for these hosts, in the order given."""
    split = [re.fullmatch(r"(.*?)([0-9]{0,18})", host, re.DOTALL) for host in hosts]
    pairs = [(match[1], match[2]) for match in split if match]
    items = []
    for (stem, numbered), group in groupby(pairs, lambda pair: (pair[0], bool(pair[1]))):
        numbers = [number for _, number in group]
        if not numbered or len(numbers) == 1:
            items += [stem + number for number in numbers]
        else:
            items.append(f"{stem}[{','.join(_ranges(numbers))}]")
    return ",".join(items)


def _ranges(numbers: list[str]) -> Iterable[str]:
    runs: list[list[str]] = []
    for number in numbers:
        if runs and str(int(runs[-1][-1]) + 1).zfill(len(runs[-1][0])) == number:
            runs[-1].append(number)
        else:
            runs.append([number])
    return (run[0] if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)


def number_list(numbers: Iterable[int]) -> str:
    return ",".join(f"{r[0]}-{r[-1]}" if len(r) > 1 else str(r[0]) for r in runs_of(numbers))

"""Reads a trace in the Standard Workload Format of the Parallel Workloads Archive."""

import re
from collections.abc import Iterable
from functools import cache, partial
from typing import NamedTuple

from jobwise.investigate.logs.files import DAMAGED, text_of
from jobwise.model.errors import InvalidRequest
from jobwise.model.job.validation import MAX_CPUS
from jobwise.model.pool.queue import Credentials
from jobwise.model.pool.workload import Arrival

FIELDS = 18
FIELDS_NEEDED = 9  # up to the requested time
MAX_LINE = 10_000
MAX_JOBS = 5_000_000
MAX_VALUE = 1e15
# A job that was swapped out has a line for each part, after the one that sums it up.
PARTS_OF_A_JOB = (2, 3, 4)
_HEADER = re.compile(r";\s*(MaxProcs|MaxNodes|UnixStartTime)\s*:\s*([0-9]{1,12})\b", re.IGNORECASE)


class SwfTrace(NamedTuple):
    arrivals: list[Arrival]  # in order of time
    cpus: int | None  # of the machine, if the header says
    skipped: int  # jobs that never ran


def read_trace(path: str) -> SwfTrace:
    try:
        with open(path, "rb") as file:
            return _parse(iter(partial(text_of(file).readline, MAX_LINE), ""), path)
    except (OSError, *DAMAGED) as error:
        reason = getattr(error, "strerror", None) or error
        raise InvalidRequest(f"Cannot read {path}: {reason}.") from error


def _parse(lines: Iterable[str], path: str) -> SwfTrace:
    header: dict[str, int] = {}
    arrivals, skipped = [], 0
    for number, line in enumerate(lines, 1):
        if len(line) >= MAX_LINE:
            raise InvalidRequest(f"{path}:{number}: The line is over {MAX_LINE:,} characters long.")
        if found := _HEADER.match(line.lstrip()):
            header[found[1].lower()] = int(found[2])
        words = re.split("[;#\x1a]", line, maxsplit=1)[0].split()
        if not words:
            continue
        field = [0, *_numbers(words, f"{path}:{number}")]  # the format counts them from 1
        if field[11] in PARTS_OF_A_JOB:
            continue
        cpus, limit = (
            int(field[8] if field[8] > 0 else field[5]),
            field[9] if field[9] > 0 else None,
        )
        if field[2] < 0 or field[4] <= 0 or cpus <= 0:
            skipped += 1
            continue
        at, owner = (
            header.get("unixstarttime", 0) + field[2],
            _owner(int(field[12]), int(field[13])),
        )
        queue = str(int(field[15])) if field[15] >= 0 else None
        arrivals.append(Arrival(at, field[4], cpus, limit, owner, queue))
        if len(arrivals) > MAX_JOBS:
            raise InvalidRequest(f"{path} has more than the limit of {MAX_JOBS:,} jobs.")
    if not arrivals:
        raise InvalidRequest(f"{path} has no job that ran.", "Is it in Standard Workload Format?")
    arrivals.sort(key=lambda arrival: arrival.at)
    cpus = header.get("maxprocs") or header.get("maxnodes") or 0
    if cpus > MAX_CPUS:
        raise InvalidRequest(f"{path} is of a machine with more than {MAX_CPUS:,} CPUs.")
    return SwfTrace(arrivals, cpus or None, skipped)


def _numbers(words: list[str], where: str) -> list[float]:
    hint = f"A job in Standard Workload Format is a line of {FIELDS} numbers, with spaces between."
    if len(words) < FIELDS_NEEDED:
        raise InvalidRequest(f"{where}: The line has only {len(words)} of its fields.", hint)
    numbers = []
    for place, word in enumerate(words[:FIELDS], 1):
        try:
            numbers.append(float(word))
        except ValueError:
            numbers.append(MAX_VALUE)
        if not abs(numbers[-1]) < MAX_VALUE:
            raise InvalidRequest(f"{where}: Field {place} cannot be {word[:40]!r}.", hint)
    return numbers + [-1] * (FIELDS - len(numbers))


@cache
def _owner(user: int, group: int) -> Credentials:
    return Credentials(max(user, 0), str(max(user, 0)), str(group) if group >= 0 else "")

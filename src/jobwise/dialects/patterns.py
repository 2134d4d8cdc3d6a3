"""Patterns in the names of a job's files, in the one spelling that a `JobSpec` uses.

    %j  the job      %a  the index, 0 outside arrays     %J  a number unique to the task
    %x  its name     %u  the user                        %N  the first node      %%  a percent sign

A width pads a number with zeros, as in `%4a`.
"""

import os
import re
from collections.abc import Callable, Mapping
from itertools import groupby

from jobwise.model.job.arrays import MAX_TASKS

_PATTERN = re.compile(r"%([0-9]{0,2})([jaJxuN%])")


def literal(text: str) -> str:
    return text.replace("%", "%%")


def translate(text: str, spellings: Mapping[str, str]) -> str:
    """Rewrite a dialect's patterns as ours; whatever else `text` holds stays as it is."""
    table = {"%": "%%", **spellings}
    choices = "|".join(map(re.escape, sorted(table, key=len, reverse=True)))
    return re.sub(choices, lambda match: table[match[0]], text)


def rewrite(pattern: str, text: Callable[[str], str], field: Callable[[str, int], str]) -> str:
    """Map each run of plain text with `text`, and each pattern with `field(letter, width)`."""
    pieces, done = [], 0
    for match in _PATTERN.finditer(pattern):
        pieces.append(text(pattern[done : match.start()]))
        pieces.append(text("%") if match[2] == "%" else field(match[2], int(match[1] or 0)))
        done = match.end()
    return "".join([*pieces, text(pattern[done:])])


def differs_by_task(pattern: bytes) -> bool:
    return any(match[2] in "aJ" for match in _PATTERN.finditer(os.fsdecode(pattern)))


def task_number(job: int, index: int | None) -> int:
    """Slurm gives each array task a job id of its own, and scripts name scratch files after it."""
    return job if index is None else job * MAX_TASKS + index


def task_of(number: int) -> tuple[int, int | None]:
    """The job and index for which `task_number` gave this."""
    return (number, None) if number < MAX_TASKS else divmod(number, MAX_TASKS)


def repeats(numbers: list[int]) -> str:
    """Slurm's spelling of a number for each node: 4(x2),1."""
    runs = ((number, len(list(same))) for number, same in groupby(numbers))
    return ",".join(f"{number}(x{times})" if times > 1 else str(number) for number, times in runs)


def expand(
    pattern: bytes, *, job: int, index: int | None, name: str, user: str, node: str
) -> bytes:
    if b"%" not in pattern:
        return pattern
    numbers = {"j": job, "a": index or 0, "J": task_number(job, index)}
    words = {"x": name, "u": user, "N": node}

    def field(letter: str, width: int) -> str:
        return words[letter] if letter in words else str(numbers[letter]).zfill(width)

    return os.fsencode(rewrite(os.fsdecode(pattern), str, field))

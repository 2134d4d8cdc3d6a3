"""What the readers of all engines give, and share."""

import contextlib
import os
import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from jobwise.investigate.logs.files import DAMAGED, text_of
from jobwise.investigate.logs.jobs import LoggedJob, SaidOfJob
from jobwise.investigate.logs.tree import shown
from jobwise.model.failure.outcomes import AttemptSummary
from jobwise.model.units import MIB

_LARGEST = 256 * MIB  # of an engine's log
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


class WorkflowRun(NamedTuple):
    engine: str
    tasks: list[LoggedJob]
    rerun: Callable[[Sequence[str]], str | None] = lambda _: None  # given the ids of some tasks
    notes: tuple[str, ...] = ()


def read_text(path: str, most: int = _LARGEST) -> str:
    """Empty if the file cannot be read."""
    with contextlib.suppress(OSError, *DAMAGED):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return _COLOUR.sub("", text_of(file).read(most))
    return ""


def existing(paths: Iterable[str]) -> tuple[str, ...]:
    found = (os.path.normpath(path) for path in paths if os.path.isfile(path))
    return tuple(path for path in dict.fromkeys(found) if os.path.getsize(path))


def status_in(path: str) -> int | None:
    text = read_text(path, 20).strip()
    return int(text) if re.fullmatch(r"-?\d{1,9}", text) else None


def excerpt(path: str, text: str, start: int, end: int) -> SaidOfJob:
    return SaidOfJob(shown(path), text[start:end], text.count("\n", 0, start) + 1)


def after(earlier: LoggedJob | None, task: LoggedJob) -> LoggedJob:
    """A task that was tried again, with the attempts that went before."""
    if earlier is None:
        return task
    before = earlier.attempts or (AttemptSummary(""),)
    failed = AttemptSummary(earlier.state or "failed", exit_code=earlier.status)
    return task._replace(attempts=(*before[:-1], failed, AttemptSummary("")))


def from_folder(folder: str, command: str) -> str:
    """A command that is to be run in that folder."""
    return (
        command
        if os.path.realpath(folder) == os.path.realpath(".")
        else f"(cd {shlex.quote(folder)} && {command})"
    )

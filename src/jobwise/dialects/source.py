"""Loads a job file, and collects what there is to say about it.

Text is decoded as file names are, so `os.fsencode` gives back the very bytes that the file held.
"""

import codecs
import difflib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from jobwise.model.errors import InvalidRequest
from jobwise.model.job.jobfile import JobFileError, Problem, Severity
from jobwise.model.text import as_text, one_line
from jobwise.model.units import MIB, format_size

MAX_FILE_SIZE = 4 * MIB
_USUAL_SIZE = 1 << 16
MAX_PROBLEMS = 200
MAX_MESSAGE_LENGTH = 600


def load(path: str, limit: int = MAX_FILE_SIZE) -> bytes:
    try:
        with open(path, "rb") as file:
            data = file.read(_USUAL_SIZE)  # room for the limit costs more than to read a file
            if len(data) == _USUAL_SIZE:
                data += file.read(max(limit + 1 - len(data), 0))
    except OSError as error:
        raise InvalidRequest(f"Cannot read {shown(path)}: {error.strerror}.") from error
    if len(data) > limit:
        raise InvalidRequest(f"{shown(path)} is larger than the limit of {format_size(limit)}.")
    return data


def decode(data: bytes) -> str:
    if b"\0" in data:
        raise JobFileError(
            "This is not plain text. Save a job file as UTF-8; put `--` before a program.",
            data.count(b"\n", 0, data.index(b"\0")) + 1,
        )
    data = data.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
    return os.fsdecode(data if b"\n" in data else data.replace(b"\r", b"\n"))


def clean(text: str) -> str:
    """`text` as valid Unicode, which names and expressions must be to be stored."""
    return as_text(os.fsencode(text))


def shown(text: str) -> str:
    return one_line(clean(text))


def nearest(word: str, known: Iterable[str], cutoff: float = 0.8) -> str | None:
    return next(iter(difflib.get_close_matches(word[:100], list(known), 1, cutoff)), None)


def suggestion(word: str, known: Iterable[str]) -> str:
    match = nearest(word, known, 0.7)
    return f" Did you mean {match}?" if match else ""


class Problems:
    """The problems in a job file, each tied to the line that was being read."""

    def __init__(self) -> None:
        self.line: int | None = None
        self._problems: dict[Problem, None] = {}

    def add(self, severity: Severity, message: str, lifted_by: str | None = None) -> None:
        if len(self._problems) >= MAX_PROBLEMS and severity != "error" and not lifted_by:
            return
        if len(self._problems) >= 2 * MAX_PROBLEMS:
            raise JobFileError(f"The file has more than {MAX_PROBLEMS} errors.", self.line)
        if len(message) > MAX_MESSAGE_LENGTH:
            half = MAX_MESSAGE_LENGTH // 2
            message = f"{message[:half]} ... {message[-half:]}"
        self._problems[Problem(severity, shown(message), self.line, lifted_by)] = None

    def lift(self, option: str) -> None:
        """Forgets the problems of a value that a later one replaces."""
        self._problems = {one: None for one in self._problems if one.lifted_by != option}

    @contextmanager
    def at(self, line: int | None) -> Iterator[None]:
        """Turn a refusal into an error on `line`, and go on to find the others."""
        self.line = line
        try:
            yield
        except JobFileError:
            raise
        except InvalidRequest as error:
            self.add("error", str(error))

    def problems(self) -> tuple[Problem, ...]:
        return tuple(sorted(self._problems, key=lambda problem: problem.line or 0))

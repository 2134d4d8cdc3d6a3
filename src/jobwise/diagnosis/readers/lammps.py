"""The progress of LAMMPS, whose table of steps never says where it will end. Its input does."""

import re
from collections.abc import Iterator, Sequence

from jobwise.diagnosis.readers.counters import Count

PROGRAM = re.compile(r"lmp(?:_\w+)?|lammps\w*")
_HEADING = re.compile(r"(?m)^ *Step +\w.*\n|^Loop time of ")
_ROW = re.compile(r"(?m)^ *(\d+)(?: +[-+\d.e]+)+ *$")
_VARIABLE = re.compile(r"\$\{(\w+)\}|\$(\w)")
_UNFORESEEABLE = ("jump", "if", "rerun", "temper", "neb")


def run_lengths(script: str, argv: Sequence[str]) -> list[int]:
    """The steps of each table that it will print, with 0 for a minimisation. Empty if not plain."""
    given = zip(argv, argv[1:], argv[2:], strict=False)
    values = {name: value for flag, name, value in given if flag in ("-var", "-v")}
    lengths = []
    for line in re.sub(r"&[ \t]*\n", " ", script).split("\n"):
        line = _VARIABLE.sub(lambda x: values.get(x[1] or x[2], "?"), line.partition("#")[0])
        match line.split():
            case ["variable", name, "index", value]:
                values.setdefault(name, value)
            case ["variable", name, "equal" | "string", *words]:
                values[name] = "".join(words)
            case ["minimize", *_]:
                lengths.append(0)
            case ["run", steps] if steps.isdecimal():
                lengths.append(int(steps))
            case [command, *_] if command in ("run", *_UNFORESEEABLE):
                return []
    return lengths


class Tables:
    """Follows the tables in all of one file, from its start."""

    def __init__(self, lengths: Sequence[int]) -> None:
        self._lengths = lengths
        self._number = -1
        self._first: int | None = None
        self._is_open = False

    def read(self, text: str) -> Iterator[Count]:
        start = 0
        for heading in _HEADING.finditer(text):
            self._is_open, start = "Step" in heading[0], heading.end()
            if self._is_open:
                self._number, self._first = self._number + 1, None
        if not (self._is_open and self._number < len(self._lengths)):
            return
        if self._first is None and (first := _ROW.search(text, start)):
            self._first = int(first[1])
        rows = _ROW.findall(text, max(start, len(text) - 2000))
        if rows and self._first is not None and self._lengths[self._number]:
            done = sum(self._lengths[: self._number]) + int(rows[-1]) - self._first
            yield Count("step", done, sum(self._lengths))

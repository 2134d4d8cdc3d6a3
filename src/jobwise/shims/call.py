"""One call of a stand-in: its words, its flags and its pool."""

import contextlib
import os
import re
import sys
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from jobwise.dialects.options import (
    NOTHING_TO_CHANGE,
    SUBMIT_ONLY,
    Flag,
    Option,
    Table,
    honoured,
    noted,
)
from jobwise.model.errors import InvalidRequest
from jobwise.model.text import one_line
from jobwise.system.names import user_name

if TYPE_CHECKING:
    from jobwise.client.pool import Pool

_ANSWERED_HERE = ("--help", "--usage", "-help", "--version")


class Exit(Exception):
    """Ends the command with these lines on stderr, as its scheduler words them."""

    def __init__(self, status: int, *lines: str) -> None:
        self.status, self.lines = status, lines


def say(*lines: str) -> None:
    from jobwise.model.secrets.hiding import hidden

    text = "".join(f"{one_line(line)}\n" for line in hidden(lines, os.environ, sys.argv))
    with contextlib.suppress(OSError):
        os.write(2, text.encode(errors="backslashreplace"))


class Flags:
    """A command's flags. Each answers to any of its spellings."""

    def __init__(self, flags: list[Flag], operands: list[str]) -> None:
        self.flags, self.operands = flags, operands

    def __contains__(self, name: str) -> bool:
        return bool(self.all(name))

    def all(self, name: str) -> list[str]:
        return [flag.value for flag in self.flags if name in flag.option.names]

    def last(self, name: str, default: str = "") -> str:
        return [default, *self.all(name)][-1]

    def items(self, name: str) -> list[str]:
        """The items of a flag whose values are lists with commas."""
        items = [item.strip() for text in self.all(name) for item in text.split(",")]
        if items and not any(items):  # as from an unset variable; it must not come to mean "all"
            raise InvalidRequest(f"{name} needs a value.")
        return list(filter(None, items))

    def without(self, *names: str) -> list[Flag]:
        return [flag for flag in self.flags if set(names).isdisjoint(flag.option.names)]


def table(
    style: Literal["getopt", "words"], spellings: str, moot: str = "", base: Table | None = None
) -> Table:
    """A table of flags. The stand-in acts on `spellings`; `moot` ones change nothing here."""
    return Table(
        style,
        base.options.values() if base else (),
        honoured(spellings, lambda draft, value: None),
        noted(moot, NOTHING_TO_CHANGE),
        attached=base.attached if base else style == "getopt",
    )


class Call:
    def __init__(self, name: str, words: Sequence[str]) -> None:
        self.name, self.words = name, list(words)

    @cached_property
    def pool(self) -> "Pool":
        from jobwise.client.pool import Pool  # `srun` inside a job needs none
        from jobwise.model.pool.settings import Home

        return Pool(Home.locate())

    @cached_property
    def user(self) -> str:
        return user_name(os.geteuid())

    def parse(self, options: Table, *, mixed: bool = True, version: str = "jobwise") -> Flags:
        """Parses the words, and answers --help, and -V or --version with `version`."""
        asked = self.words[0] if len(self.words) == 1 else ""
        if asked in _ANSWERED_HERE or (asked in ("-V", "-h") and asked not in options.options):
            print(version if asked in ("-V", "--version") else self._help(options))
            raise Exit(0)
        return Flags(*options.parse(self.words, mixed=mixed))

    def _help(self, options: Table) -> str:
        import textwrap

        def effect_of(option: Option) -> str:
            return "honoured" if option.reason == SUBMIT_ONLY else option.effect

        lines = [f"{self.name}: jobwise's stand-in. Flags mean what they do in the original."]
        for effect, title in (("honoured", "Honoured"), ("noted", "Accepted, with no effect")):
            names = [
                name for name, option in options.options.items() if effect_of(option) == effect
            ]
            if names:
                names.sort(key=lambda name: re.sub("^-+", "", name).lower())
                lines += ["", f"{title}:"]
                lines += textwrap.wrap(
                    " ".join(names),
                    96,
                    initial_indent="  ",
                    subsequent_indent="  ",
                    break_on_hyphens=False,
                )
        return "\n".join(lines)

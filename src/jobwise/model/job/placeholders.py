"""Puts a task's values into its command, so that each arrives unchanged and as data."""

import os
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Literal

from jobwise.model.base import Value
from jobwise.model.job.grids import NAME

# Only our own names are replaced, so awk's braces and the shell's ${index} are left alone.
PLACEHOLDER = re.compile(rb"(?<!\$)\{%s\}" % NAME.encode())
INDEX, ITEM = b"{index}", b"{item}"
# One word or number in any language, and unchanged inside any language's quotes.
PLAIN = re.compile(rb"[\w%+=:,./\x80-\xff-]+")
# In a Bourne shell's code, outside or inside its quotes; or in a string of Python's.
Quoting = Literal["bare", "single", "double", "comment", "python"]
_SHELL_FORMS = {"bare": b"'%s'", "single": b"%s", "double": b"\"'%s'\""}


class InCode(Value, frozen=True):
    """A placeholder in an argument that is code, where a value needs quoting to stay data."""

    word: int
    start: int
    quoting: Quoting
    always: bool = False  # even a plain value would join what is beside it, as in `$dir{item}`

    def quoted(self, value: bytes) -> bytes:
        if not self.always and PLAIN.fullmatch(value):
            return value
        if self.quoting == "comment":
            return value.replace(b"\n", b" ")
        if self.quoting == "python":
            escaped = os.fsdecode(value).encode("unicode_escape")
            return escaped.replace(b"'", b"\\'").replace(b'"', b'\\"')
        return _SHELL_FORMS[self.quoting] % value.replace(b"'", b"'\\''")


def filled(
    argv: Sequence[bytes], values: Mapping[bytes, bytes], in_code: Sequence[InCode]
) -> tuple[bytes, ...]:
    """The command with `values`, which are by placeholder, filled in."""
    words = list(argv)
    for number, marks, rest in _marks_in(tuple(argv), tuple(in_code)):
        pieces: list[bytes] = []
        for before, mark, place in marks:
            plain = values.get(mark, mark)
            pieces += before, place.quoted(plain) if place else plain
        words[number] = b"".join(pieces) + rest
    return tuple(words)


@lru_cache(maxsize=4)  # every task of an array asks
def _marks_in(
    argv: tuple[bytes, ...], in_code: tuple[InCode, ...]
) -> list[tuple[int, list[tuple[bytes, bytes, InCode | None]], bytes]]:
    """Of each word that has any: its number, its placeholders after their texts, and its end."""
    places, parts = {(each.word, each.start): each for each in in_code}, []
    for number, word in enumerate(argv):
        marks, done = [], 0
        for found in PLACEHOLDER.finditer(word):
            marks.append(
                (word[done : found.start()], found[0], places.get((number, found.start())))
            )
            done = found.end()
        parts += [(number, marks, word[done:])] if marks else []
    return parts

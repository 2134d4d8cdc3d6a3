"""Puts a task's values into its command, so that each arrives unchanged and as data."""

import os
import re
from collections.abc import Mapping, Sequence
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
    places = {(each.word, each.start): each for each in in_code}

    def fill(number: int, word: bytes) -> bytes:
        def value(found: re.Match[bytes]) -> bytes:
            plain, place = values.get(found[0], found[0]), places.get((number, found.start()))
            return place.quoted(plain) if place else plain

        return PLACEHOLDER.sub(value, word)

    return tuple(fill(n, word) if b"{" in word else word for n, word in enumerate(argv))

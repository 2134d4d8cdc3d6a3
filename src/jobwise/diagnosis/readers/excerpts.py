"""Keeps a bounded part of a text of any size, having searched all of it.

That is its start, its end, and what surrounds each new kind of line in between that holds a
signature's text or is labelled as an error.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from jobwise.diagnosis.readers.scanner import Scanner
from jobwise.diagnosis.readers.vocabulary import ALARM_PATTERNS
from jobwise.diagnosis.signatures.library import Library
from jobwise.model.failure.clues import Role

_BEFORE, _AFTER = 600, 2400  # bytes around a line
_LONGEST = 400  # bytes of a line that tell its kind
_BUSY = 200  # matches in a block, beyond which it is quicker to fold its lines first
_MOST_KINDS = 100_000
_DIGITS = b"0123456789"


class Excerpt(NamedTuple):
    line: int  # the number of its first
    data: bytes


class Sieve:
    """Finds the lines that are worth keeping, in the blocks of one text."""

    def __init__(self, library: Library, room: int) -> None:
        self._scanner = Scanner(telling_texts(library), ALARM_PATTERNS, once=False)
        self._kinds: set[bytes] = set()
        self._first: list[Excerpt] = []
        self._last: deque[Excerpt] = deque()
        self._first_room = self._last_room = room // 2

    @property
    def excerpts(self) -> list[Excerpt]:
        """The excerpts that were kept: the first and the last, if there were too many."""
        return [*self._first, *self._last]

    def finds_something(self, block: bytes) -> bool:
        return bool(self._scanner.ends(block, 1))

    def sift(self, line: int, block: bytes) -> None:
        done = counted = 0
        for at in self._places(block):
            start = max(at - _BEFORE, done)
            if start > done:
                start = _start_from(block, start, at)
            end = block.find(b"\n", at + _AFTER, at + 2 * _AFTER) + 1 or at + _AFTER
            if at + _BEFORE > done and start < len(block):
                line += block.count(b"\n", counted, start)
                self._keep(Excerpt(line, block[start:end]))
                done, counted = end, start

    def _places(self, block: bytes) -> Iterator[int]:
        ends = self._scanner.ends(block, _BUSY)
        if len(ends) == _BUSY:
            kinds = set(block.translate(None, _DIGITS).split(b"\n")) - self._kinds
            if not self._scanner.ends(b"\n".join(kinds), 1):
                return
            ends = self._scanner.ends(block, len(block))
        if len(self._kinds) > _MOST_KINDS:
            self._kinds.clear()
        for end in sorted(ends):
            first = max(end - _LONGEST, 0)
            start = max(block.rfind(b"\n", first, end - 1) + 1, first)
            kind = block[start : end + _LONGEST].partition(b"\n")[0].translate(None, _DIGITS)
            if kind not in self._kinds:
                self._kinds.add(kind)
                yield end

    def _keep(self, excerpt: Excerpt) -> None:
        if self._first_room > 0:
            self._first.append(excerpt)
            self._first_room -= len(excerpt.data)
            return
        self._last.append(excerpt)
        self._last_room -= len(excerpt.data)
        while self._last_room < 0 and len(self._last) > 1:
            self._last_room += len(self._last.popleft().data)


def telling_texts(library: Library) -> list[str]:
    """The texts of the signatures that bear on how a job ended."""
    texts = (x.text for x in library.signatures if x.role not in (Role.NOISE, Role.DETAIL))
    return sorted(set(filter(_is_distinctive, texts)))


def _is_distinctive(text: str) -> bool:
    """The word "error" is left to the alarm patterns, which pass over it in a table of numbers."""
    return len(text.strip()) > 4 and text.lower() != "error"


def excerpts(
    blocks: Iterable[bytes], library: Library, head: int, room: int, tail: int
) -> list[Excerpt]:
    """The parts to keep of a text whose blocks end with lines. Sizes are in bytes."""
    sieve, line = Sieve(library, room), 1
    start: list[Excerpt] = []
    held = b""
    for block in blocks:
        if head and not start:
            cut = block.find(b"\n", head, 2 * head) + 1 or head
            start, block = [Excerpt(1, block[:cut])], block[cut:]
            line += start[0].data.count(b"\n")
        if len(block) < tail:
            held += block
            continue
        sieve.sift(line, held)
        line, held = line + lines_in(held), block
    cut = max(len(held) - tail, 0)
    cut = cut and _start_from(held, cut, cut + tail // 2)
    sieve.sift(line, held[:cut])
    return [*start, *sieve.excerpts, Excerpt(line + lines_in(held[:cut]), held[cut:])]


def _start_from(block: bytes, first: int, last: int) -> int:
    """Of a line or else of a word, since the end of a secret could not be hidden."""
    return block.find(b"\n", first, last) + 1 or block.find(b" ", first, last) + 1 or last


def lines_in(block: bytes) -> int:
    return len(block) - len(block.replace(b"\n", b""))  # several times as fast as `count`

"""Text with what mail, terminals and launchers did to it undone.

Colours, quote marks, times and rank labels come off each line, and the lines are joined by single
spaces. So a phrase is found however it was wrapped or run together, and still leads back to its
line and rank. Readers search for a literal, and try a pattern only on a bounded stretch around it:
reading takes linear time whatever the text.
"""

import heapq
import html
import io
import re
import unicodedata
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Set
from functools import cached_property, lru_cache
from itertools import islice, pairwise, takewhile

from jobwise.diagnosis.readers import vocabulary

REACH = 300  # characters of a long line that count as near
FAR = 40  # lines from the end; counting further tells nothing more
LONG = 200  # lines of work; likewise
_MOST_NOISE = 3000
_NO_RANK = -1

_COLOUR = re.compile(
    r"\x1b(?:\[[0-9;?]{0,30}[A-Za-z]|\(B)|(?:\^\[|#033)\[[0-9;]{0,30}m|[\ufeff\0\b]"
)
_ARCHIVE_TAG = re.compile(r"</?(?:span|br|p|pre|i|em|tt)(?: [^<>\n]{0,80})?/?>", re.IGNORECASE)
_LINK = re.compile(r'<a href="\w+:[^"\n]{0,600}"[^<>\n]{0,80}>([^<\n]{0,200})</a>')
_BAR = re.compile(r"\[[=#> ]{0,200}\d{1,3}%[=#> ]{0,200}\]")
_PIECE = re.compile(r"[^\r\n]{1,20000}|\n")
_WINDOWS_RETURN = re.compile(r"\r(?=[:'\u2019])")  # the end of a name from a Windows file
_INLINE_QUOTE = re.compile(r" (?:>{1,9} ){1,9}")
_DATE = r"(?:\d{4}[-/]\d\d[-/]\d\d[T ]|\d\d/\d\d(?:/\d{2,4})? |(?:\w{3} )?[A-Z][a-z]{2} [ \d]?\d )"
_TIME = rf"{_DATE}?\d\d:\d\d:\d\d(?:[.,]\d{{1,9}})?(?:Z|[+-]\d\d:?\d\d)?"
_PREFIX = re.compile(
    r" {0,8}(?:>{1,9}|\|(?= |$)) ?"
    rf"|(?:\[{_TIME}\]:?|{_TIME}:?(?= |$)|\[ {{0,8}}\d{{1,9}}\.\d{{6}}\]) ?"
    r"|\[\d{1,9},(?P<tagged>\d{1,7})\] ?<std(?:out|err)>: ?"
    r"|\[[\w.@-]{1,80},(?P<named>\d{1,7})\] ?<std(?:out|err)>: ?"
    r"|\[(?:rank|default)(?P<torch>\d{1,7})\]: ?"
    r"|\[(?P<hydra>\d{1,7})\] (?!func:|[\w:]{1,99}\((?!\):))"  # but not a frame
    r"| {0,6}(?P<slurm>\d{1,7}):(?: |$)"
)
_WANTS_A_NUMBER = re.compile(r"(?:line|[Tt]asks?|[Rr]ank|error|errno|signal|process|sh:)$")
_FENCE = "-" * 74  # around each of Open MPI's banners
_ABOUT_MPI = re.compile(r"MPI|mpirun|mpiexec|ORTE|RTE|prte|process|[Ll]ocal host|Host:")
_MILD = re.compile(r"(?i)\bwarn(?:ing)?\b|\boptional\b|^\W*(?:note|info|debug)\b")
_WARNING = re.compile(r"(?i:warning)\b|(?:^|[ \[])W(?:\d{3,4} | \w+/)|\bWARN\b(?<!NCCL WARN)")
_GOES_ON = re.compile(
    r"(?i)\b(?:continuing|retrying|(?<!exception )ignored|ignoring(?! input)|skipping|harmless"
    r"|fall(?:ing)? ?back|non-?fatal"
    r"|using (?:the )?(?:defaults?|built-in|cpu)|(?:carrying|going) on|will (?:retry|try again)"
    r"|creating it|from scratch)\b"
)


@lru_cache(maxsize=2048)
def _wrapped(literal: str) -> re.Pattern[str]:
    """A line may have been broken at any place, also inside a word."""
    pattern = " ?".join(map(re.escape, literal.replace(" ", "")))
    return re.compile(
        (" " if literal.startswith(" ") else "") + pattern + (" " if literal.endswith(" ") else "")
    )


class Page:
    """A text for the readers. `parts` are stretches of it, each with its first line's number.

    `healthy` has the shapes of the lines of a run that worked.
    """

    def __init__(self, parts: Iterable[tuple[int, str]], healthy: Set[str] = frozenset()) -> None:
        self.healthy = healthy
        self._starts, self._numbers, self._ranks = array("l"), array("l"), array("l")
        self._indents = bytearray()
        self._printed: list[str] = []
        joined, size, previous = io.StringIO(), 0, ""
        squeezed, repeats = io.StringIO(), 0
        for number, line in _lines(parts):
            rank, printed = _NO_RANK, line
            for _ in range(12):
                prefix = _PREFIX.match(line)
                if not prefix or (prefix["slurm"] and _WANTS_A_NUMBER.search(previous[-8:])):
                    break
                if prefix.lastindex:
                    rank = int(prefix[prefix.lastindex])
                line = line[prefix.end() :]
            if words := " ".join(line.split()):
                self._starts.append(size)
                self._numbers.append(number)
                self._ranks.append(rank)
                self._printed.append(printed[: 2 * REACH])
                self._indents.append(min(len(line) - len(line.lstrip()), 255))
                size += joined.write(words + " ")
                repeats = repeats + 1 if words == previous else 0
                if repeats < 2:  # a third copy of a line brings no new phrase
                    squeezed.write(words.replace(" ", ""))
                previous = words
        self._starts.append(size)
        self.text = joined.getvalue()
        self.squeezed = squeezed.getvalue()

    @classmethod
    def of(cls, text: str) -> "Page":
        return cls([(1, text)])

    def __len__(self) -> int:
        return len(self._numbers)

    def find(self, literal: str) -> Iterator[re.Match[str]]:
        if literal.replace(" ", "") in self.squeezed:
            yield from _wrapped(literal).finditer(self.text)

    def find_either_case(self, literal: str) -> Iterator[re.Match[str]]:
        """Finds a text whether or not it starts with a capital, as tools' versions differ."""
        if literal[1:].replace(" ", "") in self.squeezed:
            spellings = {literal, literal[0].swapcase() + literal[1:]}
            yield from heapq.merge(*map(self.find, spellings), key=re.Match.start)

    def index(self, position: int) -> int:
        """The index of the line that holds a position. Lines that say nothing do not count."""
        return min(bisect_right(self._starts, position), len(self)) - 1

    def start(self, index: int) -> int:
        return self._starts[min(index, len(self))]

    def line(self, index: int) -> str:
        if not 0 <= index < len(self):
            return ""
        start = self._starts[index]
        return self.text[start : min(self._starts[index + 1] - 1, start + 2 * REACH)]

    def as_printed(self, index: int) -> str:
        """The line as it was printed, with its prefixes and its own spacing."""
        return self._printed[index]

    def around(self, start: int, end: int) -> tuple[int, int]:
        """A span, widened to whole lines as far as they are near."""
        first, last = self.index(start), self.index(max(start, end - 1))
        return max(self.start(first), start - REACH), min(self.start(last + 1) - 1, end + REACH)

    def quote(self, start: int, end: int) -> str:
        start, end = self.around(start, end)
        return self.text[start:end]

    def number(self, position: int) -> int:
        return self._numbers[self.index(position)]

    def label(self, position: int) -> int | None:
        """The rank that a launcher put before the line."""
        rank = self._ranks[self.index(position)]
        return None if rank == _NO_RANK else rank

    def line_number(self, index: int) -> int:
        return self._numbers[index]

    def indent(self, index: int) -> int:
        return self._indents[index] if 0 <= index < len(self) else 0

    def is_indented(self, index: int) -> bool:
        return self.indent(index) > 0

    def follows_a_gap(self, index: int) -> bool:
        return self._numbers[index] - self._numbers[index - 1] > 1

    def is_source(self, index: int) -> bool:
        """Whether the line is source code, as a traceback prints under a frame."""
        above = self.line(index - 1)
        if above.startswith("Error in "):
            return vocabulary.is_frame(above) and not self.follows_a_gap(index)
        return self.is_indented(index) and above.startswith('File "')

    def shapes(self) -> set[str]:
        return {vocabulary.shape(self.line(index)) for index in range(len(self))}

    def is_routine(self, index: int) -> bool:
        """Whether a healthy run printed the line too."""
        return bool(self.healthy) and vocabulary.shape(self.line(index)) in self.healthy

    @cached_property
    def _fenced(self) -> set[int]:
        """The lines of Open MPI's banners, which many runs print whatever becomes of them."""
        fences = [self.index(hit.start()) for hit in re.finditer(_FENCE, self.text)]
        fences = [index for index in fences if self.line(index) == _FENCE]
        lines: set[int] = set()
        for top, bottom in pairwise(fences):
            banner = self.text[self.start(top) : self.start(min(bottom, top + 60))]
            if top not in lines and bottom - top < 60 and _ABOUT_MPI.search(banner):
                lines.update(range(top, bottom + 1))
        return lines

    def is_fenced(self, index: int) -> bool:
        return index in self._fenced

    def _said_backwards(self) -> Iterator[int]:
        """The lines that are no closing words, from the last."""
        for index in range(len(self) - 1, max(len(self) - _MOST_NOISE, 0) - 1, -1):
            is_closing = vocabulary.is_closing(self.line(index)) or self.is_source(index)
            if not is_closing and not self.is_fenced(index):
                yield index

    @cached_property
    def last_words(self) -> list[int]:
        """The last lines that say something, in order."""
        return list(islice(self._said_backwards(), FAR))[::-1]

    def lines_after(self, position: int) -> int:
        return len(self.last_words) - bisect_right(self.last_words, self.index(position))

    @cached_property
    def _last_work(self) -> list[int]:
        """The last lines that are no part of any trouble.

        What ranks all say counts once, and so does a progress bar.
        """
        found: dict[str, int] = {}
        for index in self._said_backwards():
            line, above = self.line(index), self.line(index - 1)
            continues = self.indent(index) > self.indent(index - 1) or above.endswith(":")
            if not vocabulary.alarm_of(line) and not (continues and vocabulary.alarm_of(above)):
                found.setdefault(_BAR.sub("", line), index)
                if len(found) == LONG:
                    break
        return sorted(found.values())

    def work_after(self, index: int) -> int:
        return len(self._last_work) - bisect_right(self._last_work, index)

    @cached_property
    def finished_at(self) -> int:
        """The line near the end that tells of finished work, or -1."""
        first = self.last_words[-4:][0] if self.last_words else 0
        lines = range(len(self) - 1, max(first, len(self) - _MOST_NOISE) - 1, -1)
        said = (index for index in lines if not self.is_fenced(index) and not self.is_source(index))
        since = takewhile(lambda index: not vocabulary.tells_of_a_start(self.line(index)), said)
        return next((index for index in since if vocabulary.tells_of_success(self.line(index))), -1)

    def outlived(self, position: int) -> bool:
        return self.index(position) < self.finished_at

    def goes_on(self, index: int) -> bool:
        """Whether this line or the next says that the program carries on."""
        following = self.line(index + 1)
        is_own = vocabulary.alarm_of(following) > vocabulary.Alarm.COMPLAINT or _WARNING.search(
            following
        )
        return bool(_GOES_ON.search(self.line(index) + ("" if is_own else f" {following}")))

    def opening(self, position: int) -> str:
        """What stands before a place on its line, as far as it is near."""
        return self.text[self.around(position, position)[0] : position]

    def is_warning(self, position: int) -> bool:
        return bool(_WARNING.search(self.opening(position)))

    def excuses(self, *indices: int) -> bool:
        """Whether one of these lines, beside a report, tells of going on. A warning is its own."""
        return any(_GOES_ON.search(x) and not _WARNING.search(x) for x in map(self.line, indices))

    def excused(self, start: int, end: int) -> bool:
        following = self.index(max(start, end - 1)) + 1
        quote = self.quote(start, end)
        return bool(_MILD.search(quote) or _GOES_ON.search(quote)) or self.excuses(following)


def _lines(parts: Iterable[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    for number, text in parts:
        text = unicodedata.normalize("NFC", text)
        text = _LINK.sub(r"\1", text)
        if "&gt;" in text or "&quot;" in text:  # copied from a list's archive
            text = _ARCHIVE_TAG.sub("", text)
            text = html.unescape(re.sub(r"&(?!(?:gt|lt|quot|amp|nbsp|#x?\w{2,4});)", "&amp;", text))
        for piece in _PIECE.finditer(_WINDOWS_RETURN.sub(r"\\r", _COLOUR.sub("", text))):
            line = piece[0]
            if line == "\n":
                number += 1
            elif line.count(" > ") + line.count(" >> ") > 1:  # a quoted mail, run together
                yield from ((number, part) for part in _INLINE_QUOTE.split(line))
            else:
                yield number, line

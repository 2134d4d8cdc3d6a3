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
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache

REACH = 300  # characters of a long line that count as near
FAR = 40  # lines from the end; counting further tells nothing more
_MOST_NOISE = 400
_NO_RANK = -1

_COLOUR = re.compile(r"\x1b(?:\[[0-9;?]{0,30}[A-Za-z]|\(B)|(?:\^\[|#033)\[[0-9;]{0,30}m|\ufeff|\0")
_ARCHIVE_TAG = re.compile(r"</?(?:span|br|p|pre|i|em|tt)(?: [^<>\n]{0,80})?/?>", re.IGNORECASE)
_PIECE = re.compile(r"[^\r\n]{1,20000}|\n")
_STRAY_RETURN = re.compile(r"\r(?=[:'\u2019])")  # the end of a name from a Windows file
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
# Said on the way out, whatever the reason was.
_FAREWELL = re.compile(
    r"[-=*#_. $]*$|= |YOUR APPLICATION TERMINATED|This typically refers to|Please see the FAQ"
    r"|\[[\w.-]+:\d+\] |\[(?:mpiexec|proxy)[@:]|#\d+ 0x|at \S+:\d+$|Error termination"
    r"|Backtrace for this error|Program received signal|Could not print backtrace"
    r"|(?:ERROR )?STOP \d+$|g?make(?:\[\d+\])?: |Execution halted|BEGIN failed--"
    r"|Compilation failed in require|Command exited with non-zero"
    r"|(?:real|user|sys) \d|srun: |(?:\S+ line \d+: \d+ )?(?:Aborted|Segmentation fault)"
    r"|(?i:(?:exiting|aborting|quitting|terminating|stopping|giving up)(?: now)?[.!]*$)"
    r"|(?i:.{0,80}warning)|Image PC Routine|\S+ [0-9A-F]{8,16} \S+ \S+ \S+$|frame #\d"
    # The help that conda, Lmod and PyTorch add to their errors.
    r"|You can list all discoverable|To initialize your shell|Currently supported shells"
    r"|- (?:\w*sh|powershell)$|See 'conda init|IMPORTANT: You may need|\$ (?:conda|module) "
    r"|Please check the spelling|It is also possible your cache|Also make sure that all modulef"
    r"|Try: .module spider|CUDA kernel errors might|For debugging consider|Compile with `TORCH_"
    # What LSF and PBS add to a job's output.
    r"|Resource usage summary|(?:CPU|Run|Turnaround) time ?:|(?:Max|Average|Total|Delta) [\w ]+:"
    r"|The output \(if any\)|resources_used|Read file <|PS:$"
)
_EXCUSE = re.compile(
    r"\bwarn(?:ing)?\b|\b(?:continuing|retrying|ignor(?:ed|ing)|skipping|optional|harmless)\b"
    r"|\bfall(?:ing)? ?back\b|\busing (?:the )?(?:default|built-in|cpu)|\b(?:carrying|going) on\b"
    r"|^Exception in thread|^\W*(?:note|info|debug)\b|\bwill (?:retry|try again)\b"
    r"|\b(?:creating it|from scratch)\b",
    re.IGNORECASE,
)
_WARNING = re.compile(r"(?i:warning)\b|(?:^|[ \[])W(?:\d{3,4} | \w+/)|\bWARN\b(?<!NCCL WARN)")
_FINISHED = re.compile(
    r"(?<!not )(?<!n't )\b(?:all done|^\W*done|done[.!]*$|completed?|converged|wrote"
    r"|written to|saved"
    r"|success(?:ful(?:ly)?)?|finished|normal termination|terminated normally[^,]|passed)\b",
    re.IGNORECASE,
)
_UNFINISHED = re.compile(r"(?i)fail|error|abort|\b(?:not|but|I|my|we|never)\b|\?")


@lru_cache(maxsize=2048)
def _wrapped(literal: str) -> re.Pattern[str]:
    """A line may have been broken at any place, also inside a word."""
    pattern = " ?".join(map(re.escape, literal.replace(" ", "")))
    return re.compile(" " * literal.startswith(" ") + pattern + " " * literal.endswith(" "))


class Page:
    """`parts` are stretches of one file, each with the number of its first line."""

    def __init__(self, parts: Iterable[tuple[int, str]]) -> None:
        self._starts, self._numbers, self._ranks = array("l"), array("l"), array("l")
        self._indented = bytearray()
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
                self._indented.append(line[0].isspace())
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
        """Versions of a tool differ in whether a message starts with a capital."""
        if literal[1:].replace(" ", "") in self.squeezed:
            spellings = {literal, literal[0].swapcase() + literal[1:]}
            yield from heapq.merge(*map(self.find, spellings), key=re.Match.start)

    def index(self, position: int) -> int:
        """Of the line that holds a position, among the lines that say anything."""
        return min(bisect_right(self._starts, position), len(self)) - 1

    def start(self, index: int) -> int:
        return self._starts[min(index, len(self))]

    def line(self, index: int) -> str:
        if not 0 <= index < len(self):
            return ""
        start = self._starts[index]
        return self.text[start : min(self._starts[index + 1] - 1, start + 2 * REACH)]

    def as_printed(self, index: int) -> str:
        """With its prefixes and its own spacing."""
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

    def is_indented(self, index: int) -> bool:
        return 0 <= index < len(self) and bool(self._indented[index])

    @cached_property
    def last_words(self) -> list[int]:
        """The last lines that say something, in order."""
        found, fenced = list[int](), False
        for index in range(len(self) - 1, max(len(self) - _MOST_NOISE, 0) - 1, -1):
            line = self.line(index)
            if line == _FENCE:
                fenced = not fenced and self.text.rfind(_FENCE, 0, self.start(index)) >= 0
            elif not fenced and not _FAREWELL.match(line):
                found.append(index)
                if len(found) == FAR:
                    break
        return found[::-1]

    def lines_after(self, position: int) -> int:
        return len(self.last_words) - bisect_right(self.last_words, self.index(position))

    @cached_property
    def _finished_at(self) -> int:
        lines = ((index, self.line(index)) for index in reversed(self.last_words[-4:]))
        return next((n for n, x in lines if _FINISHED.search(x) and not _UNFINISHED.search(x)), -1)

    def outlived(self, position: int) -> bool:
        return self.index(position) < self._finished_at

    def is_warning(self, position: int) -> bool:
        return bool(_WARNING.search(self.text[self.around(position, position)[0] : position]))

    def excuses(self, *indices: int) -> bool:
        """Whether one of these lines, beside a report, tells of going on. A warning is its own."""
        return any(_EXCUSE.search(x) and not _WARNING.search(x) for x in map(self.line, indices))

    def excused(self, start: int, end: int) -> bool:
        following = self.index(max(start, end - 1)) + 1
        return bool(_EXCUSE.search(self.quote(start, end))) or self.excuses(following)


def _lines(parts: Iterable[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    for number, text in parts:
        if "&gt;" in text or "&quot;" in text:  # copied from a list's archive
            text = _ARCHIVE_TAG.sub("", text)
            text = html.unescape(re.sub(r"&(?!(?:gt|lt|quot|amp|nbsp|#x?\w{2,4});)", "&amp;", text))
        for piece in _PIECE.finditer(_STRAY_RETURN.sub(r"\\r", _COLOUR.sub("", text))):
            line = piece[0]
            if line == "\n":
                number += 1
            elif line.count(" > ") + line.count(" >> ") > 1:  # a quoted mail, run together
                yield from ((number, part) for part in _INLINE_QUOTE.split(line))
            else:
                yield number, line

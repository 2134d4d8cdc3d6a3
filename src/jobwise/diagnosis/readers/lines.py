"""Finds lines in a stream's text, and knows how near its end they are.

Readers look for a literal first and try a pattern only on the few lines that hold it, each cut to
`LONGEST_LINE`. So reading takes linear time whatever the text, and no pattern can run away.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

LONGEST_LINE = 600
LAST_HITS = 4
FAR = 40  # lines from the end; counting further tells nothing more
_MOST_NOISE = 400

_COLOUR = re.compile(r"\x1b\[[0-9;]{0,30}[mK]")
_OPEN_MPI_FENCE = "-" * 74
# Said on the way out, whatever the reason was.
_FAREWELL = re.compile(
    r"[-=*#_ ]*$|=   |YOUR APPLICATION TERMINATED|This typically refers to|Please see the FAQ"
    r"|\[[\w.-]+:\d+\] |\[(?:mpiexec|proxy)[@:]|\s*#\d+ +0x|\tat \S+:\d+$|Error termination"
    r"|Backtrace for this error|Program received signal|Could not print backtrace"
    r"|(?:ERROR )?STOP \d+$|g?make(?:\[\d+\])?: |Execution halted|Command exited with non-zero"
    r"|(?:real|user|sys)\t\d|srun: error: |(?:\S+ line \d+: +\d+ )?(?:Aborted|Segmentation fault)"
    r"|(?i:(?:exiting|aborting|quitting|terminating|stopping|giving up)(?: now)?[.!]*$)"
    r"|(?i:.{0,80}warning)"
    # The help that conda and Lmod add to their errors.
    r"|You can list all discoverable|To initialize your shell|Currently supported shells"
    r"|  - (?:\w*sh|powershell)$|See 'conda init|IMPORTANT: You may need|\s+\$ (?:conda|module) "
    r"|Please check the spelling|It is also possible your cache|Also make sure that all modulef"
    r"|\s+Try: .module spider"
)
_EXCUSE = re.compile(
    r"\bwarn(?:ing)?\b|\b(?:continuing|retrying|ignor(?:ed|ing)|skipping|optional|harmless)\b"
    r"|\bfall(?:ing)? ?back\b|\busing (?:the )?(?:default|built-in)|\b(?:carrying|going) on\b"
    r"|^Exception in thread|^\W*(?:note|info|debug)\b",
    re.IGNORECASE,
)


class Line(NamedTuple):
    text: str
    start: int
    end: int


class Stream:
    def __init__(self, text: str) -> None:
        self.text = _COLOUR.sub("", text) if "\x1b" in text else text

    def line_at(self, offset: int) -> Line:
        start = self.text.rfind("\n", 0, offset) + 1
        end = self.text.find("\n", offset)
        end = len(self.text) if end < 0 else end
        # What follows a progress bar's carriage return, or ends a very long line, is what counts.
        shown = max(start, offset - LONGEST_LINE // 2) if end - start > LONGEST_LINE else start
        return Line(self.text[shown : min(end, shown + LONGEST_LINE)].rstrip(), start, end)

    def holding(self, literal: str, most: int = LAST_HITS) -> Iterator[Line]:
        """The last lines that hold `literal`, the very last first."""
        end = len(self.text)
        for _ in range(most):
            if (offset := self.text.rfind(literal, 0, end)) < 0:
                return
            yield (line := self.line_at(offset))
            end = line.start

    def after(self, line: Line, most: int) -> Iterator[Line]:
        for _ in range(most):
            if line.end + 1 >= len(self.text):
                return
            yield (line := self.line_at(line.end + 1))

    def before(self, line: Line, most: int) -> Iterator[Line]:
        for _ in range(most):
            if line.start == 0:
                return
            yield (line := self.line_at(self.text.rfind("\n", 0, line.start - 1) + 1))

    @cached_property
    def last_words(self) -> list[Line]:
        """The last lines that say something, in order."""
        size, found, fenced = len(self.text), list[Line](), False
        for line in self.before(Line("", size + 1, size + 1), _MOST_NOISE):
            if line.text == _OPEN_MPI_FENCE:
                fenced = not fenced and self.text.rfind(_OPEN_MPI_FENCE, 0, line.start) >= 0
            elif not fenced and not _FAREWELL.match(line.text):
                found.append(line)
                if len(found) == FAR:
                    break
        return found[::-1]

    def lines_after(self, line: Line) -> int:
        words = self.last_words
        return len(words) - bisect_left(words, line.end, key=lambda word: word.start)

    def excused(self, *lines: Line) -> bool:
        return any(_EXCUSE.search(line.text) for line in lines)

"""The stacks that Java, Node, Julia, Go, Rust, MATLAB and R print with an error."""

import re
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from jobwise.diagnosis.readers.page import Page
from jobwise.model.clues import SCHEDULERS, Clue, Role
from jobwise.model.trace import Frame

MOST_FRAMES = 64
_REACH = 10  # lines from an error to its first frame, and between two frames
_PLACE = r":(?P<line>\d{1,9})"
# Each language's line for a frame, innermost first. Julia and Go name the function a line above.
_FRAMES = [
    re.compile(pattern)
    for pattern in (
        rf"^at (?:\S+/)?(?P<function>[\w.$<>]+)\((?P<file>[\w$-]+\.(?:java|scala|kt)){_PLACE}\)",
        rf"^at (?:(?:async |new )?(?P<function>\S+) \()?(?P<file>\S+\.[cm]?[jt]s|node:\S+?){_PLACE}"
        r":\d+\)?(?: \{)?$",
        rf"^(?P<above>@) (?:\S+ )?(?P<file>\S+\.jl){_PLACE}",
        rf"^(?P<above>)(?P<file>\S+\.go){_PLACE}(?: \+0x|$)",
        rf"panicked at (?:'.*', )?(?P<file>\S+\.rs){_PLACE}",
        r"^\W*Error (?:in|using) (?P<function>[\w.>/]+) \(line (?P<line>\d{1,9})\)$",
    )
]
_CALLED = re.compile(r"(?:\[\d+\] )?(.+?)(?:\([^()]*\)|\(\w*::.*)?$")


def with_language_stacks(page: Page, clues: Sequence[Clue]) -> Iterator[Clue]:
    for clue in clues:
        is_an_error = clue.role in (Role.REASON, Role.ERROR) and clue.source not in SCHEDULERS
        if is_an_error and not clue.frames:
            clue = replace(clue, frames=tuple(_frames_from(page, page.index(clue.position))))
        yield clue


def _frames_from(page: Page, head: int) -> Iterator[Frame]:
    forms, last, count = _FRAMES, head, 0
    for index in range(head, len(page)):
        line = page.line(index)
        if index - last > (2 if count else _REACH) or count == MOST_FRAMES:
            return
        if line.startswith("Calls: ") and not count:  # R has one line, outermost first
            yield from map(Frame, reversed(re.split(r" (?:->|\.\.\.) ", line[7:])))
            return
        if match := next(filter(None, (form.search(line) for form in forms)), None):
            yield _frame(match.groupdict(), page.line(index - 1))
            forms, last, count = [match.re], index, count + 1
        elif count and line.startswith(("Caused by", "Exception in", "goroutine ")):
            return


def _frame(groups: dict[str, str | None], above: str) -> Frame:
    function = (groups.get("function") or "").removesuffix(".<init>") or None
    if "above" in groups and (called := _CALLED.match(above)):
        function = called[1]
    file = groups.get("file") or f"{re.split('[>/]', function or '')[0]}.m"
    return Frame(function, file, int(groups["line"] or 0) or None)

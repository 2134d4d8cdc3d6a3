"""Reports of several lines from compiled programs: C++, gfortran and the sanitizers."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

from msgspec.structs import replace

from jobwise.diagnosis.readers.matching import MOST_KEPT, placed
from jobwise.diagnosis.readers.page import REACH, Page
from jobwise.diagnosis.readers.signals import SIGABRT
from jobwise.diagnosis.readers.vocabulary import VAGUE, cause_in
from jobwise.model.failure.causes import Cause
from jobwise.model.failure.clues import Clue, Role, Trait
from jobwise.model.failure.trace import Frame

_THROWN = re.compile(r" ?(?:an instance of '([^']{1,300})'|of type (\S{1,300}?):? )")
_FORTRAN_PLACE = re.compile(
    r"(?:At line (?P<line>\d{1,9}) of file (?P<file>\S+)(?: \(unit = .*\))?"
    r"|In file '(?P<file2>[^']+)', around line (?P<line2>\d{1,9})) ?\Z"
)
_FORTRAN_BOUNDS = re.compile(
    r"(?:above upper|below lower) bound|out of bounds|outside of expected|bound mismatch"
)
_SANITIZER = re.compile(r" ?(\w{1,30}Sanitizer):? (?:attempting )?([\w-]{1,60})")
_ADDRESS = re.compile(r" on unknown address (0x[0-9a-f]{1,16})")
_SANITIZER_CAUSES = {
    **dict.fromkeys(("double-free", "free", "alloc-dealloc-mismatch"), Cause.HEAP_CORRUPTION),
    **dict.fromkeys(("allocator", "out", "requested", "failed"), Cause.OUT_OF_MEMORY),
    Cause.STACK_OVERFLOW: Cause.STACK_OVERFLOW,
    "FPE": Cause.ARITHMETIC_ERROR,
    "BUS": Cause.BUS_ERROR,
    "ILL": Cause.ILLEGAL_INSTRUCTION,
    "ABRT": Cause.ABORTED,
    "detected": Cause.NONZERO_EXIT,  # memory leaks
}
_SYSTEMS_WORDS = ("strerror", "loader", "network")
_TOOLS_WORDS = ("tensorflow", "loader", "conda", "modules", "runtime")
# Exceptions that are the code's own mistake whatever they say, and those that seldom are.
_MISTAKES = (
    *("AttributeError", "IndexError", "KeyError", "NameError", "SyntaxError", "TypeError"),
    "UnboundLocalError",
)
_OF_THE_SURROUNDINGS = ("EOFError", "HTTPError", "ImportError", "IOError", "OSError")


def told_within(
    page: Page, clue: Clue, said: Sequence[Clue], start: int, *, quotes_system: bool
) -> Clue:
    """The meaning of a known message inside an exception's text, which may be wrapped."""
    end = min(page.start(page.index(start) + 4), start + 2 * REACH)
    known = (
        other
        for other in said
        if start <= other.position < end
        and page.label(other.position) in (None, page.label(start))  # ranks' lines are mixed
        and other.role in (Role.REASON, Role.CONSEQUENCE, Role.ERROR, Role.CLOSING)
        if other.source in ("cuda", "program")
        or (quotes_system and other.source in _SYSTEMS_WORDS)
        or (other.source in _TOOLS_WORDS and page.index(other.position) == page.index(start))
    )
    if not (inner := min(known, key=_vagueness, default=None)):
        is_open = clue.cause == Cause.UNCAUGHT_EXCEPTION and clue.subject not in _MISTAKES
        message = page.text[start : min(page.start(page.index(start) + 2), end)]
        if is_open and (clue.subject in _OF_THE_SURROUNDINGS or cause_in(message) not in VAGUE):
            return replace(clue, traits=(*clue.traits, Trait.UNCLASSED))
        return clue
    return replace(
        clue,
        cause=inner.cause,
        # A lost connection is often the end of the peer, which is then the better answer.
        role=Role.CONSEQUENCE if inner.source == "network" else clue.role,
        signature=inner.signature,
        traits=inner.traits,
        meaning=inner.meaning,
        advice=inner.advice,
        subject=inner.subject,
        detail=inner.detail,
        rank=inner.rank,
    )


def _vagueness(message: Clue) -> tuple[bool, bool, int]:
    """In "Unable to open file (truncated file)", the library's words say more than the system's."""
    return message.role == Role.CLOSING, message.source == "strerror", message.position


def _hits(page: Page, *literals: str) -> Iterator[re.Match[str]]:
    for literal in literals:
        yield from islice(page.find(literal), MOST_KEPT)


def read_cpp_exceptions(page: Page, said: Sequence[Clue]) -> Iterator[Clue]:
    for hit in _hits(page, "terminate called after throwing", "uncaught exception"):
        if not (thrown := _THROWN.match(page.text, hit.end())):
            continue
        name, end = thrown[1] or thrown[2], thrown.end()
        quote = [page.quote(hit.start(), end)]
        if (what := page.text.find("what():", end, end + REACH)) >= 0:
            quote += {page.quote(what, what + 1)} - {*quote}
        cause = Cause.OUT_OF_MEMORY if "bad_alloc" in name else Cause.UNCAUGHT_EXCEPTION
        clue = Clue(cause, "c++", tuple(quote), subject=name, signal=SIGABRT)
        system = name.endswith(("system_error", "failure", "Error")) or "failure[" in name
        clue = told_within(page, clue, said, end, quotes_system=system)
        yield placed(page, clue, hit.start(), max(end, what + 1))


def read_fortran_errors(page: Page, said: Sequence[Clue]) -> Iterator[Clue]:
    for hit in _hits(
        page, "Fortran runtime error:", "Operating system error:", ": Error allocating"
    ):
        start, end = page.around(*hit.span())
        text = page.text[hit.end() : end].strip()
        place = _FORTRAN_PLACE.search(page.text[max(hit.start() - REACH, 0) : hit.start()])
        frames: tuple[Frame, ...] = ()
        quote: tuple[str, ...] = (page.text[start:end],)
        if place:
            file, line = place["file"] or place["file2"], int(place["line"] or place["line2"])
            frames = (Frame(None, file, line),)
            quote = quote if place[0].strip() in quote[0] else (place[0].strip(), *quote)
        bounds = _FORTRAN_BOUNDS.search(page.text, hit.end(), hit.end() + REACH // 2)
        clue = Clue(
            Cause.INVALID_MEMORY_ACCESS if bounds else _fortran_cause(text),
            "gfortran",
            quote,
            detail=text,
            statuses=(2,) if hit[0].startswith("F") else (1,),
            frames=frames,
            traits=(Trait.READS_STDIN,)
            if "End of file" in text and "(unit = 5," in quote[0]
            else (),
        )
        clue = told_within(page, clue, said, hit.start(), quotes_system=True)
        yield placed(page, clue, *hit.span())


def _fortran_cause(text: str) -> Cause:
    is_input = re.search(r"End of (?:file|record)|Bad (?:\w+ )+(?:in|during|for)|[Nn]amelist", text)
    return Cause.BAD_INPUT if is_input else Cause.APPLICATION_ERROR


def read_sanitizer_reports(page: Page, said: Sequence[Clue]) -> Iterator[Clue]:
    for hit in _hits(page, "==ERROR:"):
        if not (report := _SANITIZER.match(page.text, hit.end())):
            continue
        tool, kind = report.groups()
        cause = _SANITIZER_CAUSES.get(kind, Cause.INVALID_MEMORY_ACCESS)
        address = _ADDRESS.match(page.text, report.end())
        high = "high value address" in page.text[report.end() : report.end() + 2 * REACH]
        if kind == "SEGV" and address and int(address[1], 16) < 4096 and not high:
            cause = Cause.NULL_DEREFERENCE
        quote = [page.quote(hit.start(), report.end())]
        if (summary := page.text.find(f"SUMMARY: {tool}", report.end())) >= 0:
            quote.append(page.quote(summary, summary + 1))
        pid = re.search(r"==(\d{1,9})==", quote[0])
        what = page.text[report.end(1) + 1 : page.around(*report.span())[1]].strip()
        clue = Clue(
            cause,
            "sanitizer",
            tuple(quote),
            subject=tool,
            detail=re.split(r" on | \(|: | 0x", what)[0].removeprefix("detected "),
            statuses=(1, 23, 66, 128 + SIGABRT),
            signal={"SEGV": 11, "FPE": 8, "BUS": 7, "ILL": 4}.get(kind),
            pid=int(pid[1]) if pid else None,
        )
        yield replace(placed(page, clue, hit.start(), report.end()), lines_after=0)

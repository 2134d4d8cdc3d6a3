"""Runs every reader over a page, and over the output of a job that jobwise ran."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from jobwise.diagnosis.readers import python, runtimes
from jobwise.diagnosis.readers.page import REACH, Page
from jobwise.diagnosis.readers.stacks import read_stacks
from jobwise.diagnosis.signatures.library import built_in
from jobwise.model.clues import SCHEDULERS, Clue, Role
from jobwise.model.evidence import Output

_REPORTS = (
    runtimes.read_sanitizer_reports,
    runtimes.read_cpp_exceptions,
    runtimes.read_fortran_errors,
    python.read_tracebacks,
)
LAST_LINES = 3
_STACK_FOLLOWS = 12  # lines after the report that it belongs to


def read_page(page: Page) -> list[Clue]:
    """In the order of the text."""
    said = built_in().read(page)
    quoting = [clue for clue in said if clue.source not in (*SCHEDULERS, "job")]
    stacks = sorted(read_stacks(page), key=lambda stack: stack.position)
    reports = [_with_stack(report, stacks) for read in _REPORTS for report in read(page, quoting)]
    # A report's lines are its own to explain.
    rest = [clue for clue in said if not any(_quotes(r, clue) for r in reports)]
    return sorted([*reports, *rest, *stacks], key=lambda clue: clue.position)


def _quotes(report: Clue, said: Clue) -> bool:
    inside = 0 <= said.position - report.position < 2 * REACH and said.quote[0] in report.quote
    return inside and (said.source == "strerror" or said.cause == report.cause)


def _with_stack(report: Clue, stacks: Sequence[Clue]) -> Clue:
    if report.source in ("gfortran", "sanitizer"):
        for stack in stacks:
            near = stack.position > report.position and stack.line - report.line < _STACK_FOLLOWS
            if near and any(frame.function for frame in stack.frames):
                return replace(report, frames=stack.frames, displacements=stack.displacements)
    return report


def read_line(text: str) -> Clue | None:
    """The meaning of words that are known to be a failure's reason, such as an abort's."""
    clues = built_in().read(Page.of(text[:2000]))
    return next((said for said in clues if said.role in (Role.REASON, Role.ERROR)), None)


def last_lines(page: Page) -> list[str]:
    return [page.line(index) for index in page.last_words[-LAST_LINES:]]


def read_output(outputs: Iterable[Output]) -> tuple[tuple[Clue, ...], tuple[str, ...]]:
    """The messages, those nearest the end first, and the last lines that say anything.

    How each process ended was recorded, so what the output says of that is left out.
    """
    clues: list[Clue] = []
    last: list[str] = []
    for output in outputs:
        page = Page.of(output.tail)
        clues += (
            clue
            for clue in read_page(page)
            if clue.role in (Role.VERDICT, Role.REASON, Role.CONSEQUENCE, Role.ERROR, Role.CLOSING)
            or clue.source == "python"
            if clue.source != "launcher"
        )
        last += last_lines(page)
    clues.sort(key=lambda clue: clue.lines_after)
    return tuple(clues), tuple(last)

"""Runs every reader over a page, and over the output of a job that jobwise ran."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from jobwise.diagnosis.readers import python, runtimes
from jobwise.diagnosis.readers.formats import TABLE
from jobwise.diagnosis.readers.page import REACH, Page
from jobwise.diagnosis.readers.phrases import SCHEDULERS, read_phrases
from jobwise.diagnosis.readers.stacks import read_stacks
from jobwise.model.evidence import Output
from jobwise.model.messages import Message

_REPORTS = (
    runtimes.read_sanitizer_reports,
    runtimes.read_cpp_exceptions,
    runtimes.read_fortran_errors,
    python.read_tracebacks,
)
LAST_LINES = 3
_STACK_FOLLOWS = 12  # lines after the report that it belongs to


def read_page(page: Page) -> list[Message]:
    """In the order of the text."""
    said = list(read_phrases(page, TABLE))
    quoting = [message for message in said if message.source not in (*SCHEDULERS, "job")]
    stacks = sorted(read_stacks(page), key=lambda stack: stack.position)
    reports = [_with_stack(report, stacks) for read in _REPORTS for report in read(page, quoting)]
    # A report's lines are its own to explain.
    rest = [message for message in said if not any(_quotes(r, message) for r in reports)]
    return sorted([*reports, *rest, *stacks], key=lambda message: message.position)


def _quotes(report: Message, said: Message) -> bool:
    inside = 0 <= said.position - report.position < 2 * REACH and said.quote[0] in report.quote
    return inside and (said.source == "strerror" or said.cause == report.cause)


def _with_stack(report: Message, stacks: Sequence[Message]) -> Message:
    if report.source in ("gfortran", "sanitizer"):
        for stack in stacks:
            near = stack.position > report.position and stack.line - report.line < _STACK_FOLLOWS
            if near and any(frame.function for frame in stack.frames):
                return replace(report, frames=stack.frames, displacements=stack.displacements)
    return report


def last_lines(page: Page) -> list[str]:
    return [page.line(index) for index in page.last_words[-LAST_LINES:]]


def read_output(outputs: Iterable[Output]) -> tuple[tuple[Message, ...], tuple[str, ...]]:
    """The messages, those nearest the end first, and the last lines that say anything.

    How each process ended was recorded, so what the output says of that is left out.
    """
    messages: list[Message] = []
    last: list[str] = []
    for output in outputs:
        page = Page.of(output.tail)
        messages += (
            message
            for message in read_page(page)
            if message.weight in ("verdict", "fatal", "secondary", "error", "symptom")
            or message.source == "python"
            if message.source != "launcher"
        )
        last += last_lines(page)
    messages.sort(key=lambda message: message.lines_after)
    return tuple(messages), tuple(last)

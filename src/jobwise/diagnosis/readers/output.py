"""Runs every reader over a page, and over the output of a job that jobwise ran."""

import re
from collections.abc import Iterable, Iterator, Sequence, Set
from posixpath import basename
from typing import NamedTuple

from msgspec.structs import replace

from jobwise.diagnosis.readers import python, runtimes, vocabulary
from jobwise.diagnosis.readers.page import REACH, Page
from jobwise.diagnosis.readers.passages import lines_of, passage_at
from jobwise.diagnosis.readers.reasons import LAST_LINES, with_stated_reasons
from jobwise.diagnosis.readers.signals import ABORTS, FAULTS, signal_of
from jobwise.diagnosis.readers.stacks import read_stacks, with_language_stacks
from jobwise.diagnosis.signatures.library import Library, built_in
from jobwise.model.failure.causes import Cause
from jobwise.model.failure.clues import (
    FAILURES,
    NOT_FINITE,
    SCHEDULERS,
    VERSION,
    WARNING,
    Clue,
    Role,
    Trait,
)
from jobwise.model.failure.evidence import Output, Step
from jobwise.model.failure.trace import FileTail
from jobwise.model.text import as_text

_REPORTS = (
    runtimes.read_sanitizer_reports,
    runtimes.read_cpp_exceptions,
    runtimes.read_fortran_errors,
    python.read_tracebacks,
)
_AFTER_A_FINISH = 8  # lines of work
_STACK_FOLLOWS = 12  # lines after the report that it belongs to
MOST_WARNINGS = 3
_REACH = 2000  # lines from the end
_NOT_FINITE = re.compile(r"(?i)(?<![\w./-])[-+]?(?:nan|inf(?:inity)?)(?![\w/-]|\.\w)")
_VERSION = re.compile(
    r"(?i)\b([a-z][\w.+-]*)[\w ,]{0,20}?\b(?:version:? v?|v\.?)(\d+\.\d[\w.+-]*\w)"
)
_WARNS = re.compile(r"(?i)\bwarning\b")


class Knowledge(NamedTuple):
    """What a text is read against: the signatures, and the lines of healthy runs."""

    library: Library
    healthy: Set[str] = frozenset()  # the shapes of the lines of runs that worked


def read_page(page: Page, library: Library) -> list[Clue]:
    """The clues on a page, in the order of the text."""
    said = _with_finish(page, library.read(page))
    quoting = [clue for clue in said if clue.source not in (*SCHEDULERS, "job")]
    stacks = sorted(read_stacks(page), key=lambda stack: stack.position)
    reports = [_with_stack(report, stacks) for read in _REPORTS for report in read(page, quoting)]
    # A report's lines are its own to explain.
    rest = [clue for clue in said if not any(_quotes(r, clue) for r in reports)]
    clues = with_stated_reasons(page, [*reports, *map(classed, rest), *stacks])
    return sorted(with_language_stacks(page, clues), key=lambda clue: clue.position)


def _with_finish(page: Page, said: list[Clue]) -> list[Clue]:
    """A program's known last words tell of the job's success only if little work follows."""
    finishes = [x for x in said if x.role == Role.SUCCESS and x.source == "program"]
    last = [x.position for x in finishes if x.work_after <= _AFTER_A_FINISH]
    if last:
        page.finished_at = max(page.finished_at, page.index(max(last)))
    kept = (x for x in said if x.position in last or x not in finishes)
    return [replace(x, outlived=page.outlived(x.until)) for x in kept]


def _quotes(report: Clue, said: Clue) -> bool:
    inside = 0 <= said.position - report.position < 2 * REACH and said.quote[0] in report.quote
    return inside and (said.source in ("strerror", "program") or said.cause == report.cause)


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


def classed(clue: Clue) -> Clue:
    """A death by a signal is a crash, an abort or a kill, whichever tool reports it."""
    is_plain = clue.role == Role.SIGNAL or clue.cause == Cause.NONZERO_EXIT
    if not is_plain or (number := signal_of(clue)) is None:
        return clue
    clue = replace(clue, signal=number, traits=(*clue.traits, Trait.DEATH))
    if number in FAULTS:
        traits = (*clue.traits, Trait.CRASH)
        return replace(clue, role=Role.REASON, cause=Cause.INVALID_MEMORY_ACCESS, traits=traits)
    return replace(
        clue, role=Role.CLOSING, cause=Cause.ABORTED if number in ABORTS else Cause.KILLED
    )


def read_output(outputs: Iterable[Output], knowledge: Knowledge) -> tuple[Clue, ...]:
    named = ((each, basename(each.path or "") if each.line else "") for each in outputs)
    return tuple(clue for output, name in named for clue in _read(output, name, knowledge))


def read_files(step: Step, knowledge: Knowledge) -> dict[FileTail, tuple[Clue, ...]]:
    """The clues in the files of a step's failed processes, named from the job's directory."""
    folder = as_text(step.context.cwd).rstrip("/") + "/" if step.context else ""
    found = {}
    for file in dict.fromkeys(file for end in step.trace.ends for file in end.written):
        name = basename(file.path) if file.kind == "job" else file.path.removeprefix(folder)
        output = Output(file.text, file.path, file.line)
        found[file] = tuple(_read(output, name if file.line else "", knowledge))
    return found


def _read(output: Output, name: str, knowledge: Knowledge) -> Iterator[Clue]:
    """How each process ended was recorded, so what the output says of that is left out."""
    parts = [*((part.number, part.text) for part in output.earlier), (output.line, output.tail)]
    page = Page(parts, knowledge.healthy)
    said = read_page(page, knowledge.library)
    kept = (x for x in said if x.source in ("python", "end") or _is_about_a_reason(x))
    return (replace(clue, file=name or None) for clue in (*kept, *read_circumstances(page)))


def _is_about_a_reason(clue: Clue) -> bool:
    is_an_end = clue.role == Role.STATUS or Trait.DEATH in clue.traits or clue.source == "launcher"
    return clue.role in FAILURES and not is_an_end


def read_circumstances(page: Page) -> Iterator[Clue]:
    last = range(max(len(page) - _REACH, 0), len(page))
    if turned := _turned_to_nan(page, last):
        yield _clue(page, NOT_FINITE, turned, Cause.NUMERICAL_INSTABILITY)
    warnings = {vocabulary.shape(page.line(x)): x for x in last if _WARNS.search(page.line(x))}
    for index in sorted(warnings.values())[-MOST_WARNINGS:]:
        yield _clue(page, WARNING, passage_at(page, index))
    for index in range(min(len(page), _REACH)):
        if ("ersion" in (line := page.line(index)) or " v" in line) and (
            told := _VERSION.search(line)
        ):
            yield _clue(page, VERSION, [index], subject=told[0].lower(), detail=told[2])


def _turned_to_nan(page: Page, lines: range) -> list[int]:
    """The last finite row of a series and the next, where no finite one follows."""
    if not _NOT_FINITE.search(page.text, page.start(lines.start)):
        return []
    series: dict[str, list[int]] = {}
    for index in lines:
        text, count = _NOT_FINITE.subn("0", page.line(index))
        rows = series.setdefault(vocabulary.shape(text), [])
        if not count:
            rows[:] = [index]
        elif len(rows) == 1:
            rows.append(index)
    return min((rows for rows in series.values() if len(rows) == 2), default=[])


def _clue(
    page: Page,
    source: str,
    lines: list[int],
    cause: Cause = Cause.UNKNOWN,
    subject: str | None = None,
    detail: str | None = None,
) -> Clue:
    passage = lines_of(page, lines)
    return Clue(
        cause,
        source,
        (passage[-1].text,),
        Role.DETAIL,
        passage=passage,
        subject=subject,
        detail=detail,
        line=passage[0].number,
    )

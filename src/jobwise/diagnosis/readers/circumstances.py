"""What a program's output tells beside any reason: its version, its warnings, and NaN."""

import re
from collections.abc import Iterator

from jobwise.diagnosis.readers import vocabulary
from jobwise.diagnosis.readers.page import Page
from jobwise.diagnosis.readers.passages import lines_of, passage_at
from jobwise.model.causes import Cause
from jobwise.model.clues import NOT_FINITE, VERSION, WARNING, Clue, Role

MOST_WARNINGS = 3
_REACH = 2000  # lines from the end
_NOT_FINITE = re.compile(r"(?i)(?<![\w./-])[-+]?(?:nan|inf(?:inity)?)(?![\w/-]|\.\w)")
_VERSION = re.compile(
    r"(?i)\b([a-z][\w.+-]*)[\w ,]{0,20}?\b(?:version:? v?|v\.?)(\d+\.\d[\w.+-]*\w)"
)
_WARNS = re.compile(r"(?i)\bwarning\b")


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

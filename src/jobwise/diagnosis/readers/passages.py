"""The lines that belong with a line: its framed block, or its continuation."""

import re

from jobwise.diagnosis.readers import vocabulary
from jobwise.diagnosis.readers.page import Page
from jobwise.diagnosis.readers.vocabulary import Alarm, alarm_of
from jobwise.model.failure.clues import Line

MOST_LINES = 8
_FRAME_ABOVE, _FRAME_BELOW = 10, 20  # lines from the head to the rules around it
_BORDER = re.compile(r"^[|*#!│] | [|*#!│]$")
_WORD = re.compile(r"[a-z]{2}|\b(?![A-Z]*([A-Z])\1\1)[A-Z]{3}|\d")
_BULLET = re.compile("[!\u2139\u2716\u2022] |Caused by error")
_OPEN_ENDED = re.compile(r"(?:[:,|(=]|\b(?:the|an?|of|to|in|for|is|be|and|or|with|not|that))$")


def passage_at(page: Page, head: int) -> list[int]:
    """The indices of the lines in the passage around that one, in order."""
    lines = _framed(page, head) or _continued(page, head)
    first = max(min(lines.index(head) - 2, len(lines) - MOST_LINES), 0)
    return lines[first : first + MOST_LINES]


def lines_above(page: Page, head: int) -> list[int]:
    """The lines before closing words: the reason is there, even if it does not look like one."""
    above = range(max(head - 8, 0), head)
    said = (
        x for x in above if _says_something(page, x) and not vocabulary.is_closing(page.line(x))
    )
    return list(said)[-2:]


def lines_of(page: Page, indices: list[int]) -> tuple[Line, ...]:
    """The lines to quote. What several ranks said at once is given once."""
    lines: dict[str, Line] = {}
    for index in indices:
        text, printed = page.line(index), page.as_printed(index).strip()
        text = _BORDER.sub("", text) if printed[:1] == printed[-1:] else text
        lines.setdefault(text, Line(page.line_number(index), text))
    return tuple(lines.values())


def _says_something(page: Page, index: int) -> bool:
    """Rules, empty borders and large letters made of small ones do not."""
    return bool(_WORD.search(page.line(index))) and not vocabulary.is_frame(page.line(index))


def _framed(page: Page, head: int) -> list[int]:
    """Between two rules of the same kind."""
    above = range(head - 1, max(head - _FRAME_ABOVE - _FRAME_BELOW, -1), -1)
    below = range(head + 1, min(head + _FRAME_BELOW, len(page)))
    top, bottom = (
        next((index for index in side if vocabulary.is_rule(page.line(index))), None)
        for side in (above, below)
    )
    if top is None or bottom is None or page.line(top)[3] != page.line(bottom)[3]:
        return []
    lines = [i for i in range(top + 1, bottom) if i == head or _says_something(page, i)]
    if lines.index(head) > _FRAME_ABOVE:
        return []
    if _is_heading(page.line(head)) and head != lines[-1]:
        lines = lines[lines.index(head) :]
    kept = [i for i in lines if i <= head + 1 or not vocabulary.is_closing(page.line(i))]
    # A heading may have a frame to itself.
    return [] if all(vocabulary.is_bare(page.line(index)) for index in kept) else kept


def _is_heading(line: str) -> bool:
    return line.endswith(":") or (vocabulary.is_bare(line) and not vocabulary.tells_of_an_end(line))


def _continued(page: Page, head: int) -> list[int]:
    lines = [head]
    while len(lines) < 3 and _leads_into(page, lines[0] - 1):
        lines.insert(0, lines[0] - 1)
    needs_more = _is_heading(page.line(head))
    for index in range(head + 1, min(head + 4 * MOST_LINES, len(page))):
        line = page.line(index)
        if needs_more and page.is_fenced(index) and not page.is_fenced(head):
            continue  # the launcher wrote between two lines of a rank
        if line == page.line(lines[-1]) or (needs_more and not _says_something(page, index)):
            if vocabulary.is_frame(line):
                break
        elif needs_more and not vocabulary.is_closing(line):
            lines.append(index)
            needs_more = vocabulary.is_bare(line) or line.endswith(":")
        elif _continues(page, head, index):
            lines.append(index)
            needs_more = line.endswith(":") and not vocabulary.is_closing(line)
        else:
            break
    return lines


def _leads_into(page: Page, index: int) -> bool:
    line = page.line(index)
    if not line or page.follows_a_gap(index + 1) or vocabulary.is_closing(line):
        return False
    is_own = not (vocabulary.is_aside(line) or page.is_routine(index))
    return is_own and alarm_of(line) == Alarm.COMPLAINT


def _continues(page: Page, head: int, index: int) -> bool:
    line, previous = page.line(index), page.line(index - 1)
    if page.follows_a_gap(index) or vocabulary.is_frame(line) or vocabulary.is_rule(line):
        return False
    if _BULLET.match(line) and (_BULLET.match(previous) or previous.endswith(":")):
        return True
    if _OPEN_ENDED.search(previous) or page.indent(index) > page.indent(head):
        return True
    if vocabulary.is_closing(line):
        return False
    # A sentence that was wrapped, or more lines under the same label.
    is_wrapped = len(previous) > 55 and previous[-1] not in ".!)"
    if is_wrapped and line[0] in "\"'/":  # the file that it is about
        return True
    same_label = line.split()[0] == page.line(head).split()[0] and alarm_of(line) >= Alarm.ERROR
    is_inner = not line[0].isalnum() and alarm_of(line) >= Alarm.ERROR and index == head + 1
    return (is_wrapped and line[0].islower() and ": " not in line) or same_label or is_inner

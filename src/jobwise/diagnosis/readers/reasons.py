"""The general reader: finds the passages that state a reason, in any program's words.

A line is rated by its words, by how little ordinary work follows it, and by whether healthy runs
print it too. A passage that holds a known message goes to that clue, which says more.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from msgspec.structs import replace

from jobwise.diagnosis.readers import vocabulary
from jobwise.diagnosis.readers.matching import placed
from jobwise.diagnosis.readers.page import FAR, Page
from jobwise.diagnosis.readers.passages import lines_above, lines_of, passage_at
from jobwise.diagnosis.readers.scanner import Scanner
from jobwise.diagnosis.readers.vocabulary import Alarm, alarm_of
from jobwise.model.failure.causes import Cause
from jobwise.model.failure.clues import SCHEDULERS, STATED, Clue, Line, Role, Trait

MOST_KEPT = 16  # passages
LAST_LINES = 3
_MOST_TRIED = 400  # kinds of line, from each end
_MOST_HITS = 200_000
_TALLY_REACH = 20  # lines from the end
_LEAST_OPENING = 20  # characters
_WORTH = {Alarm.NONE: 0.0, Alarm.COMPLAINT: 2.0, Alarm.ERROR: 5.0, Alarm.FATAL: 6.0}
_SAYS_WHAT, _BARE, _ASIDE, _RECURS, _NEW, _AT_THE_END = 1.0, -2.5, -3.0, -2.0, 1.5, 4.0
_ROLES = {Alarm.FATAL: Role.REASON, Alarm.ERROR: Role.ERROR}
_STATES_A_REASON = (Role.REASON, Role.CONSEQUENCE, Role.ERROR, Role.HINT)


class _Head(NamedTuple):
    """A line that may be the heart of a passage."""

    at: int
    score: float
    repeats: int


def with_stated_reasons(page: Page, known: Sequence[Clue]) -> list[Clue]:
    """The known clues with their whole passages, and what the text states beyond them."""
    clues, stated, taken = list(known), list[Clue](), set[int]()
    covering: dict[int, list[int]] = {}
    for number, clue in enumerate(known):
        if clue.role not in (Role.DETAIL, Role.STACK):
            for index in range(page.index(clue.position), page.index(clue.until) + 1):
                covering.setdefault(index, []).append(number)
    explained = {vocabulary.shape(page.line(index)) for index in covering}
    for head in _heads(page):
        if head.at in taken or len(stated) == MOST_KEPT:
            continue
        is_hosted = any(_takes_a_passage(known[n]) for n in covering.get(head.at, ()))
        if not is_hosted and vocabulary.shape(page.line(head.at)) in explained:
            continue
        lines = passage_at(page, head.at)
        found = _stated(page, head, lines)
        taken.update(lines)
        hosts = {
            n for index in lines for n in covering.get(index, ()) if _takes_a_passage(known[n])
        }
        for number in hosts:
            clues[number] = _within(clues[number], found)
        if not is_hosted and all(clues[number].excused for number in hosts):
            stated.append(found)
    stated = _with_tally(page, stated)
    return [*(_whole(page, clue) for clue in clues), *stated, *_new_start(page), *_ending(page)]


def _with_tally(page: Page, stated: list[Clue]) -> list[Clue]:
    """A program that ends by counting its errors has not recovered from them."""
    last = range(max(len(page) - _TALLY_REACH, page.finished_at + 1), len(page))
    tallies = (x for x in last if vocabulary.counts_errors(page.line(x)))
    if not any(page.work_after(index) <= LAST_LINES for index in tallies):
        return stated
    return [
        replace(x, role=Role.REASON, traits=(*x.traits, Trait.FINAL))
        if x.role == Role.ERROR and x.work_after < FAR
        else x
        for x in stated
    ]


def _takes_a_passage(clue: Clue) -> bool:
    return clue.role in _STATES_A_REASON and clue.source not in SCHEDULERS


@cache
def _scanner() -> Scanner:
    return Scanner((), vocabulary.ALARM_PATTERNS, once=False)


def _heads(page: Page) -> list[_Head]:
    """One for each kind of alarming line, the best first. Mere complaints must be near the end."""
    places: dict[str, list[int]] = {}
    ends = _scanner().ends(page.text.encode("ascii", "replace"), _MOST_HITS)
    near_the_end = range(max(len(page) - _MOST_TRIED, 0), len(page))
    for index in sorted({*(page.index(end - 1) for end in ends), *near_the_end, *page.last_words}):
        places.setdefault(vocabulary.shape(page.line(index)), []).append(index)
    by_last = sorted(places.values(), key=lambda indices: indices[-1])
    heads = []
    for indices in by_last[:_MOST_TRIED] + by_last[_MOST_TRIED:][-2 * _MOST_TRIED :]:
        # Of the copies that no work separates, the first is the one to show.
        work = page.work_after(indices[-1]) + 1
        first = bisect_left(indices, -work, key=lambda index: -page.work_after(index))
        if (score := _score(page, indices[first], recurs=first > 1)) > 0:
            heads.append(_Head(indices[first], score, len(indices)))
    return sorted(heads, key=lambda head: (-head.score, head.at))


def _score(page: Page, index: int, *, recurs: bool) -> float:
    line = page.line(index)
    alarm = alarm_of(line)
    is_new = bool(page.healthy) and not page.is_routine(index)
    if not (alarm or is_new) or vocabulary.is_frame(line) or page.is_source(index):
        return 0
    score = _WORTH[alarm] + _AT_THE_END / (1 + math.log2(1 + page.work_after(index)) / 2)
    if alarm >= Alarm.ERROR and vocabulary.complains(line):
        score += _SAYS_WHAT
    if vocabulary.is_aside(line) or page.is_fenced(index):
        score += _ASIDE
    elif vocabulary.is_closing(line) or (vocabulary.is_bare(line) and not line.endswith(":")):
        score += _BARE
    if recurs:
        score += _RECURS
    return score + _NEW if is_new else score


def _stated(page: Page, head: _Head, lines: list[int]) -> Clue:
    line, passage = page.line(head.at), lines_of(page, lines)
    is_aside = vocabulary.is_aside(line) or page.is_fenced(head.at)
    role = Role.HINT if is_aside else _ROLES.get(alarm_of(line), Role.HINT)
    told = [
        x.text for x in passage if not (vocabulary.is_bare(x.text) or vocabulary.is_closing(x.text))
    ]
    if not told and role != Role.HINT:
        role, passage = Role.CLOSING, lines_of(page, [*lines_above(page, lines[0]), *lines])
    elif vocabulary.refers_back(line) and role != Role.HINT:
        role = Role.CLOSING
    detail = _gist(line, told)
    cause = vocabulary.cause_in(detail, *told) if told else Cause.APPLICATION_ERROR
    start, end = page.start(head.at), page.start(lines[-1])
    traits = {
        Trait.ASIDE: is_aside or not told,
        Trait.DIRECT: vocabulary.is_direct(line),
        Trait.ROUTINE: all(map(page.is_routine, lines)),
    }
    clue = Clue(cause, STATED, (line,), role, passage=passage, detail=detail)
    return replace(
        placed(page, clue, start, start + 1),
        score=head.score,
        repeats=head.repeats,
        traits=tuple(trait for trait, holds in traits.items() if holds),
        lines_after=page.lines_after(end),
        work_after=page.work_after(lines[-1]),
        outlived=page.outlived(end),
        excused=traits[Trait.ROUTINE] or page.goes_on(head.at),
    )


def _gist(head: str, told: Sequence[str]) -> str:
    """The line that says most: under a heading, the first that complains."""
    if head in told and not head.endswith(":"):
        return head
    below = told[told.index(head) + 1 :] if head in told else told
    if marked := [line for line in below if line.startswith("! ")]:
        return marked[-1]
    otherwise = head if vocabulary.complains(head) else next(iter(below), head)
    return next(filter(alarm_of, below[:2]), otherwise)


def _within(known: Clue, stated: Clue) -> Clue:
    """An error that quotes a known message is as grave as its own label says."""
    if known.score:
        return known
    known = replace(known, score=stated.score, repeats=stated.repeats)
    if Trait.ROUTINE in stated.traits:
        return replace(known, traits=(*known.traits, Trait.ROUTINE))
    if known.frames or len(known.passage) > 1:  # a reader of structures has found its lines
        rest = (x for x in stated.passage if x.number > known.passage[-1].number)
        shown = {line.text for line in known.passage}
        return replace(known, passage=(*known.passage, *(x for x in rest if x.text not in shown)))
    if any(line.number == known.line for line in stated.passage):
        known = replace(known, passage=_with_whole_quote(known, stated.passage))
    is_usual, was_vague = Trait.USUAL in known.traits, known.cause == Cause.APPLICATION_ERROR
    # A runtime's "invalid argument" is the code's mistake, and not that of the user's input.
    is_the_programs = was_vague and known.source == "program"
    if is_the_programs or ((was_vague or is_usual) and stated.cause not in vocabulary.VAGUE):
        known = replace(known, cause=stated.cause, traits=(*known.traits, Trait.UNCLASSED))
    if is_usual or was_vague:
        known = replace(known, detail=known.detail or stated.detail)
    if stated.role not in (Role.REASON, Role.ERROR) or stated.excused:
        return known
    # An errno on the line above a fatal error may belong to it, or be another program's.
    is_apart = known.source == "strerror" and known.line < stated.line
    is_raised = known.role in (Role.ERROR, Role.HINT) and not (is_usual or is_apart)
    return replace(
        known,
        role=stated.role if is_raised else known.role,
        traits=(*known.traits, Trait.LABELLED),
        excused=known.excused and known.line == stated.line,
        lines_after=stated.lines_after,
        work_after=stated.work_after,
    )


def _whole(page: Page, clue: Clue) -> Clue:
    """A known message that has no alarming word still has lines that belong to it."""
    if (clue.role, clue.source) == (Role.CLOSING, "program"):
        at = page.index(clue.position)
        return replace(clue, passage=lines_of(page, [*lines_above(page, at), at]))
    if clue.score or clue.frames or len(clue.passage) > 1 or not _takes_a_passage(clue):
        return clue
    passage = lines_of(page, passage_at(page, page.index(clue.position)))
    return replace(clue, passage=_with_whole_quote(clue, passage))


def _with_whole_quote(clue: Clue, passage: tuple[Line, ...]) -> tuple[Line, ...]:
    """Unless the quote was wrapped beyond the passage, or lies deep in a long line."""
    is_held = clue.quote[0].strip("| ") in " ".join(line.text for line in passage)
    return passage if is_held else clue.passage


def _new_start(page: Page) -> Iterator[Clue]:
    """The last place at which the text's first two lines come again, as when a run is appended."""
    opening = page.text[: page.start(2)]
    if len(opening) < _LEAST_OPENING or any(vocabulary.is_frame(page.line(n)) for n in (0, 1)):
        return
    if (start := page.text.rfind(opening)) > 0:
        yield Clue(Cause.UNKNOWN, STATED, (opening,), Role.RESTART, position=start)


def _ending(page: Page) -> Iterator[Clue]:
    """The last lines that say anything, and the word that the work was finished."""
    if last := page.last_words[-LAST_LINES:]:
        lines, start = lines_of(page, last), page.start(last[0])
        clue = Clue(Cause.UNKNOWN, "end", (lines[-1].text,), Role.DETAIL, passage=lines)
        yield replace(clue, line=lines[0].number, position=start)
    if (index := page.finished_at) >= 0:
        start = page.start(index)
        yield placed(page, Clue(Cause.OK, STATED, (), Role.SUCCESS), start, start + 1)

"""The general reader: finds the passages that state a reason, in any program's words.

A line is rated by its words, by how little ordinary work follows it, and by whether healthy runs
print it too. A passage that holds a known message goes to that clue, which says more.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cache

from msgspec.structs import replace

from jobwise.diagnosis.readers import vocabulary
from jobwise.diagnosis.readers.matching import placed
from jobwise.diagnosis.readers.page import Page
from jobwise.diagnosis.readers.passages import lines_of, passage_at
from jobwise.diagnosis.readers.scanner import Scanner
from jobwise.diagnosis.readers.vocabulary import Alarm, alarm_of
from jobwise.model.causes import Cause
from jobwise.model.clues import SCHEDULERS, STATED, Clue, Role, Trait

MOST_KEPT = 12  # passages
LAST_LINES = 4
_MOST_TRIED = 400  # kinds of line, from each end
_MOST_HITS = 200_000
_WORTH = {Alarm.NONE: 0.0, Alarm.COMPLAINT: 2.0, Alarm.ERROR: 5.0, Alarm.FATAL: 6.0}
_SAYS_WHAT, _BARE, _ASIDE, _RECURS, _NEW, _AT_THE_END = 1.0, -1.5, -3.0, -2.0, 1.5, 4.0
_STATES_A_REASON = (Role.REASON, Role.CONSEQUENCE, Role.ERROR)
_GENERIC = (Cause.APPLICATION_ERROR, Cause.NONZERO_EXIT)


@cache
def _scanner() -> Scanner:
    return Scanner((), (*vocabulary.ALARM_PATTERNS, vocabulary.COMPLAINT_PATTERN), once=False)


def with_stated_reasons(page: Page, known: Sequence[Clue]) -> list[Clue]:
    """The known clues with their whole passages, and what the text states beyond them."""
    by_line: dict[int, list[int]] = {}
    for number, clue in enumerate(known):
        if clue.role not in (Role.DETAIL, Role.STACK):
            by_line.setdefault(page.index(clue.position), []).append(number)
    clues, stated, taken = list(known), list[Clue](), set[int]()
    explained = {text for clue in known if clue.role != Role.DETAIL for text in clue.quote}
    explained = {vocabulary.shape(text) for text in explained}
    for head, score, repeats in _heads(page):
        if head in taken or len(stated) == MOST_KEPT:
            continue
        lines = passage_at(page, head)
        found = _stated(page, head, lines, score, repeats)
        inside = [n for index in lines for n in by_line.get(index, ())]
        hosts = [n for n in inside if _takes_a_passage(clues[n])]
        if vocabulary.shape(page.line(head)) in explained and not any(
            n in hosts for n in by_line.get(head, ())
        ):
            continue
        taken.update(lines)
        for number in hosts:
            clues[number] = _within(clues[number], found)
        if not hosts or (found.role != Role.HINT and all(clues[n].excused for n in hosts)):
            stated.append(found)
    clues = [_whole(page, clue) for clue in clues]
    return [*clues, *stated, *_ending(page)]


def _takes_a_passage(clue: Clue) -> bool:
    return clue.role in _STATES_A_REASON and clue.source not in SCHEDULERS


def _heads(page: Page) -> list[tuple[int, float, int]]:
    """Each kind of alarming line, with its score and how often it occurs, the best first."""
    places: dict[str, list[int]] = {}
    ends = _scanner().ends(page.text.encode("ascii", "replace"), _MOST_HITS)
    near_the_end = range(max(len(page) - _MOST_TRIED, 0), len(page))
    for index in sorted({*(page.index(end - 1) for end in ends), *near_the_end}):
        places.setdefault(vocabulary.shape(page.line(index)), []).append(index)
    by_last = sorted(places.values(), key=lambda indices: indices[-1])
    tried = by_last[:_MOST_TRIED] + by_last[max(len(by_last) - 2 * _MOST_TRIED, _MOST_TRIED) :]
    heads = []
    for indices in tried:
        # Of the copies that no work separates, the first is the one to show.
        work = page.work_after(indices[-1])
        head = indices[bisect_left(indices, -work - 1, key=lambda i: -page.work_after(i))]
        if (score := _score(page, head, recurs=indices.index(head) > 1)) > 0:
            heads.append((head, score, len(indices)))
    return sorted(heads, key=lambda each: (-each[1], each[0]))


def _score(page: Page, index: int, *, recurs: bool) -> float:
    line = page.line(index)
    alarm = alarm_of(line)
    is_new = bool(page.healthy) and not page.is_routine(index)
    if not (alarm or is_new) or vocabulary.is_frame(line) or page.is_source(index):
        return 0
    is_aside = vocabulary.is_aside(line)
    if page.is_fenced(index) or (
        vocabulary.is_closing(line) and not is_aside and alarm < Alarm.ERROR
    ):
        return 0
    score = _WORTH[alarm] + _AT_THE_END / (1 + math.log2(1 + page.work_after(index)) / 2)
    if alarm >= Alarm.ERROR and vocabulary.complains(line):
        score += _SAYS_WHAT
    if vocabulary.is_closing(line) or (vocabulary.is_bare(line) and not line.endswith(":")):
        score += _BARE
    score += _ASIDE if is_aside else 0
    score += _RECURS if recurs else 0
    return score + (_NEW if is_new else 0)


def _stated(page: Page, head: int, lines: list[int], score: float, repeats: int) -> Clue:
    line, passage = page.line(head), lines_of(page, lines)
    alarm = Alarm.COMPLAINT if vocabulary.is_aside(line) else alarm_of(line)
    role = {Alarm.FATAL: Role.REASON, Alarm.ERROR: Role.ERROR}.get(alarm, Role.HINT)
    told = [each.text for each in passage if not vocabulary.is_bare(each.text)]
    is_bare = vocabulary.is_bare(line) or line.endswith(":")
    detail = next((x for x in told if x != line and alarm_of(x)), None) if is_bare else line
    detail = detail or next((x for x in told if x != line), line)
    cause = vocabulary.cause_in(detail)
    if cause == Cause.APPLICATION_ERROR:
        cause = vocabulary.cause_in(" ".join(each.text for each in passage))
    clue = Clue(cause, STATED, (line,), role, passage=passage, detail=detail, repeats=repeats)
    start = page.start(head)
    clue = placed(page, clue, start, start + 1)
    end = page.start(lines[-1])
    traits = {
        Trait.BARE: not told or vocabulary.is_closing(line),
        Trait.ASIDE: vocabulary.is_aside(line),
        Trait.ROUTINE: all(map(page.is_routine, lines)),
    }
    return replace(
        clue,
        score=score,
        traits=tuple(trait for trait, holds in traits.items() if holds),
        lines_after=page.lines_after(end),
        work_after=page.work_after(lines[-1]),
        outlived=page.outlived(end),
        excused=traits[Trait.ROUTINE] or page.goes_on(head),
    )


def _within(known: Clue, stated: Clue) -> Clue:
    """An error that quotes a known message is as grave as its own label says."""
    if known.score or known.frames:
        return replace(known, score=known.score or stated.score)
    known = replace(known, passage=stated.passage, score=stated.score, repeats=stated.repeats)
    if known.cause in _GENERIC and stated.cause not in _GENERIC:
        known = replace(known, cause=stated.cause, detail=known.detail or stated.detail)
    if Trait.ROUTINE in stated.traits:
        return replace(known, traits=(*known.traits, Trait.ROUTINE))
    if stated.role == Role.HINT or stated.excused:
        return known
    return replace(
        known,
        role=Role.REASON if (stated.role, known.role) == (Role.REASON, Role.ERROR) else known.role,
        traits=(*known.traits, Trait.LABELLED),
        excused=known.excused and known.position > stated.position and known.line == stated.line,
        lines_after=stated.lines_after,
        work_after=stated.work_after,
    )


def _whole(page: Page, clue: Clue) -> Clue:
    """A known message that has no alarming word still has lines that belong to it."""
    if clue.score or len(clue.passage) > 1 or not _takes_a_passage(clue):
        return clue
    return replace(clue, passage=lines_of(page, passage_at(page, page.index(clue.position))))


def _ending(page: Page) -> Iterator[Clue]:
    """The last lines that say anything, and the word that the work was finished."""
    if last := page.last_words[-LAST_LINES:]:
        lines = lines_of(page, last)
        yield Clue(
            Cause.UNKNOWN,
            "end",
            (lines[-1].text,),
            Role.DETAIL,
            passage=lines,
            line=lines[0].number,
            position=page.start(last[0]),
        )
    if (index := page.finished_at) >= 0:
        start = page.start(index)
        yield placed(page, Clue(Cause.OK, STATED, (), Role.SUCCESS), start, start + 1)

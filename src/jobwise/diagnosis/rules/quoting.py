"""Which of the job's own lines go with a finding: never fewer than `tail` or `grep` would show."""

from collections.abc import Iterable, Sequence

from jobwise.diagnosis.readers.vocabulary import shape
from jobwise.diagnosis.rules import words
from jobwise.diagnosis.rules.case import Finding
from jobwise.model.clues import FAILURES, Clue, Role, Trait

MOST_PASSAGES = 6
_WORTH_SHOWING = 5.0  # beside a cause that is certain


def quoted(*clues: Clue) -> list[str]:
    """With file and line, where those are known. A line that is repeated is given once."""
    lines: dict[str, str] = {}
    for clue in clues:
        for line in clue.passage:
            place = f"{clue.file}:{line.number}: " if clue.file and line.number else ""
            lines.setdefault(line.text, place + words.shortened(line.text, 400))
    return list(lines.values())


def last_lines(clues: Iterable[Clue]) -> list[str]:
    return quoted(*(clue for clue in clues if clue.source == "end"))


def add_passages(finding: Finding, candidates: Sequence[Clue], clues: Sequence[Clue]) -> None:
    """What else looks like a reason, the best first, and where there is doubt the last lines."""
    is_settled = finding.confidence == "certain" and finding.is_explained
    scored = (x for x in clues if x.score and x.role in FAILURES and Trait.ROUTINE not in x.traits)
    best = sorted(scored, key=lambda clue: -clue.score)
    if is_settled:
        best = [clue for clue in best if clue.score >= _WORTH_SHOWING and not clue.excused]
    rivals = [clue for clue in candidates if clue.role not in (Role.CLOSING, Role.STATUS)]
    ends = [clue for clue in candidates if clue.role in (Role.CLOSING, Role.STATUS)][:1]
    passages = [quoted(clue) for clue in (*best[:2], *rivals[:3], *best[2:])]
    if not is_settled:
        passages.insert(2, last_lines(clues))
    shown = {shape(line) for line in finding.quotes}
    for passage in (*passages, *map(quoted, ends)):
        new = tuple(line for line in passage if shape(line) not in shown)
        if new and len(finding.passages) < MOST_PASSAGES:
            finding.passages.append(new)
            shown.update(map(shape, new))

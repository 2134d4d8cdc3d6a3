"""Which of the job's own lines go with a finding: never fewer than `tail` or `grep` would show."""

from collections.abc import Iterable, Sequence

from jobwise.diagnosis.readers.vocabulary import shape
from jobwise.diagnosis.rules import words
from jobwise.diagnosis.rules.case import Finding
from jobwise.model.failure.clues import FAILURES, Clue, Role, Trait

MOST_PASSAGES = 6
_ALIKE = 250  # characters; readers cut a longer line at different places
_WORTH_A_LOOK, _WORTH_SHOWING = 2.5, 6.0  # scores: where the cause is in doubt, and where it is not


def quoted(*clues: Clue) -> list[str]:
    """A clue's lines to quote, each once, with file and line where those are known."""
    lines: dict[str, str] = {}
    for clue in clues:
        for line in clue.passage:
            place = f"{clue.file}:{line.number}: " if clue.file and line.number else ""
            lines.setdefault(line.text, place + words.shortened(line.text, 400))
    return list(lines.values())


def last_lines(clues: Iterable[Clue]) -> list[str]:
    return quoted(*(clue for clue in clues if clue.source == "end"))


def add_passages(finding: Finding, candidates: Sequence[Clue], clues: Sequence[Clue]) -> None:
    """Adds other likely reasons, the best first, and the last lines where there is doubt."""
    in_doubt = finding.confidence == "possible" or not finding.is_explained
    scored = (x for x in clues if x.role in FAILURES and Trait.ROUTINE not in x.traits)
    best = [x for x in scored if x.score >= (_WORTH_A_LOOK if in_doubt else _WORTH_SHOWING)]
    best = [x for x in best if in_doubt or (x.role in (Role.REASON, Role.ERROR) and not x.excused)]
    best.sort(key=lambda clue: -clue.score)
    ends = [clue for clue in candidates if clue.role in (Role.CLOSING, Role.STATUS)]
    rivals = [x for x in candidates if x not in ends and (in_doubt or x.role != Role.HINT)]
    # Among many errors the first is often the root, though the last stands where people look.
    first = sorted((x for x in best if x.role != Role.HINT), key=lambda clue: clue.position)[:1]
    passages = [quoted(clue) for clue in (*best[:2], *first, *rivals[:3], *best[2:], *ends[:1])]
    if not finding.is_explained or (in_doubt and candidates and candidates[0].work_after):
        passages.insert(3, last_lines(clues))
    shown = {shape(line)[:_ALIKE] for line in finding.quotes}
    for passage in passages:
        new = tuple(line for line in passage if shape(line)[:_ALIKE] not in shown)
        if new and len(finding.passages) < MOST_PASSAGES:
            finding.passages.append(new)
            shown.update(shape(line)[:_ALIKE] for line in new)

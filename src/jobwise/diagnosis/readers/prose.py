"""Tells what a tool printed from what people, and scripts, merely say about it.

A mail's own sentences and its subject use the words of errors too. They count only when they
assert something, and when the pasted text neither names a cause nor shows success.
"""

import re
from collections.abc import Sequence

from jobwise.diagnosis.readers.page import REACH, Page
from jobwise.model.failure.clues import STATED, Clue, Role

# These tables hold phrases that are short enough to turn up in a sentence.
_EVERYDAY = ("strerror", "network", "shell", "handler", "cuda", "status", STATED)
_CLAUSE_START = re.compile(r"[.?!:;] |[\"\u201c]")
_PLAIN_WORDS = re.compile(r"[\w ,'\u2019()-]*")
_PERSON = re.compile(r"\b(?:I|(?i:my|we|our|you|your|it|this|that|they|he|she|anyone))\b")
_DENIED = re.compile(r"(?:n['\u2019]t|\b(?:not|no|never|nor|neither)) (?:\S+ ){0,3}\S*\Z")
_QUESTION = re.compile(r"[\w ,'\u2019-]{0,120}\?")
_TAKEN_AS_FACT = re.compile(r"(?i)\b(?:why|what|how)\b")
_TITLE = re.compile(r"(?:Subject|Re|RE|Fwd): |\[[\w -]{0,20}(?:users|devel|discuss|forum)\] ")
_PRINTING = re.compile(r"\b(?:echo|printf|grep)(?: -\w+)* [\"'][^\"']*\Z")
_SCRIPT = re.compile(r"LSBATCH: User input .{0,4000}?-{30}")  # LSF's report repeats it
_NO_OUTCOME = (Role.NOISE, Role.STACK, Role.DETAIL, Role.RESTART, Role.HINT)


def without_prose(page: Page, said: Sequence[Clue]) -> list[Clue]:
    script = _SCRIPT.match(page.text, max(page.text.find("LSBATCH: User input"), 0))
    kept: list[tuple[Clue, bool]] = []
    for clue in said:
        at = clue.position
        if clue.source not in _EVERYDAY or clue.role in _NO_OUTCOME:
            kept.append((clue, False))
            continue
        before = _sentence_before(page, at)
        clause = _CLAUSE_START.split(before)[-1]
        is_told = bool(_TITLE.match(before)) or bool(
            _PLAIN_WORDS.fullmatch(clause) and _PERSON.search(clause)
        )
        doubted = is_told and bool(_DENIED.search(clause) or _QUESTION.match(page.text, at))
        doubted = doubted and not _TAKEN_AS_FACT.search(clause)
        if not (
            doubted or _PRINTING.search(before) or (script and script.start() < at < script.end())
        ):
            kept.append((clue, is_told))
    settled = any(_settles(clue) for clue, is_told in kept if not is_told)
    return [clue for clue, is_told in kept if not (is_told and settled)]


def _sentence_before(page: Page, position: int) -> str:
    """From the start of the line, or of the one above if this one goes on from it."""
    index = page.index(position)
    start = page.start(index)
    if index and re.match(r"[a-z]+[ ,]", page.line(index)):
        above = _CLAUSE_START.split(page.line(index - 1) + " ")[-1]
        start -= len(above) if _PLAIN_WORDS.fullmatch(above) else 0
    return page.text[max(start, position - REACH) : position]


def _settles(clue: Clue) -> bool:
    if clue.role in _NO_OUTCOME or clue.excused:
        return False
    if clue.role in (Role.STATUS, Role.CLOSING):
        return clue.signal is not None
    return clue.source != STATED

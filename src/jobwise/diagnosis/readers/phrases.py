"""Tables of what tools say, and the one way to find their entries on a page.

An entry reads `before<<literal>>after`. The literal is searched for; the two patterns must then
match right beside it, within `REACH` characters. Without the marks, all of it is literal. `^` at
the very start and `$` at the very end ask for the start and end of a line. Named groups fill the
message's fields of the same name. Where entries overlap, the earlier in the table wins. A literal
of three words or more, unless it is about a signal, may start in either case.
"""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from msgspec.structs import replace

from jobwise.diagnosis.readers.page import REACH, Page
from jobwise.diagnosis.readers.signals import signal_number
from jobwise.model.messages import Message, Weight

SCHEDULERS = ("Slurm", "HTCondor", "PBS", "Maui", "Grid Engine", "LSF")
MOST_TRIED = 1000  # occurrences of one literal, from each end of a page
MOST_KEPT = 8
MOST_RECORDS = 20_000  # a scheduler's log may tell of many jobs, and each counts
# For entries whose words a healthy program prints as well.
AFTER_ALARM = r"(?i:error|fatal|abort|fail).{0,120}?"
BEFORE_ALARM = r"(?=.{0,80}?(?i:error|fatal|abort|exit))"
Groups = dict[str, str]
Reading = Callable[[Message, Groups], Message | None]

_SPEAKER = re.compile(r"(?:\S*/)?([\w.+-]+): ")
_RANK = re.compile(
    r"(?<![\w-])(?<!local )(?:[Rr]ank|RANK|MPI process|PE|[Pp]roc(?:essor)?:?)["
    r" :=#]{0,2}(\d{1,7})\b"
    r"|\[(?:cli_|[\w.-]+:mpi_rank_|[\w.-]+\]\[)(\d{1,7})\]|\[(\d{1,7})(?:\]PETSC"
    r"|#\d+:\d+@|:[\w.-]+\] )|\bp(\d{1,7})_\d+: p4_error"
)


class Phrase(NamedTuple):
    before: str
    literal: str
    after: str
    message: Message
    reading: Reading | None  # for what a table cannot say; may refuse the match
    least: int


def says(
    source: str,
    weight: Weight,
    cause: str,
    meaning: str | None,
    *entries: str,
    reading: Reading | None = None,
    least: int = 1,
    **fields: Any,
) -> list[Phrase]:
    message = Message(cause, source, (), weight, meaning, **fields)
    phrases = []
    for entry in entries:
        before, marked, rest = entry.partition("<<")
        literal, _, after = rest.partition(">>") if marked else (entry, "", "")
        phrases.append(Phrase(before if marked else "", literal, after, message, reading, least))
    return phrases


def read_phrases(page: Page, table: Iterable[Phrase]) -> Iterator[Message]:
    taken = bytearray(len(page.text) + 1)
    for phrase in table:
        source, weight = phrase.message.source, phrase.message.weight
        is_sentence = phrase.literal.strip().count(" ") > 1 and weight != "signal"
        hits = (page.find_either_case if is_sentence else page.find)(phrase.literal)
        most = MOST_RECORDS if source in (*SCHEDULERS, "job") else MOST_TRIED
        tried = [*islice(hits, most), *deque(hits, most)]
        free = (hit for hit in tried if taken.find(1, *hit.span()) < 0)
        found = [match for hit in free if (match := _match(page, phrase, hit))]
        if len(found) < phrase.least:
            continue
        for number, (start, hit, end, groups) in enumerate(found):
            if most == MOST_RECORDS or not MOST_KEPT <= number < len(found) - MOST_KEPT:
                if not (message := _message(page, phrase, start, hit, end, groups)):
                    continue
                yield message
            # bash's words for a missing command and a missing input differ only by the status.
            if weight != "detail" and not (
                source == "shell" and phrase.literal == ": No such file"
            ):
                taken[hit:end] = b"\1" * (end - hit)


def _match(page: Page, phrase: Phrase, hit: re.Match[str]) -> tuple[int, int, int, Groups] | None:
    start, end = hit.span()
    groups: dict[str, str | None] = {}
    if after := phrase.after.removesuffix("$"):
        if not (match := re.compile(after).match(page.text, end, end + 2 * REACH)):
            return None
        end, groups = match.end(), match.groupdict()
    if before := phrase.before.removeprefix("^"):
        whole_line = before != phrase.before
        near = page.text[max(start - REACH, whole_line * page.start(page.index(start))) : start]
        if not (match := (re.match if whole_line else re.search)(f"(?:{before})\\Z", near)):
            return None
        start, groups = start - len(match[0]), groups | match.groupdict()
    if phrase.before.startswith("^") and page.start(page.index(start)) != start:
        return None
    if phrase.after.endswith("$") and page.start(page.index(end - 1) + 1) > end + 1:
        return None
    return start, hit.start(), end, {name: text for name, text in groups.items() if text}


def _message(
    page: Page, phrase: Phrase, start: int, hit: int, end: int, groups: Groups
) -> Message | None:
    fields: dict[str, Any] = {n: groups[n] for n in ("subject", "detail", "node") if n in groups}
    fields |= {n: int(groups[n]) for n in ("rank", "pid", "status", "code") if n in groups}
    for name in groups.keys() & {"address", "stack_pointer"}:
        fields[name] = 0 if "nil" in groups[name] else int(groups[name], 16)
    if "signal" in groups:
        if (number := signal_number(groups["signal"])) is None:
            return None
        fields["signal"] = number
    message = placed(page, replace(phrase.message, **fields), start, end, hit)
    return phrase.reading(message, groups) if phrase.reading else message


def placed(page: Page, message: Message, start: int, end: int, at: int | None = None) -> Message:
    """The message, with all that its place on the page tells."""
    at = start if at is None else at
    quote = page.quote(start, end)
    speaker, rank = _SPEAKER.match(quote), message.rank
    if rank is None:
        rank = page.label(at)
    if rank is None and message.source not in SCHEDULERS and (named := _RANK.search(quote)):
        rank = int(named[named.lastindex or 0])
    survivable = message.weight == "error"
    return replace(
        message,
        quote=message.quote or (quote,),
        speaker=speaker[1] if speaker else None,
        rank=rank,
        lines_after=page.lines_after(end - 1),
        excused=message.excused
        or (survivable and page.excused(start, end))
        or (message.source == "cuda" and page.is_warning(at)),
        outlived=page.outlived(end - 1),
        position=at,
        line=page.number(start),
    )

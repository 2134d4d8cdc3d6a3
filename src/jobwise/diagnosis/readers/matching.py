"""Finds signatures on a page.

A signature's `text` is searched for, however it was wrapped. Its patterns are tried only there, and
reach a bounded way, so reading takes linear time.
"""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from msgspec.structs import replace

from jobwise.diagnosis.readers.page import REACH, Page
from jobwise.diagnosis.readers.refinements import REFINEMENTS, Groups
from jobwise.diagnosis.readers.signals import signal_number
from jobwise.diagnosis.signatures.format import Signature
from jobwise.model.failure.clues import SCHEDULERS, Clue, Line, Role, Trait

MOST_TRIED = 1000  # occurrences of one text, from each end of a page
MOST_KEPT = 8
MOST_RECORDS = 20_000  # a scheduler's log may tell of many jobs, and each counts

_SURVIVABLE = (Role.REASON, Role.CONSEQUENCE, Role.ERROR)  # if a healthy run said the same
_SPEAKER = re.compile(r"(?:\S*/)?([\w.+-]+): ")
_SHELLS_OWN = re.compile(r"\S+: (?:(?:line )?\d+|fork): ")
_WARNS = re.compile(r"(?i)warning\W{0,2}:")
_RANK = re.compile(
    r"(?<![\w-])(?<!local )(?:[Rr]ank|RANK|MPI process|PE|[Pp]roc(?:essor)?:?)["
    r" :=#]{0,2}(\d{1,7})\b"
    r"|\[(?:cli_|[\w.-]+:mpi_rank_|[\w.-]+\]\[)(\d{1,7})\]|\[(\d{1,7})(?:\]PETSC"
    r"|#\d+:\d+@|:[\w.-]+\] )|\bp(\d{1,7})_\d+: p4_error"
)
_NUMBERS = dict.fromkeys(("rank", "pid", "status", "code"), re.compile(r"-?\d{1,12}"))
_ADDRESS = re.compile(r"(?:0x)?[0-9a-fA-F]{1,16}")


class _Match(NamedTuple):
    start: int
    hit: int  # where the signature's text starts
    end: int
    groups: Groups


def read_signatures(page: Page, signatures: Iterable[Signature]) -> Iterator[Clue]:
    taken = bytearray(len(page.text) + 1)
    for signature in signatures:
        # Versions of a tool differ in whether a sentence starts with a capital.
        is_sentence = signature.text.strip().count(" ") > 1 and signature.role != Role.SIGNAL
        hits = (page.find_either_case if is_sentence else page.find)(signature.text)
        most = MOST_RECORDS if signature.source in (*SCHEDULERS, "job") else MOST_TRIED
        tried = [*islice(hits, most), *deque(hits, most)]
        free = (hit for hit in tried if taken.find(1, *hit.span()) < 0)
        found = [match for hit in free if (match := _match(page, signature, hit))]
        if len(found) < signature.least:
            continue
        for number, match in enumerate(found):
            if most == MOST_RECORDS or not MOST_KEPT <= number < len(found) - MOST_KEPT:
                if not (clue := _clue(page, signature, match)):
                    continue
                yield clue
            if signature.role != Role.DETAIL and Trait.FILE_OR_COMMAND not in signature.traits:
                taken[match.hit : match.end] = b"\1" * (match.end - match.hit)


def _match(page: Page, signature: Signature, hit: re.Match[str]) -> _Match | None:
    start, end = hit.span()
    groups: dict[str, str | None] = {}
    if after := signature.after.removesuffix("$"):
        if not (match := re.compile(after).match(page.text, end, end + 2 * REACH)):
            return None
        end, groups = match.end(), match.groupdict()
    if before := signature.before.removeprefix("^"):
        whole_line = before != signature.before
        line_start = page.start(page.index(start)) if whole_line else 0
        near = page.text[max(start - REACH, line_start) : start]
        if not (match := (re.match if whole_line else re.search)(f"(?:{before})\\Z", near)):
            return None
        start, groups = start - len(match[0]), groups | match.groupdict()
    if signature.before.startswith("^") and page.start(page.index(start)) != start:
        return None
    if signature.after.endswith("$") and page.start(page.index(end - 1) + 1) > end + 1:
        return None
    if signature.pattern:
        forms = page.quote(hit.start(), hit.end() - 1), page.as_printed(page.index(hit.start()))
        if not (
            match := next(filter(None, (re.search(signature.pattern, x) for x in forms)), None)
        ):
            return None
        groups |= match.groupdict()
    if signature.role == Role.NOISE and not signature.after:
        end = page.around(start, end)[1]  # with the errno that such a line often ends in
    return _Match(start, hit.start(), end, {name: text for name, text in groups.items() if text})


def _clue(page: Page, signature: Signature, match: _Match) -> Clue | None:
    groups = match.groups
    fields: dict[str, Any] = {n: groups[n] for n in ("subject", "detail", "node") if n in groups}
    fields |= {
        n: int(groups[n]) for n, form in _NUMBERS.items() if form.fullmatch(groups.get(n, ""))
    }
    for name in groups.keys() & {"address", "stack_pointer"}:
        fields[name] = int(groups[name], 16) if _ADDRESS.fullmatch(groups[name]) else 0  # "(nil)"
    if "signal" in groups:
        if (number := signal_number(groups["signal"])) is None:
            return None
        fields["signal"] = number
    clue = Clue(
        signature.cause,
        signature.source,
        (),
        signature.role,
        _filled(signature.meaning, groups),
        _filled(signature.advice, groups),
        signature.id,
        traits=signature.traits,
        subject=signature.subject,
        status=0 if signature.role == Role.SUCCESS and signature.source != "program" else None,
        statuses=signature.statuses,
        signal=signature.signal,
        code=signature.code,
    )
    if _is_only_a_warning(page, signature, match):
        fields["role"] = Role.HINT
    clue = placed(page, replace(clue, **fields), match.start, match.end, match.hit)
    refined = REFINEMENTS[signature.refine](clue, groups) if signature.refine else clue
    if refined and refined.role == Role.STATUS and refined.status == 0:
        return replace(refined, role=Role.SUCCESS)
    return refined


def _is_only_a_warning(page: Page, signature: Signature, match: _Match) -> bool:
    """Words that end a program in its example, and here stand in a warning."""
    if signature.role != Role.REASON or signature.source in SCHEDULERS:
        return False
    is_meant = Trait.FINAL in signature.traits or "warn" in signature.example.lower()
    return not is_meant and bool(_WARNS.search(page.opening(match.start)))


def _filled(template: str | None, groups: Groups) -> str | None:
    """The rules fill in who, and the subject and detail, which a refinement may change."""
    own = {name: text for name, text in groups.items() if name not in ("subject", "detail")}
    return template and re.sub(r"\{(\w+)\}", lambda name: own.get(name[1], name[0]), template)


def placed(page: Page, clue: Clue, start: int, end: int, at: int | None = None) -> Clue:
    """The clue, with all that its place on the page tells."""
    at = start if at is None else at
    quote = page.quote(start, end)
    speaker, rank = _SPEAKER.match(quote), clue.rank
    if rank is None:
        rank = page.label(at)
    if rank is None and clue.source not in SCHEDULERS and (named := _RANK.search(quote)):
        rank = int(named[named.lastindex or 0])
    return replace(
        clue,
        quote=clue.quote or (quote,),
        passage=clue.passage or tuple(Line(page.number(start), x) for x in clue.quote or (quote,)),
        traits=(*clue.traits, Trait.FROM_A_SHELL) if _SHELLS_OWN.match(quote) else clue.traits,
        speaker=speaker[1] if speaker else None,
        rank=rank,
        lines_after=page.lines_after(end - 1),
        work_after=page.work_after(page.index(end - 1)),
        excused=clue.excused
        or page.as_printed(page.index(at)).startswith(("+ ", "++ "))  # a script, as it is run
        or (clue.role == Role.ERROR and page.excused(start, end))
        or (clue.source == "cuda" and page.is_warning(at))
        or (
            clue.role in _SURVIVABLE
            and clue.source not in SCHEDULERS
            and page.is_routine(page.index(at))
        ),
        outlived=page.outlived(end - 1),
        position=at,
        until=max(end - 1, at),
        line=page.number(start),
    )

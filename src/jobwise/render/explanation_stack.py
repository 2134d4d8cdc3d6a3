"""A stack as a few aligned lines that lead with the user's own code."""

import re
from collections.abc import Sequence
from itertools import groupby, takewhile
from typing import Literal, NamedTuple

from jobwise.diagnosis.rules.words import shortened
from jobwise.model.failure.frames import is_own, location, mpi_call, own_frame
from jobwise.model.failure.trace import Frame
from jobwise.model.text import counted, one_line

Role = Literal["lead", "own", "folded"]
LONGEST_CYCLE = 8
LEAST_SOURCE = 40
_FORTRAN = (".f", ".f90", ".f03", ".f08")
_PYTHON = ("Py", "_Py")
_PRIVATE_PREFIX = re.compile(r"^_+(?:(?:GI|libc|IO)_+)*")


class _Row(NamedTuple):
    name: str
    place: str = ""
    detail: str = ""
    role: Role = "folded"
    values: str = ""


def stack_lines(
    frames: Sequence[Frame],
    python_frames: Sequence[Frame],
    most: int | None,
    width: int | None = None,
) -> list[tuple[str, Role]]:
    """A stack in about `most` lines; with None, all but what a recursion repeats.

    Variables that would not fit in `width` get a line of their own.
    """
    if most is None:
        rows = _rows(frames, everything=True)
        if python_frames:
            rows += [_Row("called from Python:"), *_rows(python_frames, everything=True)]
    else:
        rows = _rows(_above_main(frames), everything=False)
        if python_frames:
            rows = _called_from_python(frames) + _rows(python_frames, everything=False)
        if len(rows) > most + 1:
            rows = [*rows[:most], _Row("...")]
    columns = [row for row in rows if row.place]
    names = max((len(row.name) for row in columns), default=0)
    places = max((len(row.place) for row in columns if row.detail or row.values), default=0)
    lines = []
    for row in rows:
        start = f"{row.name:{names}}   {row.place:{places}}    "
        if width and most is not None:
            row = row._replace(detail=shortened(row.detail, max(width - len(start), LEAST_SOURCE)))
        texts = [start + f"{row.detail}     {row.values}".strip()]
        if width and len(texts[0]) > width and row.detail and row.values:
            indent = min(len(start), max(width - len(row.values), 2))
            texts = [start + row.detail, " " * indent + row.values]
        lines += [(text.rstrip(), row.role) for text in texts]
    return lines


def _above_main(frames: Sequence[Frame]) -> Sequence[Frame]:
    for position, frame in enumerate(frames):
        if position and frame.function == "main" and (frame.file or "").lower().endswith(_FORTRAN):
            return frames[:position]  # the compiler's stub
        if frame.function in ("main", "MAIN__"):
            return frames[: position + 1]
        if (frame.function or "").startswith("__libc_start") and position:
            return frames[:position]
    return frames


def _called_from_python(frames: Sequence[Frame]) -> list[_Row]:
    """An extension's own frames; further out there is only the interpreter."""
    inner = list(takewhile(lambda frame: not (frame.function or "").startswith(_PYTHON), frames))
    if own_frame(inner):
        return _rows(inner, everything=False)[:3]
    return [_folded(inner[:1])] if inner else []


def _rows(frames: Sequence[Frame], everything: bool) -> list[_Row]:
    lead = own_frame(frames)
    items = _without_recursion(frames)
    rows: list[_Row] = []
    runs = [
        (shown, list(run))
        for shown, run in groupby(
            items, lambda item: everything or lead is None or isinstance(item, str) or is_own(item)
        )
    ]
    for number, (shown, run) in enumerate(runs):
        if shown:
            for nameless, part in groupby(run, _nameless_in):
                same = list(part)
                if nameless and len(same) > 1 and not everything:
                    rows.append(_folded([item for item in same if isinstance(item, Frame)]))
                    continue
                rows += [
                    _Row(item) if isinstance(item, str) else _row(item, item is lead, everything)
                    for item in same
                ]
        elif number < len(runs) - 1:  # what lies below main is of no interest
            rows.append(_folded([item for item in run if isinstance(item, Frame)]))
    return rows


def _nameless_in(item: Frame | str) -> str | None:
    """The module of a frame that has neither a name nor a line."""
    return None if isinstance(item, str) or item.function or item.line else item.module or "?"


def _row(frame: Frame, is_lead: bool, everything: bool) -> _Row:
    name = one_line(frame.function or "??")
    if not everything:
        name = shortened(_bare(name), 40)
    detail = values = ""
    if is_lead or everything:
        source = " ".join((frame.source or "").split())
        used = set(re.findall(r"\w+", source.lower()))
        variables = [v for v in frame.variables if everything or v.name.lower() in used]
        variables.sort(key=lambda variable: variable.value != "NULL")
        if not everything:
            variables = variables[:3]
        values = ", ".join(
            f"{v.name} = {shortened(v.value, 200 if everything else 32)}" for v in variables
        )
        detail = one_line(shortened(source, 200 if everything else 72))
    role: Role = "lead" if is_lead else "own" if is_own(frame) else "folded"
    return _Row(name, one_line(location(frame) or "?"), detail, role, one_line(values))


def _folded(run: list[Frame]) -> _Row:
    """Library frames as one line, named after the call that entered them."""
    call = mpi_call(run)
    entry = run[call[0]] if call else run[-1]
    name = call[1] if call else _PRIVATE_PREFIX.sub("", _bare(entry.function or "??"))
    place = (entry.module or "").rpartition("/")[2] or location(entry) or "?"
    inside = f"({counted(len(run), 'frame')})" if len(run) > 1 else ""
    return _Row(shortened(one_line(name), 40), one_line(place), inside)


def _without_recursion(frames: Sequence[Frame]) -> list[Frame | str]:
    keys = [(f.function, f.file, f.line) if f.line else (f.module, f.offset) for f in frames]
    items: list[Frame | str] = []
    at = 0
    while at < len(frames):
        for period in range(1, LONGEST_CYCLE + 1):
            end = at + period
            while end < len(keys) and keys[end] == keys[end - period]:
                end += 1
            if (repeats := (end - at) // period) >= 4:
                what = "that call" if period == 1 else f"those {period} calls"
                at_least = "at least " if end == len(keys) else ""
                items += [*frames[at : at + period], f"... {what} {at_least}{repeats:,} times"]
                at = end if end == len(keys) else at + repeats * period
                break
        else:
            items.append(frames[at])
            at += 1
    return items


def _bare(name: str) -> str:
    """A C++ name without its template arguments and parameters."""
    kept, depth = [], 0
    for character in name.replace("(anonymous namespace)::", ""):
        depth += character in "<("
        if depth == 0:
            kept.append(character)
        depth -= depth > 0 and character in ">)"
    return name if "operator" in name else "".join(kept).removesuffix(" const") or name

"""A `Diagnosis` as text for a terminal, and as JSON.

The answer comes first and fits one screen. Every string may hold users' text, so each passes
through `one_line` before any colour is added.
"""

import textwrap
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import msgspec

from jobwise.model.failure.diagnosis import Diagnosis, UsageReport
from jobwise.model.failure.frames import is_own
from jobwise.model.failure.trace import Frame
from jobwise.model.text import counted, one_line
from jobwise.model.units import format_duration, format_size
from jobwise.render.explanation_stack import stack_lines

WIDTH, HEIGHT = 100, 24
BOLD, DIM, RED, GREEN, YELLOW, CYAN = "1", "2", "1;31", "1;32", "1;33", "36"


class _Pen(NamedTuple):
    color: bool
    width: int | None

    def paint(self, text: str, style: str) -> str:
        return f"\x1b[{style}m{text}\x1b[0m" if self.color and style else text

    def wrap(self, text: str, label: str = "") -> list[str]:
        """Wraps text. A command in backquotes stays on one line, so that it can be copied."""
        pieces = one_line(text).split("`")
        pieces[1::2] = [piece.replace(" ", "\0") for piece in pieces[1::2]]
        lines = textwrap.wrap(
            "`".join(pieces),
            min(self.width or WIDTH, WIDTH),
            initial_indent=label,
            subsequent_indent=" " * len(label),
            break_long_words=False,
            break_on_hyphens=False,
        )
        return [line.replace("\0", " ") for line in lines]


class _Room(NamedTuple):
    """The most lines, or items, of each part."""

    quotes: int
    passages: int
    frames: int
    groups: int
    remarks: int
    advice: int


_ALL = _Room(*[1 << 30] * 6)
# Tried in turn, until the answer fits.
_ROOMS = (
    *(_Room(8, passages, 8, 6, 12, 6) for passages in (12, 10, 8)),
    *(_Room(8, passages, 4, 6, 6, 4) for passages in (8, 7, 6)),
    *(_Room(6, passages, 3, 4, 4, 3) for passages in (6, 5, 4, 2)),
    _Room(4, 0, 3, 3, 3, 3),
    _Room(2, 0, 2, 2, 2, 2),
    _Room(1, 0, 1, 1, 1, 1),
)


def explanation_json(diagnosis: Diagnosis) -> dict[str, object]:
    commands = [f"{each.command}: {each.purpose}" for each in diagnosis.suggestions]
    return {
        "cause": diagnosis.cause,
        "summary": diagnosis.summary,
        "confidence": diagnosis.confidence,
        "signal": diagnosis.signal,
        "rank": diagnosis.rank,
        "node": diagnosis.node,
        "frames": _frames_json(diagnosis.frames),
        "evidence": [
            *diagnosis.quotes,
            *chain(*diagnosis.passages),
            *diagnosis.evidence,
            *diagnosis.notes,
        ],
        "advice": [*diagnosis.advice, *commands],
        "also": [explanation_json(other) for other in diagnosis.also],
        "place": diagnosis.place,
        "signature": diagnosis.signature,
        "python_frames": _frames_json(diagnosis.python_frames),
        "stacks": [
            {"who": g.who, "where": g.where, "count": g.count, "frames": _frames_json(g.frames)}
            for g in diagnosis.stacks
        ],
        "differences": [difference.text for difference in diagnosis.differences],
        "usage": diagnosis.usage and _usage_json(diagnosis.usage),
        "tasks": None
        if diagnosis.count is None
        else {"count": diagnosis.count, "indices": list(diagnosis.indices)},
    }


def _frames_json(frames: tuple[Frame, ...]) -> list[dict[str, object]]:
    return [
        msgspec.structs.asdict(frame) | {"variables": {v.name: v.value for v in frame.variables}}
        for frame in frames
    ]


def _usage_json(usage: UsageReport) -> dict[str, object]:
    return {
        "elapsed_s": usage.elapsed,
        "time_limit_s": usage.time_limit,
        "cpu_s": usage.cpu_seconds,
        "cpus": usage.cpus,
        "peak_memory_bytes": usage.peak_memory,
        "memory_limit_bytes": usage.memory_limit,
        "gpu_peak_memory_bytes": usage.gpu_peak_memory,
        "gpu_use_percent": usage.gpu_use,
    }


def explanation_text(
    diagnosis: Diagnosis, *, verbose: bool = False, color: bool = False, width: int | None = None
) -> str:
    """A diagnosis as text. With no terminal's `width`, the summary stays on one line."""
    pen = _Pen(color, width)
    if verbose:
        return _text(diagnosis, _ALL, pen)
    fitting = (
        room
        for room in _ROOMS
        if _height(_text(diagnosis, room, _Pen(False, width)), width) <= HEIGHT
    )
    return _text(diagnosis, next(fitting, _ROOMS[-1]), pen)


def _height(text: str, width: int | None) -> int:
    """A terminal wraps long lines."""
    return sum(max(-(-len(line) // width), 1) if width else 1 for line in text.split("\n"))


def _text(diagnosis: Diagnosis, room: _Room, pen: _Pen) -> str:
    verbose = room is _ALL
    tone = {"ok": GREEN, "waiting": YELLOW, "cancelled": YELLOW}.get(diagnosis.cause, RED)
    groups = [other for other in diagnosis.also if other.count is not None]
    opening = pen.wrap(diagnosis.summary) if pen.width else [one_line(diagnosis.summary)]
    blocks = [[pen.paint(line, tone) for line in opening]]
    if groups:
        shown = groups if verbose else groups[: min(room.groups, 3)]
        blocks += [_task_group(group, verbose, pen) for group in shown]
        if len(shown) < len(groups):
            blocks.append([f"--verbose shows {counted(len(groups) - len(shown), 'more group')}."])
    else:
        blocks.append(_quotes(diagnosis.quotes[: room.quotes], pen))
        if diagnosis.cause != "hang":  # whose frames are those of one of its groups
            blocks.append(_stack(diagnosis, verbose, pen, room.frames))
        blocks.append(list(_stack_groups(diagnosis, room, pen)))
        blocks.append(_passages(diagnosis, room.passages, pen))
    blocks.append(_at_most(list(_remarks(diagnosis, verbose, pen)), room.remarks))
    if verbose and not groups:
        for other in diagnosis.also:
            detail = _stack(other, False, pen) if other.frames != diagnosis.frames else []
            blocks.append(
                [*pen.wrap(other.summary, "Also: "), *_quotes(other.quotes, pen), *detail]
            )
    blocks.append(list(_next_steps(diagnosis, room.advice, pen)))
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _at_most(remarks: list[list[str]], most: int) -> list[str]:
    more = ["--verbose shows more."] if len(remarks) > most else []
    return [*chain(*remarks[:most]), *more]


def _stack(diagnosis: Diagnosis, verbose: bool, pen: _Pen, most: int = 8) -> list[str]:
    room = pen.width and pen.width - 2
    lines = stack_lines(diagnosis.frames, diagnosis.python_frames, None if verbose else most, room)
    styles = {"lead": BOLD, "own": "", "folded": DIM}
    return [pen.paint(f"  {text}", styles[role]) for text, role in lines]


def _quotes(quotes: Sequence[str], pen: _Pen) -> list[str]:
    return [f"  {pen.paint('>', DIM)} {one_line(quote.expandtabs())}" for quote in quotes]


def _passages(diagnosis: Diagnosis, most: int, pen: _Pen) -> list[str]:
    """Each gets an equal share of the lines, and the best ones what is left."""
    passages = diagnosis.passages[: max(most // 2, 1)]
    places = sorted((n, p) for p, passage in enumerate(passages) for n in range(len(passage)))
    lines = [passages[p][n] for n, p in sorted(places[:most], key=lambda place: place[::-1])]
    return ["These lines may matter too:", *_quotes(lines, pen)] if lines else []


def _stack_groups(diagnosis: Diagnosis, room: _Room, pen: _Pen) -> Iterator[str]:
    groups, verbose = diagnosis.stacks[: room.groups], room is _ALL
    for group in groups:
        yield f"  {pen.paint(one_line(group.who), BOLD)} {one_line(group.where)}"
        own = [frame for frame in group.frames if frame.line and is_own(frame)]
        if verbose or (len(groups) <= 3 and room.frames >= 3):
            for text, _ in stack_lines(
                group.frames if verbose else own[:3], (), None if verbose else 3
            ):
                yield pen.paint(f"      {text}", DIM)
    if len(groups) < len(diagnosis.stacks):
        yield f"  and {counted(len(diagnosis.stacks) - len(groups), 'more place')} (see --verbose)"


def _task_group(group: Diagnosis, verbose: bool, pen: _Pen) -> list[str]:
    others = (group.count or 1) - 1
    like = (
        f" Likewise {counted(others, 'other task' if group.indices else 'other job')}."
        if others
        else ""
    )
    stack = _stack(group, False, pen, most=8 if verbose else 2)
    quotes = _quotes(group.quotes[-2:] if group.cause == "nonzero-exit" else group.quotes[:2], pen)
    if stack:  # an exception's text says as much as its place
        quotes = quotes[-1:] if group.cause == "uncaught-exception" else []
    return [*pen.wrap(group.summary + like), *stack, *quotes]


def _remarks(diagnosis: Diagnosis, verbose: bool, pen: _Pen) -> Iterator[list[str]]:
    if diagnosis.confidence != "certain" and diagnosis.cause != "unknown":
        what = "outcome" if diagnosis.cause == "ok" else "cause"
        yield [f"This {what} is {diagnosis.confidence}, not certain."]
    for note in (*(diagnosis.evidence if verbose else ()), *diagnosis.notes):
        yield pen.wrap(note)
    every = [difference.text for difference in diagnosis.differences]
    differences = every if verbose else diagnosis.difference_lines
    for difference in differences if verbose else differences[:3]:
        yield pen.wrap(difference)
    if not verbose and (more := len(differences[3:])):
        yield [f"--verbose shows {counted(more, 'more difference')} from your shell."]
    if not verbose:
        for other in [other for other in diagnosis.also if _says_more(other, diagnosis)][:2]:
            place = f" at {other.place}" if other.frames and other.place else ""
            label = "Perhaps related: " if other.confidence == "possible" else "Also: "
            yield pen.wrap(f"{other.summary.removesuffix('.')}{place}.", label)
    usage = diagnosis.usage
    slight = (
        usage and diagnosis.cause != "ok" and (usage.elapsed or 0) < 1 and not usage.peak_memory
    )
    if usage and (verbose or not slight) and (used := usage_text(usage)):
        yield [pen.paint(used, DIM)]


def _says_more(other: Diagnosis, main: Diagnosis) -> bool:
    same_crash = other.frames and other.frames == main.frames
    return other.count is None and not same_crash and other.summary[1:] not in main.summary


def usage_text(usage: UsageReport) -> str | None:
    """`Used 1.2 GiB of memory (of 4 GiB) and 3 s of CPU time (48% of 2 CPUs).`"""
    parts = []
    if usage.peak_memory:
        asked = f" (asked for {format_size(usage.memory_limit)})" if usage.memory_limit else ""
        parts.append(f"{format_size(usage.peak_memory)} of memory at most{asked}")
    if usage.cpu_seconds is not None:
        share = ""
        if usage.cpus and usage.elapsed and usage.elapsed >= 1:
            busy = usage.cpu_seconds / usage.elapsed / usage.cpus
            share = f" ({busy:.0%} of {counted(usage.cpus, 'CPU')})"
        parts.append(f"{format_duration(usage.cpu_seconds)} of CPU time{share}")
    if usage.gpu_peak_memory is not None:
        use = (
            "" if usage.gpu_use is None else f" (the GPU was busy {usage.gpu_use:.0f}% of the time)"
        )
        parts.append(f"{format_size(usage.gpu_peak_memory)} of GPU memory{use}")
    return f"Used {' and '.join(parts)}." if parts else None


def _next_steps(diagnosis: Diagnosis, most: int, pen: _Pen) -> Iterator[str]:
    margin = " " * len("Next: ")
    lines = [line for advice in diagnosis.advice[:most] for line in pen.wrap(advice, margin)]
    commands = [one_line(each.command) for each in diagnosis.suggestions]
    width = max(map(len, commands), default=0)
    for command, each in zip(commands, diagnosis.suggestions, strict=True):
        lines.append(f"{margin}{pen.paint(command.ljust(width), CYAN)}    {each.purpose}")
    for number, line in enumerate(lines):
        yield line if number else pen.paint("Next:", BOLD) + line[len("Next:") :]

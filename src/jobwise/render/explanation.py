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
from jobwise.model.job.progress import progress_json
from jobwise.model.text import counted, first_few, one_line
from jobwise.model.units import format_duration, format_size
from jobwise.render.explanation_stack import stack_lines

WIDTH, HEIGHT = 100, 24
_MOST_GROUPS, _LEAST_REMARKS, _LONGEST_COMMAND = 10, 3, 300
_NO_CAUSE = ("nonzero-exit", "unknown")  # so there is none to doubt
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
    groups = diagnosis.groups
    if not groups and diagnosis.cause not in ("ok", "waiting", "unknown"):
        jobs = (diagnosis.job,) if diagnosis.job else ()
        groups = (msgspec.structs.replace(diagnosis, count=1, jobs=jobs),)
    return _json(diagnosis) | {"groups": list(map(_group_json, groups))}


def _group_json(group: Diagnosis) -> dict[str, object]:
    members = {"count": group.count, "jobs": list(group.jobs)}
    return _json(group) | members | {"shared": list(group.shared), "rerun": group.rerun}


def _json(diagnosis: Diagnosis) -> dict[str, object]:
    commands = [f"{each.command}: {each.purpose}" for each in diagnosis.suggestions]
    return {
        "cause": diagnosis.cause,
        "summary": diagnosis.summary,
        "confidence": diagnosis.confidence,
        "signal": diagnosis.signal,
        "rank": diagnosis.rank,
        "node": diagnosis.node,
        "bad_nodes": list(diagnosis.bad_nodes),
        "frames": _frames_json(diagnosis.frames),
        "evidence": [
            *diagnosis.quotes,
            *chain(*diagnosis.passages),
            *diagnosis.evidence,
            *diagnosis.notes,
            *diagnosis.shared,
            *(sentence for group in diagnosis.groups for sentence in group.shared),
        ],
        "advice": [*diagnosis.advice, *commands],
        "also": list(map(_json, diagnosis.also)),
        "place": diagnosis.place,
        "signature": diagnosis.signature,
        "python_frames": _frames_json(diagnosis.python_frames),
        "stacks": [
            {"who": g.who, "where": g.where, "count": g.count, "frames": _frames_json(g.frames)}
            for g in diagnosis.stacks
        ],
        "differences": [difference.text for difference in diagnosis.differences],
        "usage": diagnosis.usage and _usage_json(diagnosis.usage),
        "progress": diagnosis.progress and progress_json(diagnosis.progress),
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
    groups = diagnosis.groups
    opening = pen.wrap(diagnosis.summary) if pen.width else [one_line(diagnosis.summary)]
    blocks = [[pen.paint(line, tone) for line in opening]]
    if groups:
        blocks += _groups(groups, room, pen)
    else:
        blocks.append(_quotes(diagnosis.quotes[: room.quotes], pen))
        if diagnosis.cause != "hang":  # whose frames are those of one of its groups
            blocks.append(_stack(diagnosis, verbose, pen, room.frames))
        blocks.append(list(_stack_groups(diagnosis, room, pen)))
        blocks.append(_passages(diagnosis, room.passages, pen))
    most = max(room.remarks, _LEAST_REMARKS) if groups else room.remarks
    blocks.append(_at_most(list(_remarks(diagnosis, verbose, pen)), most))
    if verbose and not groups:
        for other in diagnosis.also:
            detail = _stack(other, False, pen) if other.frames != diagnosis.frames else []
            blocks.append(
                [*pen.wrap(other.summary, "Also: "), *_quotes(other.quotes, pen), *detail]
            )
    blocks.append(list(_next_steps(diagnosis, room.advice, pen)))
    gap = "\n" if groups and room is _ROOMS[-1] else "\n\n"
    return gap.join("\n".join(block) for block in blocks if block)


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


def _groups(groups: Sequence[Diagnosis], room: _Room, pen: _Pen) -> list[list[str]]:
    """However little room there is, each of the largest keeps a few lines."""
    shown = groups if room is _ALL else groups[:_MOST_GROUPS]
    margin = " " * len(f"{max(group.count or 1 for group in shown):,} x ")
    inner = _Pen(pen.color, pen.width and max(pen.width - len(margin), 20))
    blocks = []
    for group in shown:
        first, *rest = _example(group, room, inner)
        count = pen.paint(f"{group.count or 1:,} x ".rjust(len(margin)), BOLD)
        blocks.append([count + first, *(margin + line for line in rest)])
    if left := groups[len(shown) :]:
        jobs = sum(group.count or 1 for group in left)
        blocks.append([f"--verbose shows {counted(len(left), 'more reason')}, of {jobs:,} more."])
    return blocks


def _example(group: Diagnosis, room: _Room, pen: _Pen) -> list[str]:
    verbose, is_tight = room is _ALL, room is _ROOMS[-1]
    doubt = " (possibly)" if group.confidence == "possible" and group.cause not in _NO_CAUSE else ""
    opening = group.summary.removesuffix(".") + doubt + "."
    lines = pen.wrap(opening) if pen.width and not is_tight else [one_line(opening)]
    # Of few lines, the one that matters is the one that gave the cause.
    at = next((n for n, x in enumerate(group.quotes) if (group.message or "\0")[:40] in x), 0)
    quotes = group.quotes[max(at + 1 - room.quotes, 0) :][: room.quotes]
    if group.cause in _NO_CAUSE:
        quotes = (*chain(*group.passages[:1]), *group.quotes)[-room.quotes :]
    lines += _quotes(quotes, pen)
    if not (is_tight and quotes):
        lines += _stack(group, verbose, pen, room.frames)
    elif group.frames and group.place:
        lines[0] = f"{lines[0].removesuffix('.')}, at {one_line(group.place)}."
    lines += _passages(group, room.passages, pen) if room.passages > 5 else []
    notes = group.notes if room.remarks > 3 or not quotes else ()
    notes = (*group.shared, *(x for x in notes if not x.startswith("This task has")))
    lines += chain(*map(pen.wrap, notes[: None if verbose else room.remarks + len(group.shared)]))
    lines += chain(*map(pen.wrap, group.advice[: room.advice - 2])) if room.advice > 2 else []
    if group.rerun:
        is_shown = verbose or len(group.rerun) <= _LONGEST_COMMAND
        command = pen.paint(one_line(group.rerun), CYAN) if is_shown else "see --verbose"
        lines.append(f"Rerun: {command}")
    if verbose and len(group.jobs) > 1:
        lines += pen.wrap(first_few(group.jobs, 200), "Jobs: ")
    return lines


def _remarks(diagnosis: Diagnosis, verbose: bool, pen: _Pen) -> Iterator[list[str]]:
    if diagnosis.confidence != "certain" and not (diagnosis.cause in _NO_CAUSE or diagnosis.groups):
        what = "outcome" if diagnosis.cause == "ok" else "cause"
        yield [f"This {what} is {diagnosis.confidence}, not certain."]
    for note in (
        *(diagnosis.evidence if verbose and not diagnosis.groups else ()),
        *diagnosis.notes,
    ):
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

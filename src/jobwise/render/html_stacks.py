"""Stacks for the page: one as rows, and many merged into a tree that forks where they part."""

from collections.abc import Sequence
from itertools import groupby, takewhile
from posixpath import basename
from typing import NamedTuple

from jobwise.diagnosis.rules.words import is_launcher, ranks
from jobwise.model.base import Value
from jobwise.model.failure.evidence import Evidence
from jobwise.model.failure.frames import is_own, location, mpi_call, own_frame
from jobwise.model.failure.trace import Frame, Snapshot, Stack
from jobwise.model.text import counted

MAX_FRAMES = 40  # in a row without a fork; the middle of a longer run is left out
MAX_BRANCHES = 24  # at one fork
MAX_FORKS = 16  # on one path


class StackRow(Value, frozen=True):
    """A frame, a run of library frames under the name of the call into them, or a remark."""

    name: str
    place: str = ""
    frame: Frame | None = None
    lead: bool = False
    folded: tuple["StackRow", ...] = ()
    times: int = 1


class Branch(Value, frozen=True):
    who: str
    rows: tuple[StackRow, ...]  # outermost first
    branches: tuple["Branch", ...] = ()
    crashed: bool = False  # the thread that got the signal is on this branch
    omitted: int = 0


class _ThreadStack(NamedTuple):
    snapshot: Snapshot
    node: str
    stack: Stack
    path: tuple[Frame, ...]  # outermost first


def stack_rows(frames: Sequence[Frame], *, lead: bool = True) -> tuple[StackRow, ...]:
    """The rows for a stack. `frames` and the rows are innermost first."""
    leading = own_frame(frames) if lead else None
    rows: list[StackRow] = []
    for own, group in groupby(frames, is_own):
        run = list(group)
        if own or (lead and leading is None):
            rows += _rows(run, leading)
        elif lead and rows and run[-1] is frames[-1]:
            break  # what lies below main is of no interest
        else:
            call = mpi_call(run)
            entry = run[call[0]] if call else run[-1]
            name = call[1] if call else entry.function or "??"
            if len(run) == 1:
                rows.append(StackRow(name, location(entry) or "", entry))
            else:
                place = f"{basename(entry.module or entry.file or '?')}, {len(run):,} frames"
                rows.append(StackRow(name, place, folded=_shortened(_rows(run, None))))
    return _shortened(rows)


def merged_tree(task: Evidence) -> tuple[Branch, ...]:
    """The crashes and the latest sample as one tree. Empty if there is only one stack."""
    found: dict[tuple[str, int], _ThreadStack] = {}
    for step in task.steps:
        # What crashes while it is being stopped says nothing about the job.
        before_stop = [s for s in step.trace.snapshots if not step.stop or s.at < step.stop.at]
        for snapshot in (*before_stop, *(step.trace.samples[-1] if step.trace.samples else ())):
            for stack in snapshot.stacks:
                if path := _path(stack):
                    thread = _ThreadStack(snapshot, step.node, stack, path)
                    found.setdefault((step.node, stack.thread), thread)
    threads = list(filter(_is_telling, found.values())) or list(found.values())
    return () if len(threads) == 1 and _crashed(threads) else _branches(threads, 0, 0)[0]


def _is_telling(thread: _ThreadStack) -> bool:
    own = any(map(is_own, thread.path)) and not is_launcher(thread.snapshot.process)
    return own or _crashed([thread])


def _rows(frames: Sequence[Frame], leading: Frame | None) -> list[StackRow]:
    runs = (list(run) for _, run in groupby(frames, _key))
    return [
        StackRow(
            first.function or "??",
            location(first) or "",
            first,
            first is leading,
            (),
            len(more) + 1,
        )
        for first, *more in runs
    ]


def _shortened(rows: list[StackRow]) -> tuple[StackRow, ...]:
    if len(rows) <= MAX_FRAMES:
        return tuple(rows)
    inner, outer = MAX_FRAMES // 2, MAX_FRAMES // 8
    left_out = sum(len(row.folded) or row.times for row in rows[inner:-outer])
    return (*rows[:inner], StackRow(f"{counted(left_out, 'more frame')}"), *rows[-outer:])


def _key(frame: Frame) -> tuple[object, ...]:
    return (
        (frame.function, frame.file, frame.line) if frame.function else (frame.module, frame.offset)
    )


def _path(stack: Stack) -> tuple[Frame, ...]:
    frames = stack.frames
    if stack.python_frames:
        # Python's frames say better than the interpreter's own what it was doing.
        native = takewhile(lambda frame: "python" not in basename(frame.module or "")[:9], frames)
        frames = (*native, *stack.python_frames)
    # Ranks in one MPI call are at one place, wherever the library has got to inside it.
    call = mpi_call(frames)
    outermost_first = frames[call[0] if call else 0 :][::-1]
    # Every thread starts in the C library, which is no news.
    return outermost_first[next((n for n, f in enumerate(outermost_first) if is_own(f)), 0) :]


def _branches(
    threads: list[_ThreadStack], depth: int, forks: int
) -> tuple[tuple[Branch, ...], int]:
    """The branches of those threads that go deeper than `depth`, and how many were left out."""
    groups: dict[tuple[object, ...], list[_ThreadStack]] = {}
    for thread in threads:
        if len(thread.path) > depth:
            groups.setdefault(_key(thread.path[depth]), []).append(thread)
    # The odd one out is usually the one that the others wait for.
    ordered = sorted(groups.values(), key=lambda group: (not _crashed(group), len(group)))
    kept = ordered[:MAX_BRANCHES] if forks < MAX_FORKS else []
    return tuple(_branch(group, depth, forks) for group in kept), len(ordered) - len(kept)


def _branch(threads: list[_ThreadStack], depth: int, forks: int) -> Branch:
    levels = zip(*(thread.path[depth:] for thread in threads), strict=False)
    shared = [at[0] for at in takewhile(lambda at: len(set(map(_key, at))) == 1, levels)]
    rows = stack_rows(shared[::-1], lead=False)[::-1]
    branches, omitted = _branches(threads, depth + len(shared), forks + 1)
    return Branch(_who(threads), rows, branches, _crashed(threads), omitted)


def _crashed(threads: list[_ThreadStack]) -> bool:
    return any(
        thread.snapshot.reason in ("fatal", "handled") and thread.stack is thread.snapshot.stacks[0]
        for thread in threads
    )


def _who(threads: list[_ThreadStack]) -> str:
    processes = {(t.node, t.snapshot.process.pid): t.snapshot.process for t in threads}.values()
    numbers = [process.rank for process in processes if process.rank is not None]
    names = sorted({basename(p.executable or "?") for p in processes if p.rank is None})
    parts = [ranks(numbers)] if numbers else []
    parts += names[:3] + (["others"] if len(names) > 3 else [])
    if len(threads) > len(processes):
        parts.append(counted(len(threads), "thread"))
    elif len(threads) == 1 and threads[0].stack.thread != threads[0].snapshot.process.pid:
        parts.append(f"thread {threads[0].stack.thread}")
    elif len(processes) > len(numbers) + len(names):
        parts.append(f"{len(processes)} processes")
    return ", ".join(parts)

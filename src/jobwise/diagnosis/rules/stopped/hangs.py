"""What a job was doing when we looked, and whether it could still get anywhere.

A hang is claimed only when nothing computed, nothing slept on a timer, and every thread stayed at
one place through all rounds of sampling.
"""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Literal

from jobwise.diagnosis.rules import words
from jobwise.diagnosis.rules.case import Case
from jobwise.diagnosis.rules.stopped.waits import SampledThread, place_of, threads_in
from jobwise.model.failure.diagnosis import StackGroup
from jobwise.model.failure.frames import is_own, location, own_frame
from jobwise.model.failure.trace import Snapshot
from jobwise.model.text import counted

Doing = Literal[
    "computing", "communicating", "sleeping", "input", "disk", "deadlock", "mpi-deadlock"
]

LONG_IDLE = 10.0  # seconds
# Each rank that has entered one of these lets the others through.
_COLLECTIVE = re.compile(
    r"MPI_(?:Barrier|Bcast|All|Reduce|Gather|Scatter|Scan|Sendrecv|File_|Init|Finalize|Comm_|Wtime)"
    r"|p?nccl"
)


@dataclass(frozen=True)
class Activity:
    doing: Doing | None  # None: the samples do not tell
    groups: tuple[StackGroup, ...] = ()
    # Ranks that trade messages are nearly always caught waiting too. Only their variables tell.
    could_be_trading: bool = False


def activity(case: Case) -> Activity:
    rounds = _rounds(case)
    if not rounds:
        return Activity(None)
    history: dict[int, list[Snapshot]] = {}
    for snapshots in rounds:
        for snapshot in snapshots:
            history.setdefault(snapshot.process.pid, []).append(snapshot)
    watched = [history[s.process.pid] for s in rounds[-1] if not words.is_launcher(s.process)]
    threads = [thread for snapshots in watched for thread in threads_in(snapshots, case.is_stuck)]
    threads = [thread for thread in threads if thread.state != "child"] or threads
    doing = _doing(threads, case.is_stuck)
    if doing == "computing" and idle_for(case) >= LONG_IDLE:
        doing = None  # it is in a wait that the stacks do not name
    elif doing not in ("computing", "sleeping"):
        changing = any(len(snapshots) < len(rounds) for snapshots in history.values())
        unseen = any(not snapshots[-1].stacks for snapshots in watched)
        if changing or unseen or len(rounds) < 2:
            doing = None
    paired = [t for t in threads if t.state == "mpi" and not _COLLECTIVE.match(t.call or "")]
    blind = not all(any(frame.variables for frame in thread.frames) for thread in paired)
    return Activity(
        doing, _groups(threads), could_be_trading=len(paired) > 1 and blind and not case.is_stuck
    )


def _rounds(case: Case) -> list[tuple[Snapshot, ...]]:
    """A scheduler signals every process at once, and sampling then finds few or none alive."""
    trace = case.step.trace
    rounds = [snapshots for snapshots in trace.samples if snapshots]
    signalled = {s.process.pid: s for s in trace.snapshots if s.reason == "signalled"}
    if signalled and case.step.stop is None and not case.running:
        since = min(s.at for s in signalled.values()) - 1
        sampled = {s.process.pid: s for s in (rounds[-1] if rounds else ()) if s.at > since}
        return [tuple((sampled | signalled).values())]
    return rounds


def idle_for(case: Case) -> float:
    """For how many seconds, up to the last measurement, the job used next to no CPU."""
    points = case.step.usage.timeline
    idle = 0.0
    for point in reversed(points[:-1]):
        span = points[-1].elapsed - point.elapsed
        if points[-1].cpu_seconds - point.cpu_seconds > 0.02 + 0.002 * span:
            break
        idle = span
    return idle


def _doing(threads: Sequence[SampledThread], is_stuck: bool) -> Doing | None:
    states = {thread.state for thread in threads}
    if "computing" in states:
        return "computing"
    in_mpi = [thread for thread in threads if thread.state == "mpi"]
    if any(thread.moved for thread in in_mpi):
        return "communicating"
    # A thread that sleeps with the lock in hand would hold up the others just the same.
    if "sleeping" in states:
        return "sleeping"
    if any(thread.moved for thread in threads):
        return "computing"
    if "input" in states or "disk" in states:
        return "disk" if "disk" in states else "input"
    if in_mpi:
        calls = {thread.call for thread in in_mpi}
        together = len(calls) == 1 and "lock" not in states and not is_stuck
        if together and len(in_mpi) > 1 and _COLLECTIVE.match(in_mpi[0].call or ""):
            return "communicating"
        return "mpi-deadlock"
    return "deadlock" if "lock" in states else None


def _groups(threads: Sequence[SampledThread]) -> tuple[StackGroup, ...]:
    alike: dict[Hashable, list[SampledThread]] = {}
    for thread in threads:
        own = [frame for frame in thread.frames if is_own(frame)]
        if thread.state == "computing" and own:  # its exact line is a matter of chance
            key: Hashable = (own[0].function or own[0].module, place_of(own[1:]))
        else:
            key = (thread.call, place_of(own))
        alike.setdefault(key, []).append(thread)
    per_process = Counter(thread.process.pid for thread in threads)
    ordered = sorted(alike.values(), key=lambda group: -len(group))
    return tuple(
        StackGroup(_who(group, per_process), _where(group[0]), len(group), group[0].frames)
        for group in ordered
    )


def _who(group: list[SampledThread], per_process: dict[int, int]) -> str:
    processes = {thread.process.pid: thread.process for thread in group}
    numbers = [process.rank for process in processes.values() if process.rank is not None]
    name = words.program(group[0].process)
    if numbers:
        name = words.ranks(numbers)
    elif len(processes) > 1:
        name = f"{len(processes):,} processes of {name}"
    threaded = any(per_process[pid] > 1 for pid in processes)
    return f"{counted(len(group), 'thread')} of {name}" if threaded else name


def _where(thread: SampledThread) -> str:
    own = own_frame(thread.frames)
    innermost = next((frame.function for frame in thread.frames if frame.function), None)
    function = thread.call or (own and own.function) or innermost
    if thread.call is None and thread.state == "lock":
        function = "a wait for another thread"
    place = f" at {location(own)}" if own and own.line else ""
    return f"in {(function or 'code without symbols').partition('(')[0]}{place}"

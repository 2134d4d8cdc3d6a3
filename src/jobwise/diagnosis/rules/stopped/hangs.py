"""What a job was doing when we looked, and whether it could still get anywhere.

A hang is claimed only when nothing computed, nothing slept on a timer, and every thread stayed at
one place through all rounds of sampling. Ranks spin while they wait, so what lies inside an MPI
call is cut off, and their CPU time proves nothing.
"""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Literal

from jobwise.diagnosis.rules import words
from jobwise.diagnosis.rules.case import Case
from jobwise.model.failure.diagnosis import StackGroup
from jobwise.model.failure.frames import is_own, is_runtime, location, mpi_call, own_frame
from jobwise.model.failure.trace import Frame, Process, Snapshot, Stack
from jobwise.model.text import counted

State = Literal["computing", "sleeping", "child", "input", "lock", "mpi"]
Doing = Literal["computing", "communicating", "sleeping", "input", "deadlock", "mpi-deadlock"]

BUSY = 0.1  # of one CPU
LONG_IDLE = 10.0  # seconds
_DECORATION = re.compile(r"^(?:_+(?:GI|libc|new|old)_)*_*|(?:64|_nocancel|_2_1)?(?:@.*)?$")
_WAITS: dict[str, State] = {
    **dict.fromkeys(("nanosleep", "clock_nanosleep", "sleep", "usleep"), "sleeping"),
    # These may have a timeout, which we cannot see.
    **dict.fromkeys(
        ("poll", "ppoll", "select", "pselect", "epoll_wait", "epoll_pwait"), "sleeping"
    ),
    **dict.fromkeys(("pthread_cond_timedwait", "pthread_cond_clockwait"), "sleeping"),
    **dict.fromkeys(("sem_timedwait", "sem_clockwait", "sigtimedwait", "syscall"), "sleeping"),
    **dict.fromkeys(("wait", "wait3", "wait4", "waitpid", "waitid", "sigsuspend"), "child"),
    **dict.fromkeys(("read", "readv", "recv", "recvfrom", "recvmsg", "accept", "accept4"), "input"),
    **dict.fromkeys(("write", "writev", "open", "openat", "connect", "pause"), "input"),
    **dict.fromkeys(("flock", "fcntl", "lockf"), "input"),
    **dict.fromkeys(("pthread_mutex_lock", "pthread_cond_wait", "pthread_join"), "lock"),
    **dict.fromkeys(("pthread_rwlock_rdlock", "pthread_rwlock_wrlock", "sem_wait"), "lock"),
    **dict.fromkeys(("pthread_barrier_wait", "pthread_clockjoin_ex", "sem_wait_slow"), "lock"),
}
_PUBLIC_NAMES = {"pthread_clockjoin_ex": "pthread_join", "sem_wait_slow": "sem_wait"}
# Each rank that has entered one of these lets the others through.
_COLLECTIVE = re.compile(
    r"MPI_(?:Barrier|Bcast|All|Reduce|Gather|Scatter|Scan|Sendrecv|File_|Init|Finalize|Comm_|Wtime)"
)


@dataclass(frozen=True)
class _Thread:
    process: Process
    state: State
    call: str | None  # the MPI or C library call that it is in
    frames: tuple[Frame, ...]  # from that call outwards
    moved: bool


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
    threads = [thread for snapshots in watched for thread in _threads(snapshots)]
    threads = [thread for thread in threads if thread.state != "child"] or threads
    doing = _doing(threads)
    if doing == "computing" and idle_for(case) >= LONG_IDLE:
        doing = None  # it is in a wait that the stacks do not name
    elif doing not in ("computing", "sleeping"):
        changing = any(len(snapshots) < len(rounds) for snapshots in history.values())
        unseen = any(not snapshots[-1].stacks for snapshots in watched)
        if changing or unseen or len(rounds) < 2:
            doing = None
    paired = [t for t in threads if t.state == "mpi" and not _COLLECTIVE.match(t.call or "")]
    blind = not all(any(frame.variables for frame in thread.frames) for thread in paired)
    return Activity(doing, _groups(threads), could_be_trading=len(paired) > 1 and blind)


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


def _doing(threads: Sequence[_Thread]) -> Doing | None:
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
    if "input" in states:
        return "input"
    if in_mpi:
        calls = {thread.call for thread in in_mpi}
        together = len(calls) == 1 and "lock" not in states
        if together and len(in_mpi) > 1 and _COLLECTIVE.match(in_mpi[0].call or ""):
            return "communicating"
        return "mpi-deadlock"
    return "deadlock" if "lock" in states else None


def _threads(snapshots: list[Snapshot]) -> list[_Thread]:
    first, last = snapshots[0], snapshots[-1]
    used = (last.cpu_seconds or 0) - (first.cpu_seconds or 0)
    busy = used > max(BUSY * (last.at - first.at), 0.025)
    earlier = [{stack.thread: stack for stack in snapshot.stacks} for snapshot in snapshots[:-1]]
    threads = []
    for stack in last.stacks:
        if stack.thread != last.process.pid and _is_helper(stack):
            continue
        state, call, frames = _classify(stack)
        place = _place(frames, with_values=True)
        moved = any(
            stack.thread not in stacks
            or _place(_classify(stacks[stack.thread])[2], with_values=True) != place
            for stacks in earlier
        )
        threads.append(_Thread(last.process, state, call, frames, moved))
    if busy and not any(thread.state in ("mpi", "computing") for thread in threads):
        # Caught in a wait each time, but at work in between.
        return [_Thread(t.process, "computing", t.call, t.frames, True) for t in threads]
    return threads


def _is_helper(stack: Stack) -> bool:
    """A library's own thread, such as MPI's progress thread or an idle OpenMP worker."""
    return not stack.python_frames and not any(map(is_own, stack.frames))


def _classify(stack: Stack) -> tuple[State, str | None, tuple[Frame, ...]]:
    frames = stack.frames
    state: State = "computing"
    call, depth = None, 0
    if mpi := mpi_call(frames):
        state, call, depth = "mpi", mpi[1], mpi[0]
    else:
        for position, frame in enumerate(frames[:8]):
            if not is_runtime(frame):
                break
            name = _DECORATION.sub("", frame.function or "")
            if name in _WAITS:
                state, call, depth = _WAITS[name], _PUBLIC_NAMES.get(name, name), position
        if call is None and _in_unnamed_wait(frames):
            state = "lock"
    if stack.python_frames:
        return state, call, stack.python_frames
    return state, call, frames[depth:]


def _in_unnamed_wait(frames: tuple[Frame, ...]) -> bool:
    """Without its debug information, glibc shows pthread_join and sem_wait as nameless frames."""
    inner = frames[:2]
    return len(inner) == 2 and all(
        frame.function is None and "/libc." in (frame.module or "") for frame in inner
    )


def _place(frames: Sequence[Frame], *, with_values: bool = False) -> Hashable:
    return tuple(
        (f.function, f.file, f.line or f.offset, f.variables if with_values else None)
        for f in frames
    )


def _groups(threads: Sequence[_Thread]) -> tuple[StackGroup, ...]:
    alike: dict[Hashable, list[_Thread]] = {}
    for thread in threads:
        own = [frame for frame in thread.frames if is_own(frame)]
        if thread.state == "computing" and own:  # its exact line is a matter of chance
            key: Hashable = (own[0].function or own[0].module, _place(own[1:]))
        else:
            key = (thread.call, _place(own))
        alike.setdefault(key, []).append(thread)
    per_process = Counter(thread.process.pid for thread in threads)
    ordered = sorted(alike.values(), key=lambda group: -len(group))
    return tuple(
        StackGroup(_who(group, per_process), _where(group[0]), len(group), group[0].frames)
        for group in ordered
    )


def _who(group: list[_Thread], per_process: dict[int, int]) -> str:
    processes = {thread.process.pid: thread.process for thread in group}
    numbers = [process.rank for process in processes.values() if process.rank is not None]
    name = words.program(group[0].process)
    if numbers:
        name = words.ranks(numbers)
    elif len(processes) > 1:
        name = f"{len(processes):,} processes of {name}"
    threaded = any(per_process[pid] > 1 for pid in processes)
    return f"{counted(len(group), 'thread')} of {name}" if threaded else name


def _where(thread: _Thread) -> str:
    own = own_frame(thread.frames)
    innermost = next((frame.function for frame in thread.frames if frame.function), None)
    function = thread.call or (own and own.function) or innermost
    if thread.call is None and thread.state == "lock":
        function = "a wait for another thread"
    place = f" at {location(own)}" if own and own.line else ""
    return f"in {(function or 'code without symbols').partition('(')[0]}{place}"

"""What each thread of a sampled process was doing: computing, or waiting, and for what.

Ranks spin while they wait, so what lies inside an MPI or NCCL call is cut off, and their CPU time
proves nothing.
"""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from posixpath import basename
from typing import Literal

from jobwise.model.failure.frames import is_own, is_runtime, mpi_call
from jobwise.model.failure.trace import Frame, Process, Snapshot, Stack

# mpi: also NCCL. disk: inside the kernel, for a disk or a file server.
State = Literal["computing", "sleeping", "child", "input", "disk", "lock", "mpi"]

BUSY = 0.1  # of one CPU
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
_NCCL, _CUDA = re.compile(r"lib[nr]ccl\.|p?nccl[A-Z]"), re.compile(r"libcuda(?:rt)?\.")
_FRAMEWORK = re.compile(r"lib(?:[nr]ccl|cuda|torch|c10|gloo)")


@dataclass(frozen=True)
class SampledThread:
    process: Process
    state: State
    call: str | None  # the MPI or C library call that it is in
    frames: tuple[Frame, ...]  # from that call outwards
    fingerprint: Hashable  # equal at two looks only if it has not come out of that call
    moved: bool = False

    @property
    def is_in_nccl(self) -> bool:
        return self.state == "mpi" and not (self.call or "").startswith("MPI_")


def threads_in(snapshots: Sequence[Snapshot], gpus_are_idle: bool) -> list[SampledThread]:
    """The threads that matter, in the last of these snapshots of one process.

    A wait for a card looks the same in a long kernel and in NCCL, hence `gpus_are_idle`.
    """
    first, last = snapshots[0], snapshots[-1]
    has_nccl = any(_outermost(stack.frames, _NCCL) is not None for stack in last.stacks)
    in_nccl = gpus_are_idle and has_nccl and last.process.rank is not None
    earlier = [
        {stack.thread: _thread(last.process, stack, in_nccl) for stack in snapshot.stacks}
        for snapshot in snapshots[:-1]
    ]
    found = {stack.thread: _thread(last.process, stack, in_nccl) for stack in last.stacks}
    communicates = any(found[x.thread].state == "mpi" and x.python_frames for x in last.stacks)
    threads = []
    for stack in last.stacks:
        thread = found[stack.thread]
        if stack.thread == last.process.pid or not _is_helper(stack, thread, communicates):
            moved = any(_has_moved(then.get(stack.thread), thread) for then in earlier)
            threads.append(replace(thread, moved=moved))
    used = (last.cpu_seconds or 0) - (first.cpu_seconds or 0)
    busy = used > max(BUSY * (last.at - first.at), 0.025)
    if busy and not any(thread.state in ("mpi", "computing") for thread in threads):
        # Caught in a wait each time, but at work in between.
        return [replace(thread, state="computing", moved=True) for thread in threads]
    return threads


def _has_moved(before: SampledThread | None, now: SampledThread) -> bool:
    if before is None or (now.state == "mpi" and before.fingerprint != now.fingerprint):
        return True
    return place_of(before.frames, with_values=True) != place_of(now.frames, with_values=True)


def _is_helper(stack: Stack, thread: SampledThread, communicates: bool) -> bool:
    """A library's own thread, such as CUDA's event handler, NCCL's proxy or PyTorch's watchdog."""
    own = [frame for frame in stack.frames if is_own(frame)]
    if not stack.python_frames and all(_is_in(x, _NCCL) or _is_in(x, _CUDA) for x in own):
        return True
    if any((frame.file or "").endswith("/tqdm/_monitor.py") for frame in stack.python_frames):
        return True
    if not communicates or thread.state != "sleeping" or any(map(is_own, stack.python_frames)):
        return False
    return all(_FRAMEWORK.match(basename(frame.module or "")) for frame in own)


def _outermost(frames: Sequence[Frame], library: re.Pattern[str]) -> int | None:
    return max((n for n, frame in enumerate(frames) if _is_in(frame, library)), default=None)


def _is_in(frame: Frame, library: re.Pattern[str]) -> bool:
    return bool(library.match(basename(frame.module or "")) or library.match(frame.function or ""))


def runs_cuda(snapshot: Snapshot) -> bool:
    """The driver has threads of its own in every process that uses a card."""
    return any(_is_in(frame, _CUDA) for stack in snapshot.stacks for frame in stack.frames)


def _thread(process: Process, stack: Stack, in_nccl: bool) -> SampledThread:
    frames = stack.frames
    depth = _outermost(frames, _NCCL)
    if depth is None and in_nccl:
        depth = _outermost(frames, _CUDA)
    state: State = "mpi"
    call: str | None
    if mpi := mpi_call(frames):
        depth, call = mpi
    elif depth is not None:
        call = frames[depth].function or "NCCL"
    else:
        state, call, depth = _in_c_library(stack)
    shown = stack.python_frames or frames[depth:]
    sleep = stack.asleep_since if state in ("input", "lock") else None
    marks = stack.thread, call, place_of(shown), stack.checksums[depth + 1 :], sleep
    return SampledThread(process, state, call, shown, marks)


def _in_c_library(stack: Stack) -> tuple[State, str | None, int]:
    state: State = "computing"
    call, depth = None, 0
    for position, frame in enumerate(stack.frames[:8]):
        if not is_runtime(frame):
            break
        name = _DECORATION.sub("", frame.function or "")
        if name in _WAITS:
            state, call, depth = _WAITS[name], _PUBLIC_NAMES.get(name, name), position
    if stack.wait:  # the kernel knows better than any name
        state = "sleeping" if stack.wait == "timed" else stack.wait
    elif call is None and _in_unnamed_wait(stack.frames):
        state = "lock"
    return state, None if call == "syscall" else call, depth


def _in_unnamed_wait(frames: tuple[Frame, ...]) -> bool:
    """Without its debug information, glibc shows pthread_join and sem_wait as nameless frames."""
    inner = frames[:2]
    return len(inner) == 2 and all(
        frame.function is None and "/libc." in (frame.module or "") for frame in inner
    )


def place_of(frames: Sequence[Frame], *, with_values: bool = False) -> Hashable:
    return tuple(
        (f.function, f.file, f.line or f.offset, f.variables if with_values else None)
        for f in frames
    )

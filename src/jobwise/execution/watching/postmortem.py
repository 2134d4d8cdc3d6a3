"""Gathers, on the node and at once, what else an explanation of a step may need."""

import os

import msgspec

from jobwise.context.capture import capture
from jobwise.execution.launch import Launch
from jobwise.execution.stdio.kept_output import with_reasons_only
from jobwise.execution.stdio.streams import Streams
from jobwise.model.failure.evidence import Filesystem, MemoryPressure, Step
from jobwise.model.text import as_text
from jobwise.model.units import MIB
from jobwise.system.interpreter import log_fault

NEARLY_FULL_BYTES = MIB
NEARLY_FULL_INODES = 4
MAX_PROGRAMS = 4


def is_clean(step: Step) -> bool:
    """Whether there is nothing to explain: the usual case, which must stay cheap."""
    trace = step.trace
    if step.exit_code != 0 or step.stop or step.transfer_failure or trace.snapshots or trace.ends:
        return False
    if step.failed_slots or not step.is_whole:
        return False
    # Of a program that the tracer let go, such as a sanitized one, only the output can tell.
    return not any(note.process for note in trace.untraced)


def examine(step: Step, launch: Launch, streams: Streams, pressure: MemoryPressure) -> Step:
    try:
        step = _gather(step, launch, streams, pressure)
    except Exception:  # the outcome matters more than its circumstances
        log_fault()
    return step


def _gather(step: Step, launch: Launch, streams: Streams, pressure: MemoryPressure) -> Step:
    failed = [shot.process for shot in step.trace.snapshots]
    failed += [end.process for end in reversed(step.trace.ends) if end.exit_code != 0]
    failed += [end.process for end in step.trace.ends if end.process.rank is not None]
    programs = dict.fromkeys(os.fsencode(one.executable) for one in failed if one.executable)
    granted = {name: limit for name, (_, limit) in step.refused_limits.items()}
    context = capture(
        launch.argv,
        launch.cwd,
        launch.env,
        limits=launch.limits | granted or None,
        umask=launch.umask,
        cpus=launch.cpus or None,
        programs=list(programs)[:MAX_PROGRAMS],
    )
    places = [launch.cwd, launch.env.get(b"TMPDIR", b"/tmp"), b"/dev/shm"]
    places += [os.path.dirname(file.path) for file in streams.written if file.path]
    return msgspec.structs.replace(
        step,
        trace=with_reasons_only(step.trace, streams.paths(), launch.env),
        memory_pressure=pressure,
        output=streams.tails(launch.env),
        full_filesystems=tuple(filter(None, map(_if_full, dict.fromkeys(places)))),
        context=context,
    )


def _if_full(path: bytes) -> Filesystem | None:
    try:
        status = os.statvfs(path)
    except OSError:
        return None
    if status.f_flag & os.ST_RDONLY:
        return None
    # A file system that does not count blocks or files reports a total of zero.
    free = status.f_bavail * status.f_frsize
    inodes = status.f_favail if status.f_files else None
    no_room = status.f_blocks and free < NEARLY_FULL_BYTES
    no_files = inodes is not None and inodes < NEARLY_FULL_INODES
    return Filesystem(as_text(path), free, inodes) if no_room or no_files else None

"""Finds a running job's processes on this machine, and borrows one from its recorder for gdb."""

import ctypes
import os
import time

from jobwise.model.errors import InvalidRequest
from jobwise.model.ids import JobId
from jobwise.model.settings import Home
from jobwise.model.trace import Process
from jobwise.recorder.inspection import Status, cpu_seconds_of, describe, threads_of
from jobwise.recorder.loans import HAND_OVER_TIME_LIMIT
from jobwise.recorder.messages import LOAN_REQUEST
from jobwise.system import procfs

_TRACER = procfs.TRACER_NAME.encode()
_OURS = (procfs.KEEPER_NAME.encode(), procfs.AGENT_NAME, _TRACER)


def processes_of(job: JobId, home: Home) -> list[Process]:
    """The likeliest to be wanted comes first: a rank, then what has computed most, or is newest."""
    marks = {b"JOBWISE_JOB_ID": b"%d" % job.job, b"JOBWISE_HOME": os.fsencode(home.path)}
    if job.index is not None:
        marks[b"JOBWISE_INDEX"] = b"%d" % job.index
    pids = {pid for pid in procfs.pids() if marks.items() <= procfs.environment(pid).items()}
    for pid in list(pids):  # a child may have been given another environment
        pids.update(procfs.descendants(pid))
    found = [describe(pid) for pid in pids - {os.getpid()} if _name(pid) not in _OURS]
    parents = {process.parent for process in found}
    return sorted(
        (process for process in found if process.executable),
        key=lambda p: (p.rank is None, p.rank, -_work(p.pid), p.pid in parents, -p.pid),
    )


def borrow(pid: int) -> None:
    """Have the recorder let go of the process for as long as the calling process lives."""
    for tracer in _tracers_of(pid):
        if _name(tracer) != _TRACER:
            raise InvalidRequest(
                f"Process {pid} already has a debugger, {_name(tracer).decode(errors='replace')} "
                f"({tracer}).",
                "Quit that one first.",
            )
        ctypes.CDLL(None).sigqueue(tracer, LOAN_REQUEST, ctypes.c_void_p(pid))
    deadline = time.monotonic() + HAND_OVER_TIME_LIMIT
    while _tracers_of(pid):
        if time.monotonic() > deadline:
            raise InvalidRequest(
                f"Process {pid} did not stop, so it cannot be handed to gdb.",
                "It may be waiting for a disk or a GPU. `jobwise why` shows what is known.",
            )
        time.sleep(0.01)


def _tracers_of(pid: int) -> set[int]:
    living = (tid for tid in threads_of(pid) if procfs.stat_fields(tid)[:1] != [b"Z"])
    return {tracer for tid in living for tracer in Status(tid).numbers(b"TracerPid") if tracer}


def _work(pid: int) -> int:
    return round(cpu_seconds_of(pid) or 0)  # starting up does not count


def _name(pid: int) -> bytes:
    return procfs.read(pid, "comm").strip()

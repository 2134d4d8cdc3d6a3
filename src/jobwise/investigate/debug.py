"""Works out how to open a job's snapshot or its running process in gdb, and what could mislead."""

import ctypes
import mmap
import os
import re
import shlex
import shutil
import time
from collections.abc import Sequence

from jobwise.diagnosis.rules.case import told_to_stop_at
from jobwise.investigate.bundle.privacy import is_from_bundle, tasks_of
from jobwise.model.base import Value
from jobwise.model.errors import InvalidRequest
from jobwise.model.failure.evidence import Evidence, GroupedEvidence
from jobwise.model.failure.trace import Process, Snapshot
from jobwise.model.ids import JobId
from jobwise.model.pool.settings import Home
from jobwise.model.text import first_few
from jobwise.recorder.messages import LOAN_REQUEST
from jobwise.recorder.tracing.inspection import ThreadStatus, cpu_seconds_of, describe, threads_of
from jobwise.recorder.tracing.loans import HAND_OVER_TIME_LIMIT
from jobwise.system import procfs

MAX_NAMED = 6
_REASONS = ("fatal", "handled", "signalled", "sample")  # the most telling first
_BUILD_ID_NOTE = re.compile(rb"(?:\x03\0\0\0|\0\0\0\x03)GNU\0.{8}", re.DOTALL)
_TRACER = procfs.TRACER_NAME.encode()
_OURS = (procfs.KEEPER_NAME.encode(), procfs.AGENT_NAME, _TRACER)


class DebugSession(Value, frozen=True):
    argv: tuple[str, ...]
    warnings: tuple[str, ...]


def gdb_session(
    evidence: Evidence | GroupedEvidence, *, rank: int | None = None, arguments: Sequence[str] = ()
) -> DebugSession:
    snapshot, core = _chosen(evidence, rank)
    gdb = _gdb(f"Install it, or open {core} in another debugger. `jobwise why` needs none.")
    warnings = []
    if snapshot.shared:
        warnings.append(_whose_core(evidence, snapshot))
    program = snapshot.process.executable
    # A small core cannot serve libthread_db, and gdb's second try at it fills a screen.
    argv = [gdb, "--quiet", "-iex", "set auto-load libthread-db off", f"--core={core}"]
    if program and os.path.isfile(program) and os.access(program, os.R_OK):
        argv.append(f"--se={program}")
        if _rebuilt(program, core):
            warnings.append(
                f"{program} was rebuilt after this crash, so gdb may show wrong functions, lines "
                "and values. Trust `jobwise why`, which read the old build, or run the job again."
            )
    else:
        warnings.append(f"{program or 'The program'} is gone, so gdb cannot name functions.")
    return DebugSession((*argv, *arguments), tuple(warnings))


def has_crashed(evidence: Evidence | GroupedEvidence) -> bool:
    snapshots = (s for task in tasks_of(evidence) for t in task.steps for s in t.trace.snapshots)
    return any(snapshot.core and snapshot.reason != "sample" for snapshot in snapshots)


def attaching_session(
    job: JobId, home: Home, *, rank: int | None, pid: int | None, arguments: Sequence[str]
) -> DebugSession:
    """A gdb session on a process that the recorder lets go. The caller must become gdb."""
    gdb = _gdb("Install it. `jobwise why` shows a running job's stacks without it.")
    processes = processes_of(job, home)
    if not processes:
        raise InvalidRequest(
            f"Job {job} has no process of yours on this machine.",
            f"Run this command on its node, which `jobwise show {job}` names.",
        )
    wanted = (p for p in processes if pid in (None, p.pid) and rank in (None, p.rank))
    if (chosen := next(wanted, None)) is None:
        what = f"rank {rank}" if pid is None else f"process {pid}"
        raise InvalidRequest(
            f"Job {job} has no {what} on this machine.", f"It has {_named(processes)}."
        )
    borrow(chosen.pid)
    notes = [f"{_named([chosen])} stops until you quit gdb. The job's time limit runs on."]
    if (others := [p for p in processes if p != chosen]) and pid is None and rank is None:
        notes.append(f"Choose another with --pid or --rank: {_named(others)}.")
    return DebugSession((gdb, "--quiet", f"--pid={chosen.pid}", *arguments), tuple(notes))


def _named(processes: Sequence[Process]) -> str:
    names = [
        f"{os.path.basename(p.executable or '')} "
        f"(pid {p.pid}{'' if p.rank is None else f', rank {p.rank}'})"
        for p in processes
    ]
    return first_few(names, MAX_NAMED)


def _gdb(hint: str) -> str:
    if (gdb := shutil.which("gdb")) is None:
        raise InvalidRequest("gdb is not installed, or not on PATH.", hint)
    return gdb


def _chosen(evidence: Evidence | GroupedEvidence, rank: int | None) -> tuple[Snapshot, str]:
    tasks = tasks_of(evidence)
    if any(map(is_from_bundle, tasks)):
        raise InvalidRequest(
            "A bundle holds no core file, as a core holds the program's memory.",
            "Run `jobwise debug` where the job ran.",
        )
    steps = [step for task in tasks for step in task.steps]
    cores = [(s, s.core, step) for step in steps for s in step.trace.snapshots if s.core]
    kept = [(s, core, step.node) for s, core, step in cores if s.at <= told_to_stop_at(step)]
    if cores and not kept:
        late, core, _ = cores[0]
        program = late.process.executable or "PROGRAM"
        raise InvalidRequest(
            f"This job has no snapshot to open: {os.path.basename(program)} crashed only after "
            "the job had been told to stop, which is not why it ended.",
            f"`jobwise why` shows what is known. For that crash: gdb {shlex.join([program, core])}",
        )
    if not kept:
        untraced = [note.reason for step in steps for note in step.trace.untraced]
        if any(step.trace.snapshots for step in steps):
            why = "its stacks were recorded, but no core file was kept"
        elif untraced:
            why = f"it ran untraced because {untraced[0]}"
        else:
            why = "jobwise keeps one only when a process crashes"
        raise InvalidRequest(
            f"This job has no snapshot to open: {why}.", "`jobwise why` shows what is known."
        )
    wanted = [item for item in kept if rank is None or item[0].process.rank == rank]
    if not wanted:
        ranks = sorted({s.process.rank for s, _, _ in kept if s.process.rank is not None})
        raise InvalidRequest(
            f"Rank {rank} has no snapshot.",
            f"Ranks that have: {', '.join(map(str, ranks))}." if ranks else "Leave out --rank.",
        )
    wanted.sort(key=lambda item: _REASONS.index(item[0].reason))
    for snapshot, core, _ in wanted:
        if os.access(core, os.R_OK):
            return snapshot, os.path.abspath(core)
    _, core, node = wanted[0]
    raise InvalidRequest(
        f"The snapshot's core file, {core} on {node}, is gone or cannot be read from here.",
        "Run the job again to get a new one.",
    )


def _whose_core(evidence: Evidence | GroupedEvidence, snapshot: Snapshot) -> str:
    snapshots = (s for task in tasks_of(evidence) for t in task.steps for s in t.trace.snapshots)
    owner = next((s.process for s in snapshots if s.core == snapshot.core and not s.shared), None)
    rank = snapshot.process.rank
    if owner and None not in (owner.rank, rank) and owner.rank != rank:
        return (
            f"Rank {rank} crashed at the same place as rank {owner.rank}, and only one core was "
            f"kept: the values that gdb shows are rank {owner.rank}'s."
        )
    return "This core is from an earlier crash at the same place; values may differ."


def _rebuilt(program: str, core: str) -> bool:
    """A core holds its program's first page, and so its build id; a copy or `touch` keeps that."""
    if os.stat(program).st_ctime <= os.stat(core).st_mtime:
        return False
    with open(program, "rb") as file:
        build_id = _BUILD_ID_NOTE.search(file.read(mmap.PAGESIZE))
    if build_id is None or not os.path.getsize(core):
        return os.stat(program).st_mtime > os.stat(core).st_mtime
    with open(core, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as memory:
        return memory.find(build_id[0]) < 0


def processes_of(job: JobId, home: Home) -> list[Process]:
    """A job's processes, likeliest first: a rank, then the busiest, then the newest."""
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
    return {
        tracer for tid in living for tracer in ThreadStatus(tid).numbers(b"TracerPid") if tracer
    }


def _work(pid: int) -> int:
    return round(cpu_seconds_of(pid) or 0)  # starting up does not count


def _name(pid: int) -> bytes:
    return procfs.read(pid, "comm").strip()

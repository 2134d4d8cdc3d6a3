"""How the ranks of one launch, each under a recorder of its own, wait for each other.

A launcher kills the rest as soon as one rank has failed and gone. But the rank that crashed first
is the slowest to go, as its stack needs symbols. So it answers the roll at once, and no rank that
has failed leaves before all who answered have written their records.
"""

import contextlib
import os
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from jobwise.diagnosis.rules.words import is_launcher
from jobwise.dialects.description import Env
from jobwise.model.failure.evidence import Step
from jobwise.model.failure.trace import Process, Snapshot
from jobwise.sites.surroundings import job_label
from jobwise.system import procfs

PATIENCE = 20.0
_POLL = 0.05
_GENERATIONS = 8


class Rank(NamedTuple):
    number: int | None  # None: the only task of its launch, or an MPI's own daemon
    launch: str  # the same for all ranks that were started together


def own_rank(env: Env, argv: tuple[bytes, ...]) -> Rank | None:
    number = procfs.rank_in(dict(env))
    by_mpirun = b"OMPI_COMM_WORLD_RANK" in env or b"MPI_LOCALRANKID" in env
    if number is not None and (by_mpirun or b"SLURM_STEP_ID" not in env):
        name = env.get(b"PMIX_NAMESPACE") or env.get(b"OMPI_MCA_ess_base_jobid") or _hydra_port()
        return Rank(number, f"{zlib.crc32(name):08x}")
    step, task = env.get(b"SLURM_STEP_ID", b""), env.get(b"SLURM_PROCID", b"")
    if not (step.isdigit() and task.isdigit()) or b"SLURM_PTY_PORT" in env or int(step) >= 2**31:
        return None  # which includes a shell in an allocation
    is_daemon = is_launcher(Process(0, argv=(os.fsdecode(argv[0]),)))
    alone = env.get(b"SLURM_STEP_NUM_TASKS") == b"1"
    return Rank(None if is_daemon or alone else int(task), f"{job_label(env)}.step{int(step)}")


def _hydra_port() -> bytes:
    """Only the arguments of Hydra's daemons say which `mpirun` they serve."""
    pid = os.getppid()
    for _ in range(_GENERATIONS):
        words = procfs.read(pid, "cmdline").split(b"\0")
        for flag in (b"--control-port", b"--upstream-port"):
            if flag in words[:-1]:
                return words[words.index(flag) + 1]
        pid = int((procfs.stat_fields(pid) or [b"", b"1"])[1])
    return b"%d" % os.getppid()


def as_rank(step: Step, number: int | None) -> Step:
    """The launch with MPI's variables for its rank, which `srun` need not set."""

    def ranked(process: Process) -> Process:
        return process if process.rank is not None else replace(process, rank=number)

    def shots(snapshots: tuple[Snapshot, ...]) -> tuple[Snapshot, ...]:
        return tuple(replace(shot, process=ranked(shot.process)) for shot in snapshots)

    trace = step.trace
    ends = tuple(replace(end, process=ranked(end.process)) for end in trace.ends)
    samples = tuple(map(shots, trace.samples))
    trace = replace(trace, snapshots=shots(trace.snapshots), ends=ends, samples=samples)
    return replace(step, trace=trace)


class RankBarrier:
    """Holds a failed rank until the others have saved their records. Never raises on I/O."""

    def __init__(self, folder: str, launch: str) -> None:
        self._folder, self._launch = Path(folder), launch
        self._own = self._folder / f".{launch}.failing.{os.urandom(4).hex()}"

    def answer(self) -> None:
        with contextlib.suppress(OSError):
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            self._own.touch()

    def recorded(self) -> None:
        with contextlib.suppress(OSError):
            self._own.unlink()

    def once_all_are_recorded(self, act: Callable[[], None] | None = None) -> None:
        """Has one rank do `act` once all are recorded. The others stay until it has."""
        chosen, done = (self._folder / f".{self._launch}.{what}" for what in ("chosen", "done"))
        try:
            chosen.touch(exist_ok=False)
        except FileExistsError:
            _wait_until(done.exists, PATIENCE + 5)
            return
        except OSError:
            pass
        try:
            _wait_until(lambda: not any(self._folder.glob(f".{self._launch}.failing.*")), PATIENCE)
            if act:
                act()
        finally:
            with contextlib.suppress(OSError):
                done.touch()


def _wait_until(condition: Callable[[], bool], patience: float) -> None:
    deadline = time.monotonic() + patience
    while not condition() and time.monotonic() < deadline:
        time.sleep(_POLL)

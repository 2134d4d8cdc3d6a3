"""Starts a step's command with its submitter's directory, variables, limits and umask.

The keeper takes those settings on itself, and the command inherits them through `posix_spawn`,
which is several times cheaper than `fork`. A cgroup, and limits too tight for the keeper to live
under, are the exceptions: a forked child takes them on.
"""

import contextlib
import errno
import fcntl
import math
import os
import resource
import signal
import termios
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from jobwise.context.command import find_command, find_runtime, interpreter_of
from jobwise.model.base import Value
from jobwise.model.failure.evidence import LaunchFailure, LaunchStage, Step
from jobwise.model.job.context import UNLIMITED
from jobwise.model.job.gpu import Gpu
from jobwise.model.job.spec import JobSpec, WarningSignal
from jobwise.model.text import as_text
from jobwise.model.units import MIB
from jobwise.system.procfs import RESOURCE_LIMITS

# Python ignores these two, and an ignored signal stays ignored across exec.
_RESET_SIGNALS = (signal.SIGPIPE, signal.SIGXFSZ)
_TERMINALS_SIGNALS = (
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT),
    *(signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU),
)
_KEEPER_NEEDS: dict[str, float] = {
    "stack": MIB,
    "nofile": 256,
    "nproc": 1024,
    **dict.fromkeys(("as", "data", "cpu", "fsize"), math.inf),
}


class Launch(Value, frozen=True):
    argv: tuple[bytes, ...]  # empty: the step has only the guests that other nodes send
    cwd: bytes
    env: dict[bytes, bytes]
    limits: dict[str, int] = {}
    umask: int = 0o022
    folders: tuple[bytes, ...] = ()  # to make first, for its output
    nice: int | None = None  # None: as the keeper
    lacking_group: str | None = None  # its submitter's, which the keeper could not be given
    cards: tuple[Gpu, ...] = ()
    cpus: tuple[int, ...] = ()  # empty: those of the keeper
    time_limit: float | None = None
    keeps_time: bool = True  # False: another node stops it at the limit, and we only warn it
    memory_limit: int | None = None
    kills_largest_first: bool = False  # at that limit, so that a script can note what happened
    cgroup: str | None = None  # the name for one of its own, where one can be made
    snapshot_folder: str | None = None  # None: run untraced
    foreground: bool = False  # in the keeper's session, like a command typed in a shell
    keeps_leftovers: bool = False  # what it leaves running goes on, and is not waited for
    wait_all: bool = False  # the step lasts until its last process ends
    lingers: bool = False  # it lasts, even with no process, until the keeper is told
    warning: WarningSignal | None = None
    spares_script: bool = False  # of a warning to every process
    terminal: bool = False  # its stdin is a terminal, in whose foreground it is to run
    is_shell: bool = False  # an interactive one, which outlasts the commands typed into it


class CannotLaunch(Exception):
    def __init__(self, failure: LaunchFailure) -> None:
        self.failure = failure

    def step(self, node: str, at: float) -> Step:
        """The step of a failed launch: a shell's exit code, or 125 if the fault was not its own."""
        code = 127 if self.failure.errno == errno.ENOENT else 126
        code = code if self.failure.stage == "command" else 125
        return Step(node, at, at, exit_code=code, launch_failure=self.failure)


class Launcher:
    """Starts commands. It remembers the keeper's settings, so that like tasks start cheaply."""

    def __init__(self) -> None:
        self._own_cpus = tuple(sorted(os.sched_getaffinity(0)))
        self._own_limits = {name: resource.getrlimit(n)[0] for name, n in RESOURCE_LIMITS.items()}
        self._own_nice = os.nice(0)
        self._own_umask = os.umask(0)
        os.umask(self._own_umask)
        self._cpus = self._own_cpus
        self._limits: dict[str, int] = {}
        self._tight_limits: dict[int, tuple[int, int]] = {}
        self.refused_limits: dict[str, tuple[int, int]] = {}
        self.cgroup: Path | None = None  # which commands are to enter

    def adopt(self, launch: Launch) -> None:
        if launch.lacking_group:
            raise CannotLaunch(LaunchFailure("group", errno.EPERM, launch.lacking_group))
        os.umask(launch.umask)
        if (cpus := launch.cpus or self._own_cpus) != self._cpus:
            with contextlib.suppress(OSError):  # none of them is in its submitter's cpuset
                os.sched_setaffinity(0, cpus)
            self._cpus = cpus
        if launch.limits != self._limits:
            self._adopt_limits(launch.limits)
        try:
            os.chdir(launch.cwd)
        except OSError as error:
            raise CannotLaunch(failure_at("directory", error, launch.cwd)) from error
        for folder in launch.folders:
            with contextlib.suppress(OSError):  # opening the output then fails, and says why
                os.makedirs(folder, exist_ok=True)

    def restore(self) -> None:
        os.umask(self._own_umask)
        os.sched_setaffinity(0, self._own_cpus)
        self._adopt_limits({})

    def _adopt_limits(self, limits: dict[str, int]) -> None:
        self._limits, self._tight_limits, self.refused_limits = limits, {}, {}
        for name, number in RESOURCE_LIMITS.items():
            hard = resource.getrlimit(number)[1]  # lowered to the owner's, in a shared pool
            own = min(self._own_limits[name], hard, key=_size)
            granted = wanted = limits.get(name, own)
            if _size(wanted) > _size(hard):
                granted = hard
                self.refused_limits[name] = (wanted, granted)
            if _size(granted) < min(_size(own), _KEEPER_NEEDS.get(name, 0)):
                self._tight_limits[number] = (granted, hard)
                granted = own
            resource.setrlimit(number, (granted, hard))

    def spawn(self, launch: Launch, streams: tuple[int, int, int]) -> int:
        """Starts the command and returns its pid. Call `adopt` first."""
        name = launch.argv[0]
        path = name if name.startswith(b"/") else find_command(name, launch.cwd, launch.env)
        if path is None:
            raise CannotLaunch(LaunchFailure("command", errno.ENOENT, as_text(name)))
        # A keeper that made itself nicer could not go back.
        is_special = self._tight_limits or self.cgroup or launch.nice not in (None, self._own_nice)
        start = self._fork if is_special or launch.terminal else self._spawn
        if launch.terminal:
            _take_terminal(streams[0])
        try:
            try:
                return start(path, launch.argv, launch, streams)
            except OSError as error:
                if error.errno != errno.ENOEXEC or not _is_text(path):
                    raise
                # As every shell does with a script that has no #! line.
                return start(b"/bin/sh", (b"sh", path, *launch.argv[1:]), launch, streams)
        except OSError as error:
            runnable = os.path.isfile(path) and os.access(path, os.X_OK)
            interpreter = interpreter_of(path) if runnable and error.errno != errno.E2BIG else None
            raise CannotLaunch(failure_at("command", error, path, interpreter)) from error

    def _spawn(
        self, path: bytes, argv: tuple[bytes, ...], launch: Launch, streams: tuple[int, int, int]
    ) -> int:
        actions = [(os.POSIX_SPAWN_DUP2, fd, n) for n, fd in enumerate(streams) if fd != n]
        try:
            return os.posix_spawn(
                path,
                argv,
                launch.env,
                file_actions=actions,
                setsid=not launch.foreground,
                setsigmask=(),
                setsigdef=_RESET_SIGNALS,
            )
        except NotImplementedError:  # conda's Python is built without setsid
            return self._fork(path, argv, launch, streams)

    def _fork(
        self, path: bytes, argv: tuple[bytes, ...], launch: Launch, streams: tuple[int, int, int]
    ) -> int:
        failed, report = os.pipe()
        with open(failed, "rb") as failure, open(report, "wb") as own_end:
            if (pid := os.fork()) == 0:
                try:
                    self._become(path, argv, launch, streams)
                except OSError as error:
                    os.write(report, bytes([error.errno or errno.EIO]))
                except MemoryError:
                    os.write(report, bytes([errno.ENOMEM]))
                finally:
                    os._exit(127)
            own_end.close()
            if code := failure.read():
                os.waitpid(pid, 0)
                raise OSError(code[0], os.strerror(code[0]))
        return pid

    def _become(
        self, path: bytes, argv: tuple[bytes, ...], launch: Launch, streams: tuple[int, int, int]
    ) -> None:
        if self.cgroup:  # should that fail, the keeper still watches it
            with contextlib.suppress(OSError), open(f"{self.cgroup}/cgroup.procs", "wb", 0) as file:
                file.write(b"0")
        if launch.terminal:
            os.setpgid(0, 0)
            os.tcsetpgrp(streams[0], os.getpid())
        elif not launch.foreground:
            os.setsid()
        for number, fd in enumerate(streams):
            if fd != number:
                os.dup2(fd, number)
        for number in _reset_signals(launch):
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        if launch.nice is not None:
            with contextlib.suppress(PermissionError):  # only root may be less nice than the pool
                os.setpriority(os.PRIO_PROCESS, 0, launch.nice)
        for number, limit in self._tight_limits.items():
            resource.setrlimit(number, limit)
        os.execve(path, argv, launch.env)


def failure_at(
    stage: LaunchStage, error: OSError, path: bytes, interpreter: bytes | None = None
) -> LaunchFailure:
    shown = None if interpreter is None else as_text(interpreter)
    return LaunchFailure(stage, error.errno or errno.EIO, as_text(path), shown)


def _take_terminal(fd: int) -> None:
    """The keeper leads the session, as a shell would. If the command did, its exit would hang up
    on what is still writing, such as the `tee` of `exec > >(tee log)`."""
    if os.getsid(0) != os.getpid():
        os.setsid()
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTOU])  # we work it from the background
    fcntl.ioctl(fd, termios.TIOCSCTTY, 0)


def _reset_signals(launch: Launch) -> tuple[int, ...]:
    """A pool that was started in the background, or by `run`, ignores some of a terminal's."""
    return (*_RESET_SIGNALS, *_TERMINALS_SIGNALS) if launch.terminal else _RESET_SIGNALS


def _size(limit: int) -> float:
    return math.inf if limit == UNLIMITED else limit


def _is_text(path: bytes) -> bool:
    with open(path, "rb") as file:
        return b"\0" not in file.readline(256)


def in_container(spec: JobSpec, launch: Launch, binds: Iterable[bytes] = ()) -> Launch:
    """The launch inside its image, with `binds` too. With `--mpi`, each rank has a container."""
    if spec.container is None or not launch.argv:
        return launch
    # An HTCondor job has no PATH of its own. With no runtime, it fails as for any missing command.
    runtime = find_runtime(launch.cwd, launch.env, spec.submitter.env) or b"apptainer"
    words = [runtime, b"--quiet", b"exec", *([b"--nv"] if launch.cards else [])]
    for folder in dict.fromkeys((launch.cwd, *binds)):
        words += [b"--mount", _mount(folder)]
    # Without --no-eval, a shell reads the arguments once more in an image from Docker.
    words += [b"--no-eval", b"--pwd", launch.cwd, spec.container]
    outside = spec.launcher_words
    return replace(launch, argv=(*launch.argv[:outside], *words, *launch.argv[outside:]))


def _mount(folder: bytes) -> bytes:
    """It is a line of CSV, so that unlike with --bind, a path may hold commas and colons."""
    path = folder.replace(b'"', b'""')
    return b'type=bind,"source=%s","destination=%s"' % (path, path)

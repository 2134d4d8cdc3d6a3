"""Runs the tasks of a step: here as children, and on other nodes through the job's agent.

Either way they are processes of the job, and so are recorded and ended with it.
"""

import contextlib
import errno
import os
import selectors
import shlex
import signal
import stat
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from jobwise.context.command import find_command
from jobwise.model.hostlist import number_list
from jobwise.model.text import as_text
from jobwise.shims.call import say
from jobwise.shims.slurm.step_layout import StepTask
from jobwise.system import libc, procfs

AGENT_VARIABLE = b"HYDRA_LAUNCHER_EXEC"  # as `execution.mpi` sets it, on several nodes
KILL_DELAY = 5.0
LINGER = 1.0  # for the output of what the tasks leave running
LONGEST_LINE = 1 << 16
# An agent must outlive these, which the keeper sends to every process of the job.
_PASSED_ON = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT)
_WATCHED = (*_PASSED_ON, signal.SIGTERM, signal.SIGCHLD)


@dataclass
class RunningStep:
    argv: tuple[bytes, ...]
    env: dict[bytes, bytes]
    tasks: list[StepTask]
    stdin: str  # all, none, the number of a task, or a path
    stdout: list[str | None]  # for each task; None: that of `srun`
    stderr: list[str | None]
    append: bool
    label: bool
    unbuffered: bool
    end_on_failure: bool
    time_limit: float | None


@dataclass
class TaskProcess:
    """A task, the agent that stands for one, or `mpirun`."""

    host: str
    rank: int
    remote: bool = False
    pid: int | None = None
    remote_pid: bytes | None = None  # the first line that it prints
    status: int | None = None  # below zero: a signal


@dataclass
class _Stream:
    """Passes on a task's output in whole lines, so that those of two tasks never mix."""

    target: int
    label: Callable[[bytes], bytes] | None
    unbuffered: bool
    names: TaskProcess | None
    held: bytes = field(default=b"")

    def take(self, data: bytes) -> None:
        self.held += data
        if self.names and b"\n" in self.held:
            self.names.remote_pid, _, self.held = self.held.partition(b"\n")
            self.names = None
        end = self.held.rfind(b"\n") + 1
        if not data or len(self.held) > LONGEST_LINE or (self.unbuffered and not self.names):
            end = len(self.held)
        ready, self.held = self.held[:end], self.held[end:]
        if self.label:
            ready = b"".join(map(self.label, ready.splitlines(keepends=True)))
        _write(self.target, ready)


def _write(fd: int, data: bytes) -> None:
    while data:
        data = data[os.write(fd, data) :]


class Supervisor:
    def __init__(self, step: RunningStep) -> None:
        self._step = step
        self._processes: list[TaskProcess] = []
        self._files: dict[str, int] = {}
        self._selector = selectors.DefaultSelector()
        self._deadline = time.monotonic() + step.time_limit if step.time_limit else None
        self._ending = False
        signal.pthread_sigmask(signal.SIG_BLOCK, _WATCHED)
        for number in _PASSED_ON:
            signal.signal(number, signal.SIG_IGN)  # while it is blocked, it still reaches us
        self._signals = libc.SignalFile(_WATCHED)
        self._selector.register(self._signals, selectors.EVENT_READ)

    def output(self, path: str | None, default: int) -> int:
        if path and path not in self._files:
            flags = (
                os.O_WRONLY | os.O_CREAT | os.O_APPEND | (0 if self._step.append else os.O_TRUNC)
            )
            self._files[path] = os.open(path, flags, 0o666)
        return self._files[path] if path else default

    def start(
        self,
        process: TaskProcess,
        argv: Sequence[bytes],
        env: dict[bytes, bytes],
        streams: tuple[int, int, int],
        label: Callable[[bytes], bytes] | None,
        *,
        by_lines: bool,
    ) -> None:
        self._processes.append(process)
        given = list(streams)
        for number in (1, 2) if by_lines or label or process.remote else ():
            reading, given[number] = os.pipe()
            names = process if process.remote and number == 1 else None
            stream = _Stream(streams[number], label, self._step.unbuffered and not label, names)
            self._selector.register(reading, selectors.EVENT_READ, stream)
        try:
            process.pid = _spawn(argv, env, given, () if process.remote else _PASSED_ON)
        except OSError as error:
            message = f"slurmstepd: error: execve(): {as_text(argv[0])}: {error.strerror}\n"
            _write(given[2], message.encode())
            process.status = error.errno
        for fd in set(given) - set(streams):
            os.close(fd)

    def wait(self) -> list[TaskProcess]:
        while any(process.status is None for process in self._processes):
            if self._step.end_on_failure and any(process.status for process in self._processes):
                self._end()
            self._turn(self._deadline and max(self._deadline - time.monotonic(), 0))
            if self._deadline and self._deadline <= time.monotonic():
                self._pass_deadline()
        while len(self._selector.get_map()) > 1 and self._turn(LINGER):
            pass
        return self._processes

    def _turn(self, timeout: float | None) -> bool:
        ready = self._selector.select(timeout)
        for key, _ in ready:
            if key.data is None:
                self._hear_signals()
                continue
            data = os.read(key.fd, LONGEST_LINE)
            try:
                key.data.take(data)
            except BrokenPipeError:  # the task learns of it as it would by itself
                data = b""
            if not data:
                self._selector.unregister(key.fd)
                os.close(key.fd)
        return bool(ready)

    def _hear_signals(self) -> None:
        for number, _, sender in self._signals.read():
            if number != signal.SIGCHLD:
                # The keeper and a terminal send it to our children too.
                name = procfs.read(sender, "comm").strip()
                self._send(number, here=bool(sender) and name != procfs.KEEPER_NAME.encode())
        for process in self._processes:
            if process.pid and process.status is None:
                pid, status = os.waitpid(process.pid, os.WNOHANG)
                process.status = os.waitstatus_to_exitcode(status) if pid else None
                # An agent reports a signal as a shell does.
                if process.remote and process.status and 128 < process.status < 160:
                    process.status = 128 - process.status

    def _pass_deadline(self) -> None:
        if self._ending:
            self._deadline = None
            self._send(signal.SIGKILL, here=True)
        else:
            say("slurmstepd: error: *** STEP CANCELLED DUE TO TIME LIMIT ***")
            self._end()

    def _end(self) -> None:
        if not self._ending:
            self._ending, self._deadline = True, time.monotonic() + KILL_DELAY
            self._send(signal.SIGTERM, here=True)

    def _send(self, number: int, *, here: bool) -> None:
        groups: dict[str, list[bytes]] = {}
        for process in self._processes:
            if process.status is not None or not process.pid:
                continue
            if process.remote_pid and process.remote_pid.isdigit():
                groups.setdefault(process.host, []).append(b"-" + process.remote_pid)
            elif here:
                os.kill(process.pid, number)
        for host, pids in groups.items():
            command = b"kill -%d %s 2>/dev/null" % (number, b" ".join(pids))
            argv = self._step.env[AGENT_VARIABLE], os.fsencode(host), command
            with open(os.devnull, "r+b") as nothing:
                _spawn(argv, self._step.env, [nothing.fileno()] * 3, ())


def _spawn(
    argv: Sequence[bytes], env: dict[bytes, bytes], streams: Sequence[int], heeded: Sequence[int]
) -> int:
    path = find_program(argv[0], env)
    if path is None:
        raise OSError(errno.ENOENT, os.strerror(errno.ENOENT))
    return os.posix_spawn(
        path,
        list(argv),
        env,
        file_actions=[(os.POSIX_SPAWN_DUP2, fd, n) for n, fd in enumerate(streams) if fd != n],
        setsigmask=(),
        setsigdef=(*heeded, signal.SIGPIPE, signal.SIGXFSZ),
    )


def find_program(name: bytes, env: dict[bytes, bytes]) -> bytes | None:
    """Finds a program on PATH or, as Slurm does, in the current directory."""
    here = os.getcwdb()
    return find_command(name, here, env) or find_command(name, here, {b"PATH": here})


def own_variables(task: StepTask) -> dict[str, int]:
    return {"SLURM_PROCID": task.rank, "SLURM_LOCALID": task.local, "SLURM_NODEID": task.node}


def shell_setup(task: StepTask) -> str:
    """Shell code for the task's node, which alone knows the names of its cards."""
    line = "export " + " ".join(f"{name}={value}" for name, value in own_variables(task).items())
    if task.gpus:
        places = ",".join(str(card + 1) for card in task.gpus)
        line += f' CUDA_VISIBLE_DEVICES="$(echo "$CUDA_VISIBLE_DEVICES" | cut -d, -f{places})"'
    return line


def run_tasks(step: RunningStep) -> int:
    supervisor, here = Supervisor(step), os.fsdecode(step.env.get(b"JOBWISE_NODE", b""))
    outputs = [
        (supervisor.output(out, 1), supervisor.output(err, 2))
        for out, err in zip(step.stdout, step.stderr, strict=True)
    ]
    width = len(str(len(step.tasks) - 1))
    for task, stdin, (stdout, stderr) in zip(step.tasks, inputs(step), outputs, strict=True):
        process = TaskProcess(task.host, task.rank, remote=task.host != here)
        env = step.env | {name.encode(): b"%d" % n for name, n in own_variables(task).items()}
        argv = step.argv
        if process.remote:
            words = [find_program(argv[0], env) if b"/" not in argv[0] else None, *argv[1:]]
            command = shlex.join(os.fsdecode(argv[0] if word is None else word) for word in words)
            line = f"echo $$; {shell_setup(task)}; exec {command}"
            argv = env[AGENT_VARIABLE], os.fsencode(task.host), os.fsencode(line)
        elif task.gpus:
            cards = env[b"CUDA_VISIBLE_DEVICES"].split(b",")
            env[b"CUDA_VISIBLE_DEVICES"] = b",".join(cards[card] for card in task.gpus)
        label = (b"%*d: " % (width, task.rank)).__add__ if step.label else None
        streams = stdin, stdout, stderr
        supervisor.start(process, argv, env, streams, label, by_lines=len(step.tasks) > 1)
        if stdin:
            os.close(stdin)
    return _conclude(supervisor.wait())


def inputs(step: RunningStep) -> list[int]:
    """A descriptor for each task, which the caller closes unless it is 0."""
    if step.stdin not in ("all", "none") and not step.stdin.isdecimal():
        return [os.open(step.stdin, os.O_RDONLY) for _ in step.tasks]
    is_device = stat.S_ISCHR(os.fstat(0).st_mode)  # a terminal, or /dev/null
    if step.stdin != "all" or is_device or len(step.tasks) == 1:
        reader = "0" if step.stdin == "all" else step.stdin
        return [
            0 if str(t.rank) == reader else os.open(os.devnull, os.O_RDONLY) for t in step.tasks
        ]
    pipes = [os.pipe() for _ in step.tasks]
    threading.Thread(target=_broadcast, args=([end for _, end in pipes],), daemon=True).start()
    return [end for end, _ in pipes]


def _broadcast(ends: list[int]) -> None:
    with contextlib.suppress(OSError):
        while ends and (data := os.read(0, LONGEST_LINE)):
            for end in list(ends):
                try:
                    _write(end, data)
                except BrokenPipeError:
                    ends.remove(end)
    for end in ends:
        os.close(end)


def shell_status(process: TaskProcess) -> int:
    status = process.status or 0
    return status if status >= 0 else 128 - status


def _conclude(processes: list[TaskProcess]) -> int:
    failed = sorted((p.host, p.status, p.rank) for p in processes if p.status)
    for (host, status), group in groupby(failed, lambda entry: entry[:2]):
        ranks = [rank for _, _, rank in group]
        how = signal.strsignal(-status) if status < 0 else f"Exited with exit code {status}"
        say(f"srun: error: {host}: task{'s' if len(ranks) > 1 else ''} {number_list(ranks)}: {how}")
    return max(map(shell_status, processes))

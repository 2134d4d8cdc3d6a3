"""The keeper's side of the recorder: starts the tracer and takes in its news.

The tracer posts what it knows of a process before the process's parent can reap it, so the
Trace is whole once the keeper has no children left and `busy` is false.
"""

import contextlib
import errno
import gc
import os
import select
import socket
import time

from msgspec.structs import replace

from jobwise.model.failure.trace import Trace, Untraced
from jobwise.recorder import messages
from jobwise.recorder.gathering import Gathering
from jobwise.recorder.messages import COMMANDS_SENT, NEWS_POSTED, Command, News, Shared
from jobwise.symbols.machines import this_machine
from jobwise.system import procfs
from jobwise.system.libc import PR_SET_PTRACER, prctl
from jobwise.transport.framing import Channel

PATIENCE = 30  # seconds to wait for a tracer that is alive but silent
_NOTHING = Trace()
_TRACER_DIED = Untraced("the recorder's tracer was killed")


class TracingUnavailable(Exception):
    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason  # completes "It ran untraced because ..."


class Recorder:
    """Records the descendants of the thread that started it, one job after another."""

    def __init__(self, connection: socket.socket, shared: Shared, tracer_pid: int) -> None:
        self.alive = True  # once false, stop polling: the file stays readable
        self.tracer_pid = tracer_pid
        self._channel = Channel[News](connection, News)
        self._poll = select.poll()
        self._poll.register(connection, select.POLLIN)
        self._shared, self._counters = shared, shared.counters
        self._cpus: tuple[int, ...] = ()
        self._received = self._round_requested = self._round_captured = 0
        self._closed = False
        self._adopted: messages.Adopted | None = None
        self._job: Gathering | None = None

    @classmethod
    def start(cls) -> "Recorder":
        """Starts the tracer. The caller must have no other threads, and not be a subreaper yet."""
        machine = this_machine()
        if machine is None:
            raise TracingUnavailable(f"jobwise cannot trace on this CPU ({os.uname().machine})")
        if procfs.tracer_of("self"):
            raise TracingUnavailable("a debugger or another recorder was already tracing it")
        keeper, shared = os.getpid(), Shared()
        ours, theirs = socket.socketpair()
        try:
            with theirs:
                if (middle := os.fork()) == 0:
                    try:
                        if os.fork() == 0:
                            # Collecting the keeper's objects would copy their pages, and close
                            # file numbers that the tracer has reused.
                            gc.freeze()
                            from jobwise.recorder.tracing.tracer import become_tracer

                            become_tracer(keeper, theirs, shared, machine)
                    finally:
                        os._exit(0)
            with contextlib.suppress(ChildProcessError):  # where SIGCHLD is ignored
                os.waitpid(middle, 0)
            tracer = _receive_number(ours)
            with contextlib.suppress(OSError):  # a kernel without Yama needs no permission
                prctl(PR_SET_PTRACER, tracer)
            ours.send(b"\0", socket.MSG_NOSIGNAL)
            refusal = _receive_number(ours)
        except OSError as error:
            ours.close()
            raise TracingUnavailable(f"the tracer could not start ({error.strerror})") from error
        if refusal:
            ours.close()
            raise TracingUnavailable(_explain_refusal(refusal))
        return cls(ours, shared, tracer)

    def configure(self, snapshot_folder: str, cpus: tuple[int, ...]) -> None:
        """Set where the next job's cores go, and the CPUs for the tracer (empty: as they are)."""
        self._shared.folder = os.fsencode(os.path.abspath(snapshot_folder))
        if cpus and cpus != self._cpus:
            self._cpus = cpus
            self._send(messages.Configure(cpus))

    def adopt(self, pid: int) -> str | None:
        """Traces a running process and its descendants. If it cannot, says why."""
        self._adopted = None
        self._send(messages.Adopt(pid))
        while self.alive and self._adopted is None and self._readable(PATIENCE):
            self.pump()
        return self._adopted.refusal if self._adopted else _TRACER_DIED.reason

    def fileno(self) -> int:
        return self._channel.fileno()

    def pump(self) -> None:
        """Take in the news, without waiting."""
        try:
            while self.alive and self._readable(0):
                for news in self._channel.receive():
                    self._received += 1
                    if isinstance(news, messages.Sampled):
                        self._round_captured = news.round
                    elif isinstance(news, messages.Adopted):
                        self._adopted = news
                    else:
                        self._job = self._job or Gathering()
                        self._job.add(news)
                if not self._behind:
                    break
        except EOFError:
            self.alive = False

    def request_sample(self) -> None:
        """Ask for the stacks of every process, without waiting. The job goes on."""
        self._round_requested += 1
        self._send(messages.Sample(self._round_requested))

    @property
    def sampling(self) -> bool:
        """Whether a requested round still needs the job's processes."""
        return self.alive and self._round_captured < self._round_requested

    @property
    def busy(self) -> bool:
        """Whether more is to come. It ends by itself, provided that `pump` is called."""
        return self.alive and (
            self._behind or self.sampling or bool(self._job and self._job.pending)
        )

    def peek(self) -> Trace:
        while self.alive and self._behind and self._readable(PATIENCE):
            self.pump()
        trace = self._job.trace() if self._job else _NOTHING
        if self.alive or self._closed:
            return trace
        return replace(trace, untraced=(*trace.untraced, _TRACER_DIED))

    def take(self) -> Trace:
        """The Trace so far; what comes afterwards belongs to the next job."""
        trace, self._job = self.peek(), None
        return trace

    def forget(self, before: float) -> None:
        if self._job:
            self._job.forget(before)

    def close(self) -> None:
        """End the tracer. Processes that still run go on, untraced."""
        self.pump()
        if self.alive:
            self._closed = True
            self._send(messages.Close())
            while self.alive and self._readable(PATIENCE):
                self.pump()
        # The kernel closes a process's files a moment before it releases its tracees.
        deadline = time.monotonic() + PATIENCE
        while procfs.tracer_of("self") == self.tracer_pid and time.monotonic() < deadline:
            time.sleep(0.0005)
        self.alive = False
        self._channel.close()

    @property
    def _behind(self) -> bool:
        return self._received < self._counters[NEWS_POSTED]

    def _readable(self, seconds: float) -> bool:
        return bool(self._poll.poll(seconds * 1000))

    def _send(self, command: Command) -> None:
        try:
            self._channel.send(command)
        except OSError:
            self.pump()
        else:
            self._counters[COMMANDS_SENT] += 1


def _receive_number(connection: socket.socket) -> int:
    data = connection.recv(4, socket.MSG_WAITALL)
    if len(data) < 4:
        raise OSError(errno.EPIPE, "it was killed, perhaps by a seccomp filter")
    return int.from_bytes(data)


def _explain_refusal(number: int) -> str:
    scope = procfs.read("sys", "kernel/yama/ptrace_scope").strip().decode()
    if scope in ("2", "3"):
        return f"this machine forbids ptrace (kernel.yama.ptrace_scope is {scope})"
    return f"ptrace is denied here, as in some containers ({os.strerror(number)})"

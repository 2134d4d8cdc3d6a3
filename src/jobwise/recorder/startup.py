"""Turns a fork of the keeper into the tracer, which shares nothing with it but one socket."""

import contextlib
import fcntl
import os
import resource
import signal
import socket

from jobwise.recorder import ptrace
from jobwise.recorder.link import Link
from jobwise.recorder.tracer import WAKING_SIGNALS, Tracer
from jobwise.symbols.machines import Machine
from jobwise.system.interpreter import own_environment
from jobwise.system.libc import name_process
from jobwise.system.procfs import TRACER_NAME

_IGNORED = ("TERM", "INT", "HUP", "QUIT", "USR1", "USR2", "PIPE", "XCPU", "XFSZ", "ALRM", "TSTP")
_RAISED_LIMITS = ("NOFILE", "FSIZE", "AS", "DATA", "CPU")


def become_tracer(
    keeper: int, inherited: socket.socket, counters: memoryview, machine: Machine
) -> None:
    os.setsid()
    name_process(TRACER_NAME)
    signal.set_wakeup_fd(-1)
    for name in _IGNORED:
        signal.signal(signal.Signals[f"SIG{name}"], signal.SIG_IGN)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, WAKING_SIGNALS)
    connection = socket.socket(fileno=_keep_only(inherited.fileno()))
    for name in _RAISED_LIMITS:
        limit = getattr(resource, f"RLIMIT_{name}")
        with contextlib.suppress(OSError, ValueError):
            resource.setrlimit(limit, (resource.getrlimit(limit)[1],) * 2)
    env = own_environment()
    os.chdir("/")

    connection.sendall(os.getpid().to_bytes(4))
    if not connection.recv(1):
        return
    tracer = Tracer(keeper, Link(connection, counters), machine, env)
    try:
        ptrace.seize(keeper, ptrace.KEEPER_OPTIONS)
    except OSError as error:
        connection.sendall((error.errno or 1).to_bytes(4))
        return
    connection.sendall(bytes(4))
    tracer.run()


def _keep_only(fd: int) -> int:
    kept = fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 3)
    null = os.open(os.devnull, os.O_RDWR)
    for standard in range(3):
        os.dup2(null, standard)
    for other in map(int, os.listdir("/proc/self/fd")):
        if other > 2 and other != kept:
            with contextlib.suppress(OSError):
                os.close(other)
    return kept

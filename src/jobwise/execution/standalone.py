"""Runs one step with the calling process as its keeper: no pool and no queue."""

import os
import signal
import socket
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from jobwise.execution.keeper import Keeper
from jobwise.execution.launch import Launch
from jobwise.execution.runner import StepRunner
from jobwise.execution.stdio.streams import Streams
from jobwise.execution.watching import tree
from jobwise.execution.watching.monitor import Monitoring
from jobwise.model.failure.evidence import Step
from jobwise.model.failure.trace import Signal
from jobwise.model.job.spec import WITH_CTRL_C
from jobwise.model.pool.settings import CHECK_INTERVAL
from jobwise.system import installation, procfs
from jobwise.system.libc import ReceivedSignal
from jobwise.system.memory import MemoryScope
from jobwise.transport.discovery import runtime_base

_PASSED_ON = {
    signal.SIGTERM,
    signal.SIGHUP,
    signal.SIGQUIT,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGALRM,
    signal.SIGXCPU,
}
_FROM_KERNEL = 0x80  # si_code of a signal from the terminal, which the whole foreground group gets


def run_alone(
    launch: Launch,
    streams: Streams,
    *,
    examine_always: bool = False,
    patience: float | None = None,
    beside: Callable[[Keeper], AbstractContextManager[object]] = nullcontext,
) -> Step:
    """Ctrl-C cancels the step, and other signals go on to it. Closes `streams`.

    The caller must have no other children, and no other threads. `beside` may use the keeper.
    """

    def on_signal(received: ReceivedSignal) -> None:
        has_it = launch.foreground and received.code == _FROM_KERNEL
        if received.number == signal.SIGINT and has_it and os.isatty(0):
            keeper.note_ctrl_c()
        elif received.number == signal.SIGINT:
            # In this order, or a command that dies at once would seem to have ended by itself.
            keeper.stop("cancelled", WITH_CTRL_C, first=0)
            _interrupt(skip_own_group=has_it)
        elif not launch.foreground:
            keeper.stop("cancelled", f"by {signal.Signals(received.number).name}")
        elif not (has_it and received.number == signal.SIGQUIT):
            sender = procfs.describe(received.sender) if received.sender else None
            keeper.pass_on(
                Signal(received.number, received.code, sender=sender, sent_from="outside"),
                sample_first=received.number == signal.SIGTERM,
            )

    # What the caller ignores, as under nohup, the command goes on ignoring.
    heeded = [n for n in (*_PASSED_ON, signal.SIGINT) if signal.getsignal(n) != signal.SIG_IGN]
    directory = os.open(".", os.O_PATH)
    keeper = Keeper(socket.gethostname(), heeded, on_signal)
    outlast_upgrades(keeper)
    try:
        runner = StepRunner(keeper, MemoryScope(), owns_memory=True)
        with beside(keeper):
            monitoring = Monitoring(patience=patience)
            return runner.run(launch, streams, examine_always=examine_always, monitoring=monitoring)
    finally:
        keeper.close()
        streams.close()
        os.fchdir(directory)
        os.close(directory)


def outlast_upgrades(keeper: Keeper) -> None:
    """For a keeper with no worker to see to it. A short job does not pay for the copy."""
    installation.fall_back_on(runtime_base())
    keeper.call_after(CHECK_INTERVAL, installation.keep_copy)


def _interrupt(*, skip_own_group: bool) -> None:
    own_group = [str(os.getpgrp()).encode()] if skip_own_group else None
    others = (pid for pid in tree.descendants() if procfs.stat_fields(pid)[2:3] != own_group)
    tree.send(others, signal.SIGINT)

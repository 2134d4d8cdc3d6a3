"""The process that a worker starts for each busy slot: it runs leases and writes their journals.

It needs the worker only for new orders. If the worker dies, it finishes its lease, and the next
worker finds it again by its socket.
"""

import contextlib
import os
import signal
import socket
import sys
import time
from collections import deque

from jobwise.execution.keeper import Keeper
from jobwise.model.journal import Entry, Returned, Started
from jobwise.system.libc import ReceivedSignal
from jobwise.system.memory import MemoryScope
from jobwise.transport.framing import Channel
from jobwise.transport.orders import Amend, Inspect, Inspected
from jobwise.worker.attempts import Attempts
from jobwise.worker.journal import append
from jobwise.worker.protocol import FromKeeper, Nudge, Run, ToKeeper

REPORT_INTERVAL = 0.1
# Past this, the tasks waiting behind a slow one are better off back in the queue.
LEASE_PATIENCE = 1.0


class LeaseRunner:
    def __init__(self, node: str, listener: socket.socket) -> None:
        stop_signals = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
        self._keeper = Keeper(node, stop_signals, self._on_signal)
        self._memory = MemoryScope()
        self._listener = listener
        self._worker: Channel[ToKeeper] | None = None
        self._leaving = False
        self._orders: deque[Run] = deque()
        self._lease: int | None = None
        self._attempts: Attempts | None = None
        self._journal = -1
        self._waiting: deque[int] = deque()
        self._position: int | None = None
        self._nudged_at = 0.0
        self._nudge_due = False

    def serve(self) -> None:
        self._accept()
        while self._orders or (self._worker and not self._leaving):
            if self._orders:
                self._run_lease(self._orders.popleft())
            else:
                self._keeper.wait()
        self._keeper.close()

    def _run_lease(self, order: Run) -> None:
        lease = order.assignment.lease
        self._journal = os.open(order.journal, os.O_WRONLY | os.O_APPEND)
        self._lease, self._waiting = lease.id, deque(lease.tasks)
        self._attempts = attempts = Attempts(self._keeper, self._memory, order)
        self._nudged_at = 0.0
        self._keeper.call_after(LEASE_PATIENCE, self._return_waiting)
        if lease.recalled or self._leaving:
            self._return_waiting()
        while self._waiting:
            self._position = position = self._waiting.popleft()
            self._write(Started(position, time.time()))
            ended = attempts.run(position)
            self._position = None
            if not self._waiting:
                attempts.clean_up()  # before anyone hears that the job is over
            self._write(ended)
        self._keeper.cancel_call(self._return_waiting)
        self._nudge()
        os.close(self._journal)
        self._lease = self._attempts = None

    def _write(self, entry: Entry) -> None:
        append(self._journal, entry)
        if not self._nudge_due:
            self._nudge_due = True
            self._keeper.call_after(
                self._nudged_at + REPORT_INTERVAL - time.monotonic(), self._nudge
            )

    def _nudge(self) -> None:
        self._keeper.cancel_call(self._nudge)
        self._nudge_due, self._nudged_at = False, time.monotonic()
        self._send(Nudge())

    def _return_waiting(self) -> None:
        if self._waiting:
            self._write(Returned(tuple(self._waiting)))
            self._waiting.clear()

    def _on_signal(self, _: ReceivedSignal) -> None:
        """Leave only when the job is over: without us, its status would be lost."""
        self._leaving = True
        self._return_waiting()

    def _accept(self) -> None:
        self._keeper.unwatch(self._listener.fileno())
        self._worker = Channel(self._listener.accept()[0], ToKeeper)
        self._keeper.watch(self._worker.fileno(), self._receive)

    def _send(self, message: FromKeeper) -> None:
        with contextlib.suppress(OSError):
            if self._worker:
                self._worker.send(message)

    def _receive(self) -> None:
        if not self._worker:
            return
        try:
            messages = self._worker.receive()
        except EOFError:
            self._keeper.unwatch(self._worker.fileno())
            self._worker.close()
            self._worker = None
            self._keeper.watch(self._listener.fileno(), self._accept)
            return
        for message in messages:
            if isinstance(message, Run):
                self._orders.append(message)
            elif isinstance(message, Amend):
                self._amend(message)
            else:
                self._inspect(message)

    def _amend(self, message: Amend) -> None:
        for order in self._orders:
            if order.assignment.lease.id == message.lease.id:
                order.assignment.lease.recalled = True
        if message.lease.id != self._lease:
            return
        self._return_waiting()
        if self._attempts and self._position in message.lease.cancelled:
            self._attempts.abandon_output = True
            self._keeper.stop("cancelled", message.lease.cancelled[self._position].detail)

    def _inspect(self, message: Inspect) -> None:
        if (message.lease, message.position) == (self._lease, self._position) and self._attempts:
            self._attempts.inspect(lambda step: self._send(Inspected(message.ticket, step)))
        else:
            self._send(Inspected(message.ticket, None))


def main() -> None:
    node, fd = sys.argv[1], int(sys.argv[2])
    listener = socket.socket(fileno=fd)
    listener.set_inheritable(False)
    path = listener.getsockname()
    try:
        LeaseRunner(node, listener).serve()
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)


if __name__ == "__main__":
    main()

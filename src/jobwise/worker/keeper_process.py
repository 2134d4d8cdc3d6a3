"""The process that a worker starts for each busy slot: it runs leases and writes their journals.

It needs the worker only for new orders. If the worker dies, it finishes its lease, and the next
worker finds it again by its socket.
"""

import gc

if __name__ == "__main__":  # a tenth of the start would go in collecting what imports make
    gc.set_threshold(100_000)

import contextlib
import os
import signal
import socket
import sys
import time
from collections import deque

from msgspec.structs import replace

from jobwise.execution.keeper import Keeper
from jobwise.model.errors import PoolUnavailable
from jobwise.model.pool.journal import Entry, Returned
from jobwise.model.pool.queue import Lease
from jobwise.model.pool.settings import CHECK_INTERVAL
from jobwise.model.units import MAX_DURATION
from jobwise.system.files import listen_again
from jobwise.system.interpreter import collect_seldom
from jobwise.system.libc import ReceivedSignal
from jobwise.system.memory import MemoryScope
from jobwise.system.users import adopt_hard_limits
from jobwise.transport import calls
from jobwise.transport.abridging import in_full
from jobwise.transport.calls import Answer, RoutedCall
from jobwise.transport.framing import Channel
from jobwise.transport.orders import Amend, Assign
from jobwise.worker.attempts import Attempts
from jobwise.worker.journal import (
    OfFollower,
    Spawned,
    append,
    complete_copy,
    make_node_folder,
    write_copy,
)
from jobwise.worker.protocol import CardsTaken, FromKeeper, Nudge, Restored, Run, ToKeeper

# What is over before its first report costs the server one commit, and not two.
FIRST_REPORT, REPORT_INTERVAL = 0.005, 0.1
# Past this, the tasks and jobs waiting behind a slow one are better off back in the queue.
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
        self._lease = self._first_lease = 0
        self._attempts: Attempts | None = None
        self._order: Run | None = None
        self._journal = -1
        self._waiting: deque[int] = deque()
        self._followers: dict[int, Assign] = {}  # by lease
        self._position: int | None = None
        self._answers: dict[int, calls.Result | None] = {}
        self._nudge_at = 0.0
        self._nudge_due = False

    def serve(self) -> None:
        self._accept()
        while self._orders or (self._worker and not self._leaving):
            if self._orders:
                self._run_batch(self._orders.popleft())
            else:
                self._keeper.wait()
        self._keeper.close()

    def _run_batch(self, order: Run) -> None:
        """Runs a lease, and any that follow it."""
        first = order.assignment
        if first.user:
            adopt_hard_limits(first.user)
        self._order, self._journal = order, os.open(order.journal, os.O_RDWR | os.O_APPEND)
        self._first_lease = first.lease.id
        _, *followers = in_full((first, *first.followers))
        self._followers = {one.lease.id: one for one in followers}
        self._attempts = attempts = Attempts(
            self._keeper, self._memory, order, self._write, self._ask
        )
        self._nudge_at = time.monotonic() + FIRST_REPORT
        self._keeper.call_after(LEASE_PATIENCE, self._return_all)
        self._run_lease(order, attempts)
        while self._followers:
            its = self._followers.pop(next(iter(self._followers)))
            assignment = replace(first, lease=its.lease, spec=its.spec, items=its.items)
            following = replace(order, assignment=assignment)
            attempts.turn_to(following)
            self._run_lease(following, attempts)
        attempts.clean_up()
        self._keeper.cancel_call(self._return_all)
        self._nudge()
        self._restore_alone()
        os.close(self._journal)
        self._lease, self._attempts, self._order = 0, None, None

    def _run_lease(self, order: Run, attempts: Attempts) -> None:
        lease = order.assignment.lease
        self._lease, self._waiting = lease.id, deque(lease.tasks)
        self._apply_time_limit(lease)
        with contextlib.ExitStack() as held:
            if lease.recalled:
                self._return_waiting()
            elif self._leaving or not self._claim_cards(order, held):
                self._return_all()
            while self._waiting:
                self._position = position = self._waiting.popleft()
                outcome = attempts.run(position)
                self._position = None
                if isinstance(outcome, Returned) or (
                    lease.has_rivals and outcome.state == "failed"
                ):
                    self._return_all()
                if not self._waiting:  # before anyone hears that the job is over
                    held.close()
                    if not self._followers:
                        attempts.clean_up()
                self._write(outcome)

    def _claim_cards(self, order: Run, held: contextlib.ExitStack) -> bool:
        if order.cards:
            from jobwise.gpus.claims import CardsBusy, claim

            try:
                held.callback(claim(order.cards, order.site.pool).release)
            except CardsBusy as busy:
                self._send(CardsTaken(frozenset(busy.ids)))
                return False
        return True

    def _write(self, entry: Entry | Spawned, lease: int | None = None) -> None:
        lease = lease or self._lease
        if lease == self._first_lease or isinstance(entry, Spawned):
            append(self._journal, entry)
        else:
            append(self._journal, OfFollower(lease, entry))
        if not self._nudge_due:
            self._nudge_due = True
            self._keeper.call_after(self._nudge_at - time.monotonic(), self._nudge)

    def _nudge(self) -> None:
        self._keeper.cancel_call(self._nudge)
        self._nudge_due, self._nudge_at = False, time.monotonic() + REPORT_INTERVAL
        self._send(Nudge())
        if self._order and not self._worker:  # who would have done it
            with contextlib.suppress(OSError):
                os.fdatasync(self._journal)

    def _move_to_copy(self) -> None:
        """If the journal has been removed or moved away, and put back."""
        with contextlib.suppress(OSError):
            if not self._order or os.path.samefile(self._journal, self._order.journal):
                return
            copy = os.open(self._order.journal, os.O_RDWR | os.O_APPEND)
            complete_copy(self._journal, copy)
            os.close(self._journal)
            self._journal = copy

    def _restore_alone(self) -> None:
        """Undo a clean-up while there is no worker to do it, unless the folders are root's."""
        if self._worker or not (order := self._order) or order.assignment.user:
            return
        self._keeper.call_after(CHECK_INTERVAL, self._restore_alone)
        with contextlib.suppress(OSError, PoolUnavailable):
            make_node_folder(order.site.folder)
            listen_again(self._listener)  # first, or a worker would take us for dead
            if not os.path.lexists(order.journal):
                write_copy(self._journal, order.journal)
        self._move_to_copy()

    def _return_waiting(self) -> None:
        if self._waiting:
            self._write(Returned(tuple(self._waiting)))
            self._waiting.clear()

    def _return_follower(self, lease: int) -> None:
        self._write(Returned(tuple(self._followers.pop(lease).lease.tasks)), lease)

    def _return_all(self) -> None:
        self._return_waiting()
        for lease in list(self._followers):
            self._return_follower(lease)

    def _ask(self, question: calls.Question) -> calls.Result:
        """Ask the server's clerk, for as long as it takes."""
        ticket = calls.new_ticket()
        self._answers[ticket] = None
        while (result := self._answers[ticket]) is None:
            self._send(RoutedCall(ticket, question))
            self._keeper.wait_until(lambda: self._answers[ticket], calls.PATIENCE)
        del self._answers[ticket]
        return result

    def _on_signal(self, _: ReceivedSignal) -> None:
        """Leave only when the job is over: without us, its status would be lost."""
        self._leaving = True
        self._return_all()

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
            messages, listeners = self._worker.receive_with_files()
        except EOFError:
            self._keeper.unwatch(self._worker.fileno())
            self._worker.close()
            self._worker = None
            self._keeper.watch(self._listener.fileno(), self._accept)
            self._keeper.call_after(0, self._restore_alone)
            return
        for fresh in listeners:
            os.dup2(fresh, self._listener.fileno(), inheritable=False)
            os.close(fresh)
        for message in messages:
            match message:
                case Run():
                    self._orders.append(message)
                case Restored():
                    self._move_to_copy()
                case Amend():
                    self._amend(message)
                case Answer() if message.ticket in self._answers:
                    self._answers[message.ticket] = message.result
                case RoutedCall():
                    self._answer(message)

    def _amend(self, message: Amend) -> None:
        lease = message.lease
        queued = (x for run in self._orders for x in (run.assignment, *run.assignment.followers))
        for waiting in filter(None, (self._followers.get(lease.id), *queued)):
            if waiting.lease.id == lease.id:
                waiting.lease.recalled, waiting.lease.time_limit = lease.recalled, lease.time_limit
        if lease.recalled and lease.id in self._followers:
            self._return_follower(lease.id)
        if lease.id != self._lease or not self._attempts:
            return
        self._apply_time_limit(lease)
        if not lease.recalled:
            return
        self._return_waiting()
        self._attempts.recalled = True
        if not lease.tasks:
            self._attempts.dismiss()
        elif self._position in lease.cancelled:
            stop = lease.cancelled[self._position]
            self._attempts.cancel(stop, is_eviction=self._position in lease.evicted)

    def _apply_time_limit(self, lease: Lease) -> None:
        if lease.time_limit and self._attempts:
            is_lifted = lease.time_limit >= MAX_DURATION
            self._attempts.set_time_limit(None if is_lifted else lease.time_limit)

    def _answer(self, call: RoutedCall) -> None:
        def reply(result: calls.Result) -> None:
            self._send(Answer(call.ticket, result))

        question, current = call.question, (self._lease, self._position)
        if isinstance(question, calls.ForKeeper) and (question.lease, question.position) == current:
            if self._attempts and isinstance(question, calls.SendSignal):
                self._attempts.send_signal(question.number, question.script_only)
                reply(calls.Done())
            elif self._attempts and not isinstance(question, calls.SendSignal):
                self._attempts.answer(question, reply)
        else:
            reply(calls.Failed("It is not running."))


def main() -> None:
    node, fd = sys.argv[1], int(sys.argv[2])
    listener = socket.socket(fileno=fd)
    listener.set_inheritable(False)
    path = listener.getsockname()
    collect_seldom()
    try:
        LeaseRunner(node, listener).serve()
    finally:
        with contextlib.suppress(OSError):  # in root's folder, the worker removes it
            os.unlink(path)


if __name__ == "__main__":
    main()

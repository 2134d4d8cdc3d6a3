"""The worker's loop. It holds nothing that is not also in a journal, so it may die at any time."""

import logging
import os
import time

import zmq

from jobwise.execution.scratch import remove_scratch, scratch_path
from jobwise.model.journal import Entry, Returned
from jobwise.model.settings import Home, NodeOffer
from jobwise.transport.link import WorkerLink
from jobwise.transport.orders import (
    Amend,
    Assign,
    FromServer,
    Hello,
    Inspect,
    Inspected,
    Leave,
    Rejoin,
    Report,
    Settled,
)
from jobwise.worker.journal import Journal, NodeFolder, Opened
from jobwise.worker.keepers import KeeperHandle, kill_orphans
from jobwise.worker.protocol import Run

log = logging.getLogger(__name__)


class Worker:
    def __init__(
        self, offer: NodeOffer, home: Home, folder: NodeFolder, link: WorkerLink, patience: float
    ) -> None:
        """It leaves after `patience` seconds with neither a server nor a running job."""
        self._offer = offer
        self._home = home
        self._folder = folder
        self._link = link
        self._patience = patience
        self._epoch = folder.epoch()
        self._cores = sorted(os.sched_getaffinity(0))
        self._journals: dict[int, Journal] = {}
        self._keepers: dict[int, KeeperHandle] = {}  # by descriptor
        self._poller = zmq.Poller()
        self._leaving = False
        link.register(self._poller)

    def serve(self) -> None:
        self._recover()
        needed_at = time.monotonic()
        while not self._leaving:
            needed = self._link.connected or any(one.lease for one in self._keepers.values())
            left = needed_at + self._patience - time.monotonic()
            if not needed and left <= 0:
                log.info("Leaving: there is no server")
                return
            for source, _ in self._poller.poll(None if needed else int(left * 1000) + 1):
                if source in self._keepers:
                    self._hear(self._keepers[source])
            for message in self._link.receive():
                self._obey(message)
            if needed:
                needed_at = time.monotonic()

    def _recover(self) -> None:
        alive = {}
        for path in self._folder.sockets():
            try:
                alive[path] = self._adopt(KeeperHandle(path))
            except (ConnectionError, FileNotFoundError):
                if os.path.exists(path):
                    os.unlink(path)
        for lease in self._folder.leases():
            journal = Journal(self._folder.journal(lease))
            if journal.opened is None:  # no keeper ever heard of it
                journal.remove()
                continue
            self._journals[lease] = journal
            if journal.final:
                continue
            if keeper := alive.get(journal.opened.keeper):
                keeper.lease = lease
            else:
                self._conclude(lease)
        # An idle one may be older than this installation of jobwise, or about to leave.
        for keeper in alive.values():
            if keeper.lease is None:
                self._drop(keeper)

    def _obey(self, message: FromServer) -> None:
        match message:
            case Assign():
                self._start(message)
            case Amend():
                if keeper := self._keeper_of(message.lease.id):
                    keeper.send(message)
            case Inspect():
                if keeper := self._keeper_of(message.lease):
                    keeper.send(message)
                else:
                    self._link.send(Inspected(message.ticket, None))
            case Settled():
                if message.lease in self._journals and self._journals[message.lease].final:
                    self._journals.pop(message.lease).remove()
            case Rejoin():
                self._link.send(Hello(self._offer, self._epoch, os.getpid(), tuple(self._journals)))
                for lease, journal in self._journals.items():
                    self._report(lease, journal.entries)
            case Leave():
                log.info("Leaving: %s", message.reason)
                self._leaving = True

    def _start(self, assignment: Assign) -> None:
        lease = assignment.lease
        if lease.id in self._journals:
            return
        scratch = scratch_path(assignment.spec.env)
        try:
            keeper = self._keeper_of(None) or self._adopt(
                KeeperHandle.start(self._folder.new_socket_path(), self._offer.name)
            )
            opened = Opened(lease.job, tuple(lease.tasks), keeper.path, self._epoch, scratch)
            self._journals[lease.id] = journal = Journal(self._folder.journal(lease.id), opened)
        except OSError as error:
            log.exception("Cannot start job %d", lease.job)
            fault = f"{self._offer.name} could not start it ({error.strerror})"
            self._link.send(
                Report(lease.job, lease.id, (Returned(tuple(lease.tasks), fault),), True)
            )
            return
        # More slots than CPUs share the CPUs in turn.
        cores = {self._cores[slot % len(self._cores)] for slot in lease.shares[0].slots}
        keeper.lease = lease.id
        mark = self._mark(lease.id)
        keeper.send(Run(assignment, self._home, journal.path, scratch, tuple(sorted(cores)), mark))

    def _hear(self, keeper: KeeperHandle) -> None:
        try:
            messages = keeper.channel.receive()
        except EOFError:
            self._drop(keeper)
            if keeper.lease is not None:
                self._conclude(keeper.lease)
            return
        for message in messages:
            if isinstance(message, Inspected):
                self._link.send(message)
        if keeper.lease is not None:
            self._pass_on(keeper.lease)
            if self._journals[keeper.lease].final:
                keeper.lease = None

    def _pass_on(self, lease: int) -> None:
        journal = self._journals[lease]
        if entries := journal.read():
            self._report(lease, entries)
            journal.sync()

    def _conclude(self, lease: int) -> None:
        self._pass_on(lease)
        journal = self._journals[lease]
        if journal.opened and not journal.final:
            log.warning("The keeper of job %d has died", journal.opened.job)
            kill_orphans(self._mark(lease))
            remove_scratch(journal.opened.scratch)
            journal.conclude(self._offer.name, self._epoch)
            self._pass_on(lease)

    def _report(self, lease: int, entries: list[Entry]) -> None:
        journal = self._journals[lease]
        if journal.opened:
            self._link.send(Report(journal.opened.job, lease, tuple(entries), journal.final))

    def _mark(self, lease: int) -> bytes:
        return f"{os.path.basename(self._folder.path)}-{lease}".encode()

    def _keeper_of(self, lease: int | None) -> KeeperHandle | None:
        return next((keeper for keeper in self._keepers.values() if keeper.lease == lease), None)

    def _adopt(self, keeper: KeeperHandle) -> KeeperHandle:
        self._keepers[keeper.channel.fileno()] = keeper
        self._poller.register(keeper.channel.fileno(), zmq.POLLIN)
        return keeper

    def _drop(self, keeper: KeeperHandle) -> None:
        self._poller.unregister(keeper.channel.fileno())
        del self._keepers[keeper.channel.fileno()]
        keeper.forget()

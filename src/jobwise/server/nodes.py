"""The server's dealings with workers: who is connected as which node, and what each is told."""

import logging
import time
from collections.abc import Iterable

import zmq

from jobwise.model.settings import Home, Runtime, ServerSettings
from jobwise.server.ledger import Ledger
from jobwise.server.local_worker import LocalWorker
from jobwise.transport.link import ServerLink
from jobwise.transport.orders import FromServer, FromWorker, Hello, Leave, Rejoin, Report

log = logging.getLogger(__name__)


class Nodes:
    def __init__(self, ledger: Ledger, home: Home, runtime: Runtime, poller: zmq.Poller) -> None:
        pool = ledger.store.pool_id
        self._ledger = ledger
        self._link = ServerLink(runtime.worker_endpoint(pool), pool)
        self._link.register(poller)
        self._local = LocalWorker(pool, home, runtime)
        self._joined: dict[str, tuple[bytes, int]] = {}  # node to peer and process id

    @property
    def local_cpus(self) -> int:
        return self._local.offer.cpus

    @property
    def local_pid(self) -> int | None:
        joined = self._joined.get(self._local.offer.name)
        return joined[1] if joined else None

    @property
    def local_is_missing(self) -> bool:
        # Even with no CPUs to offer, it is needed to report on the jobs that it has.
        wanted = self.local_cpus or self._ledger.scheduler.leases
        return bool(wanted) and self.local_pid is None

    @property
    def next_check(self) -> float:
        return self._local.next_check

    def configure(self, settings: ServerSettings) -> None:
        before = self._local.offer
        self._local.configure(settings)
        if self._local.offer != before:
            self._dismiss(before.name, "it is being resized")  # its jobs go on under the next
        self.restore()

    def restore(self) -> None:
        """Tell the scheduler what it cannot read from the store."""
        self._ledger.scheduler.expect_node(self._local.offer)

    def disown_other_hosts(self) -> None:
        """Jobs on another host's local worker mean that the pool was taken over from that host."""
        scheduler, here = self._ledger.scheduler, self._local.offer.name
        for node in scheduler.cluster.nodes.keys() - {here}:
            scheduler.node_gone(node, f"{here} took the pool over from {node}", time.time())

    def supervise(self) -> None:
        self._local.supervise(missing=self.local_is_missing)

    def receive(self) -> list[tuple[bytes, FromWorker | None]]:
        return self._link.receive()

    def handle(self, peer: bytes, message: FromWorker | None) -> None:
        scheduler = self._ledger.scheduler
        if message is None:
            for node in [node for node, joined in self._joined.items() if joined[0] == peer]:
                log.info("The worker on %s has gone", node)
                del self._joined[node]
                scheduler.node_left(node)
        elif isinstance(message, Hello):
            offer = message.offer
            if offer.name == self._local.offer.name and offer != self._local.offer:
                self._link.send(peer, Leave("it is being resized"))
                return
            self._joined[offer.name] = peer, message.pid
            scheduler.node_joined(offer, message.epoch, set(message.leases), time.time())
        elif isinstance(message, Report):
            self._ledger.report(message)

    def send(self, orders: Iterable[tuple[str, FromServer]]) -> None:
        """An order for a node that is out of reach is dropped, and made again when it joins."""
        for node, order in orders:
            if node in self._joined:
                self._link.send(self._joined[node][0], order)

    def answer(self, peer: bytes, message: FromServer) -> None:
        self._link.send(peer, message)

    def ask_to_rejoin(self) -> None:
        self._link.broadcast(Rejoin())

    def close(self) -> None:
        if self.local_pid is None:
            self._local.abandon_start()
        self._link.broadcast(Leave("the server is leaving"))
        self._link.close()
        self._local.await_exit()

    def _dismiss(self, node: str, reason: str) -> None:
        if joined := self._joined.pop(node, None):
            self._link.send(joined[0], Leave(reason))
            self._ledger.scheduler.node_left(node)

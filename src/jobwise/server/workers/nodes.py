"""The server's dealings with workers: who is connected as which node, and what each is told."""

import contextlib
import logging
import math
import os
import time
from collections.abc import Container, Iterable
from typing import NamedTuple

import zmq
from msgspec.structs import replace

from jobwise.model.errors import InvalidRequest
from jobwise.model.failure.outcomes import node_and_card
from jobwise.model.job.context import Context
from jobwise.model.job.validation import MAX_CPUS
from jobwise.model.pool.settings import Home, Runtime, ServerSettings
from jobwise.model.text import counted
from jobwise.model.units import MAX_SIZE, format_duration
from jobwise.model.users import User
from jobwise.server.pool_state import PoolState
from jobwise.server.workers.listening import Listener
from jobwise.server.workers.local import LocalWorker
from jobwise.transport import orders
from jobwise.transport.framing import BadMessage
from jobwise.transport.link import Event, Hub
from jobwise.transport.orders import Assign, Condition, FromServer, FromWorker, Hello, Leave
from jobwise.transport.requests import ChangeNode

log = logging.getLogger(__name__)

_LEAVE = orders.Drain(then_leave=True)

News = FromWorker | BadMessage | Event


class Joined(NamedTuple):
    peer: bytes
    hello: Hello


class Nodes:
    def __init__(self, pool: PoolState, home: Home, runtime: Runtime, poller: zmq.Poller) -> None:
        self._pool, self._home, self._pool_id = pool, home, pool.store.pool_id
        self._hub = Hub[FromWorker](self._pool_id, FromWorker)
        self._hub.bind_locally(runtime.worker_endpoint(self._pool_id))
        for source in self._hub.sockets:
            poller.register(source, zmq.POLLIN)
        self.local = LocalWorker(self._pool_id, home, runtime)
        self.joined: dict[str, Joined] = {}
        self.listening: Listener | None = None
        self.settings = ServerSettings()
        self._others: set[str] = set()  # every node in the pool but the server's own
        self._absent_since: dict[str, float] = {}
        self._names: dict[bytes, str] = {}  # by peer; some may have left since
        self._ended: dict[bytes, list[int]] = {}  # by peer: leases whose ends await the commit
        self._behind: set[bytes] = set()  # peers of whose reports some may not have been stored
        self._conditions: dict[str, Condition] = {}  # by the workers' own word
        self._to_leave: dict[str, Joined] = {}  # those that are told so after the commit
        self._told_to_leave: dict[str, str] = {}  # by node: the run of its worker
        self._accusers: dict[str, set[int]] = {}  # by device: whose jobs have found it faulty
        self.pilots: dict[str, int] = {}  # those that may join, each with its owner

    @property
    def local_pid(self) -> int | None:
        joined = self.joined.get(self.local.offer.name)
        return joined.hello.pid if joined and joined.hello.is_own else None

    @property
    def local_is_missing(self) -> bool:
        # Even with no CPUs to offer, it is needed to report on the jobs that it has.
        name = self.local.offer.name
        scheduler = self._pool.scheduler
        wanted = self.local.offer.cpus or scheduler.leases.on(name) or scheduler.managers
        return bool(wanted) and self.local_pid is None and name not in self._others

    @property
    def has_others(self) -> bool:
        return not (self._others - self.pilots.keys()).isdisjoint(self.joined)

    @property
    def due(self) -> float:
        if self._hub.unreachable:
            return 0
        since = min(self._absent_since.values(), default=math.inf)
        return min(self.local.next_check, since + self.settings.lost_after)

    def is_remote(self, node: str) -> bool:
        joined = self.joined.get(node)
        return joined.hello.is_remote if joined else node in self._others

    def configure(self, settings: ServerSettings) -> None:
        if settings.listen and not self.listening:
            self.listen(settings.listen)
        elif settings.listen not in (None, self.settings.listen):
            raise InvalidRequest("The server already listens elsewhere.", "Stop it first.")
        before = self.local.offer
        self.local.configure(settings)
        self.settings = replace(settings, listen=settings.listen or self.settings.listen)
        if self.local.offer != before and self.local_pid:  # its jobs go on under the next
            self._hub.send(self.joined.pop(before.name).peer, Leave("It is being resized."))
            self._pool.scheduler.node_left(before.name)
        self.restore()

    def offer_cpus_of(self, submitter: Context) -> None:
        """Widens the offer of a server that started on demand to another submitter's CPUs."""
        own = os.sched_getaffinity(0)
        if self.settings.idle_seconds is not None and not own.issuperset(submitter.cpus):
            with contextlib.suppress(OSError):
                os.sched_setaffinity(0, own.union(submitter.cpus))
            if os.sched_getaffinity(0) != own:
                self.configure(self.settings)

    def listen(self, address: tuple[str, int]) -> Listener:
        """Listens at that address, unless it listens already."""
        if not self.listening:
            self.listening = Listener(self._hub, self._home, self._pool_id, *address)
            self.settings = replace(self.settings, listen=address)
        return self.listening

    def restore(self) -> None:
        """Tell the scheduler about the nodes, which it forgets when it is reloaded."""
        scheduler, stored = self._pool.scheduler, self._pool.store.nodes()
        self._others, scheduler.own_node = {offer.name for offer in stored}, self.local.offer.name
        for name, offer in {one.name: one for one in (self.local.offer, *stored)}.items():
            scheduler.expect_node(name, offer)
        for name in self._others - self.joined.keys():
            self._absent_since.setdefault(name, time.monotonic())
        for name in self._others | {self.local.offer.name}:
            self._apply_drains(name)

    def give_up_on_absent(self) -> None:
        scheduler, patience = self._pool.scheduler, self.settings.lost_after
        for name, since in list(self._absent_since.items()):
            if since + patience <= time.monotonic():
                del self._absent_since[name]
                reason = f"{name} was out of reach for {format_duration(patience)}"
                scheduler.node_gone(name, reason, time.time())
        # Jobs on another server's own worker mean that the pool was taken over from its host.
        here = self.local.offer.name
        for name in scheduler.cluster.nodes.keys() - self._others - {here}:
            scheduler.node_gone(name, f"{here} took the pool over from {name}", time.time())

    def supervise(self) -> None:
        self.local.supervise(missing=self.local_is_missing)

    def receive(self, ready: Container[object]) -> list[tuple[bytes, News]]:
        has_news = self._hub.unreachable or any(one in ready for one in self._hub.sockets)
        return self._hub.receive() if has_news else []

    def name_of(self, peer: bytes) -> str | None:
        joined = self.joined.get(self._names.get(peer, ""))
        return joined.hello.offer.name if joined and joined.peer == peer else None

    def may_act_for(self, node: str | None, user: User | None) -> bool:
        """Whether a node may run that user's jobs. Only root's workers serve more than one."""
        joined = self.joined.get(node or "")
        if joined is None or (self._pool.is_shared and user is None):
            return False
        return user is None or joined.hello.offer.owner in (None, user.uid)

    def handle(self, peer: bytes, message: News) -> None:
        name = self.name_of(peer)
        match message:
            case Hello():
                self._greet(peer, message)
            case orders.Report() if name == message.node and peer not in self._behind:
                if message.final:
                    self._ended.setdefault(peer, []).append(message.lease)
                if self._is_for_its_owner(message):
                    self._pool.report(message)
            case BadMessage():
                log.warning("A worker was refused: %s", message)
                self._hub.send(peer, Leave(str(message)))
            case Condition() if name:
                self._note_condition(name, message)
            case orders.Goodbye() if name:
                self._remove(name)
            case Event.DISCONNECTED:
                self._names.pop(peer, None)
                for gone in [name for name, joined in self.joined.items() if joined.peer == peer]:
                    self._note_absence(gone)

    def settle(self, *, is_stored: bool) -> None:
        """Lets workers delete the journals whose ends were just stored, and tells some to leave.

        A report holds only what is new, so after one that went to a dead server, or could not be
        stored, none is taken until the worker's next greeting, with which it reports everything.
        """
        ended, self._ended = self._ended, {}
        leaving, self._to_leave = self._to_leave, {}
        if not is_stored:
            ended, leaving, self._behind = {}, {}, set(self._names)
        for name, (peer, hello) in leaving.items():
            self._told_to_leave[name] = hello.run
            self._hub.send(peer, _LEAVE)
        for peer, leases in ended.items():
            self._hub.send(peer, orders.Settled(leases))

    def _note_absence(self, name: str) -> None:
        log.info("The worker on %s is out of reach", name)
        del self.joined[name]
        self._pool.scheduler.node_left(name)
        if name in self._others:
            self._absent_since[name] = time.monotonic()

    def change(self, request: ChangeNode) -> None:
        name, scheduler = request.name, self._pool.scheduler
        if name not in self._others and name != self.local.offer.name:
            raise InvalidRequest(
                f"The pool has no node named {name}.", "`jobwise nodes` lists them."
            )
        running, offer = scheduler.cluster.node(name).shares, scheduler.cluster.node(name).offer
        if request.order.card not in (None, *(card.id for card in (offer.gpus if offer else ()))):
            raise InvalidRequest(f"{name} has no GPU {request.order.card}.")
        if request.order.then_leave and running and not request.cancel_jobs:
            raise InvalidRequest(
                f"{name} still has {counted(len(running), 'running job')}.",
                "Let them end after `jobwise worker drain`, or add --cancel-jobs.",
            )
        order, joined = request.order, self.joined.get(name)
        if order.then_leave and joined and not joined.hello.is_own:
            self._tell_to_leave(name)
        elif order.then_leave and name in self._others:
            self._remove(name)
        elif order.then_leave:
            # Our own worker would only be replaced. It is drained until the client takes its CPUs.
            if joined:
                self._drain(name, None, "it is being stopped")
                self._cancel_jobs(name)
        elif not order.draining:
            self._pool.store.end_drains(name)
            self._apply_drains(name)
        elif joined:
            self._drain(name, order.card, order.reason)
        else:
            raise InvalidRequest(f"{name} is out of reach.", "`jobwise worker stop` removes it.")

    def drain_faulty(self, faults: Iterable[tuple[int, str, str]]) -> None:
        """A job can print what it likes, so in a shared pool one user's word is not enough."""
        for uid, device, reason in faults:
            name, card = node_and_card(device)
            (accusers := self._accusers.setdefault(device, set())).add(uid)
            if name in self.joined and (
                not self._pool.is_shared or 0 in accusers or len(accusers) > 1
            ):
                log.warning("Draining %s: %s", device, reason)
                del self._accusers[device]
                self._drain(name, card, reason)

    def _drain(self, name: str, card: str | None, reason: str | None) -> None:
        self._pool.store.add_drain(name, card, reason, self.joined[name].hello.run)
        self._apply_drains(name)

    def _tell_to_leave(self, name: str) -> None:
        self._to_leave[name] = self.joined[name]
        self._note_condition(name, self._conditions[name].after(_LEAVE))

    def drain_pilot(self, name: str) -> None:
        """Gives a joined pilot no more jobs."""
        self._conditions[name] = replace(self._conditions[name], draining=True)
        self._apply_drains(name)

    def dismiss(self, name: str) -> None:
        """Tells an idle pilot to leave."""
        if joined := self.joined.get(name):
            self.drain_pilot(name)
            self._hub.send(joined.peer, _LEAVE)

    def drop_pilot(self, name: str, reason: str) -> None:
        self.dismiss(name)
        self.pilots.pop(name, None)
        self._hub.revoke(name)
        if name in self._others:
            self._remove(name, reason)

    def send(self, orders: Iterable[tuple[str, FromServer]]) -> None:
        """Sends orders. One for a node out of reach is dropped, and made again when it joins."""
        for node, order in orders:
            if isinstance(order, Assign):
                order = replace(order, lost_after=self.settings.lost_after)
                if (listening := self.listening) and len(order.lease.shares) > 1:
                    seed = listening.seed_for(order.lease.id)
                    order = replace(order, seed=seed, listen_host=listening.host)
            if node in self.joined:
                self._hub.send(self.joined[node].peer, order)

    def answer(self, peer: bytes, message: FromServer) -> None:
        self._hub.send(peer, message)

    def ask_to_rejoin(self) -> None:
        self._hub.broadcast(orders.Rejoin())

    def close(self) -> None:
        """Closes. Workers on other machines stay, for the next server."""
        if self.local_pid is None:
            self.local.abandon_start()
        for joined in self.joined.values():
            if not joined.hello.is_remote:
                self._hub.send(joined.peer, Leave("The server is leaving."))
        self._hub.close()
        self.local.await_exit()

    def hand_over(self) -> None:
        """Closes, and leaves all workers for the next server."""
        self._hub.close()
        if self.local_pid:
            self.local.await_lock()

    def _greet(self, peer: bytes, hello: Hello) -> None:
        name = hello.offer.name
        if objection := self._objection(peer, hello):
            self._hub.send(peer, Leave(objection))
            return
        own_user = hello.uid if self._pool.is_shared and hello.uid else None
        offer = replace(hello.offer, owner=self.pilots.get(name, own_user))
        self.joined[name], self._names[peer] = Joined(peer, replace(hello, offer=offer)), name
        self._absent_since.pop(name, None)
        self._behind.discard(peer)
        if not hello.is_own:
            self._others.add(name)
            self._pool.store.save_node(offer)
        self._pool.scheduler.node_joined(offer, hello.epoch, hello.leases, time.time())
        # Whoever starts another worker wants it to work.
        self._pool.store.end_drains(name, except_of=hello.run)
        self._note_condition(name, hello.condition)
        self._hub.send(peer, orders.Welcome())
        if self._told_to_leave.get(name) == hello.run:
            self._tell_to_leave(name)

    def _objection(self, peer: bytes, hello: Hello) -> str | None:
        name, own = hello.offer.name, self.local.offer
        if not (name and 0 <= hello.offer.cpus <= MAX_CPUS and 0 <= hello.offer.memory <= MAX_SIZE):
            return "Its name or size is impossible."
        if self.name_of(peer) not in (None, name):
            return "A connection serves one node."
        # With the same journal, it is the same node, whose old connection has yet to time out.
        rival = self.joined.get(name)
        is_taken = rival and rival.peer != peer and rival.hello.epoch != hello.epoch
        if (pilot := self._hub.label_of(peer)) or name in self.pilots:
            is_expected = pilot == name and name in self.pilots and not (hello.is_own or is_taken)
            return None if is_expected else "The pool expects no such pilot."
        if hello.is_own:
            return None if hello.offer == own else "It is being resized."
        if is_taken or (name == own.name and own.cpus):
            return f"The pool already has a node named {name}. Choose another with --name."
        return None

    def _is_for_its_owner(self, report: orders.Report) -> bool:
        owner = self.joined[report.node].hello.offer.owner
        if owner is None or not self._pool.is_shared:
            return True
        listed = self._pool.store.listed(report.job)
        return listed is None or listed.job.owner.uid == owner

    def _note_condition(self, name: str, condition: Condition) -> None:
        self._conditions[name] = condition
        self._apply_drains(name)
        if condition.leaving:
            self._cancel_jobs(name)

    def _apply_drains(self, name: str) -> None:
        """Tells the scheduler of the stored ones, and of those that were ordered on the node."""
        node = self._pool.scheduler.cluster.node(name)
        condition = self._conditions.get(name, Condition())
        for card, reason in self._pool.store.drains(name):
            condition = condition.after(orders.Drain(reason=reason, card=card))
        node.draining, node.drain_reason = condition.draining, condition.reason
        node.card_faults = condition.drained_cards | condition.lost_cards
        node.foreign_cards = condition.foreign_cards.union(node.card_faults)

    def _cancel_jobs(self, name: str) -> None:
        is_pilot = name in self.pilots
        how = "its allocation was ended" if is_pilot else f"the worker on {name} was stopped"
        self._pool.cancel_on(name, f"when {how}")

    def _remove(self, name: str, reason: str | None = None) -> None:
        self.joined.pop(name, None)
        self._absent_since.pop(name, None)
        self._others.discard(name)
        self._conditions.pop(name, None)
        self._told_to_leave.pop(name, None)
        self._pool.store.remove_node(name)
        self._pool.scheduler.node_gone(
            name, reason or f"{name} was removed from the pool", time.time()
        )
        self._pool.scheduler.expect_node(name, None)

"""The worker's loop. It holds nothing that is not also in a journal, so it may die at any time."""

import contextlib
import logging
import math
import os
import socket
import subprocess
import time
from collections.abc import Callable

import zmq
from msgspec.structs import replace

from jobwise.execution.setup.job_files import read_piece, remove_files
from jobwise.gpus import nvml
from jobwise.model.errors import PoolUnavailable
from jobwise.model.failure.evidence import Stop
from jobwise.model.pool.settings import CHECK_INTERVAL, Home, NodeOffer
from jobwise.system import installation
from jobwise.system.files import Lock
from jobwise.system.interpreter import own_command, own_environment
from jobwise.system.users import acting_as
from jobwise.transport import calls, orders
from jobwise.transport.calls import Answer, RoutedCall
from jobwise.transport.control import Control, WorkerState
from jobwise.transport.discovery import show_life
from jobwise.transport.framing import BadMessage
from jobwise.transport.keys import keys_of
from jobwise.transport.link import Event, Spoke, tcp_endpoint
from jobwise.transport.orders import Condition, FromServer
from jobwise.transport.worker_settings import Invitation, WorkerSettings
from jobwise.worker.journal import NodeFolder, make_node_folder
from jobwise.worker.keepers import KeeperHandle
from jobwise.worker.protocol import CardsTaken, NodeSite
from jobwise.worker.slots import Slots

JOIN_PATIENCE = 15.0
LOCK_PATIENCE = 1.0  # whoever looks whether the lock is taken holds it for an instant
CARD_CHECK_INTERVAL, IDLE_CARD_CHECK = 2.0, 60.0

log = logging.getLogger(__name__)


class Worker:
    def __init__(
        self,
        settings: WorkerSettings,
        site: NodeSite,
        folder: NodeFolder,
        lock: Lock,
        link: Spoke[FromServer],
        control: Control | None,
        lifeline: int | None = None,
    ) -> None:
        self._settings, self._folder, self._link, self._control = settings, folder, link, control
        self._lock = lock
        self._offer: NodeOffer = settings.offer
        self._poller = zmq.Poller()
        self._slots = Slots(self._offer, site, folder, self._poller, link.send)
        self._condition = Condition()
        self._run = "" if settings.is_own else os.urandom(8).hex()
        self._callers: dict[int, KeeperHandle] = {}  # by ticket
        self._reviver: subprocess.Popen[bytes] | None = None
        self._has_joined = False
        self._farewell: str | None = None
        self._check_cards_at = 0.0 if self._offer.gpus else math.inf
        # The server that has started us makes the copy of the code.
        self._check_at = time.monotonic() + CHECK_INTERVAL if settings.is_own else 0.0
        for source in link.sockets:
            self._poller.register(source, zmq.POLLIN)
        if control:
            self._poller.register(control.fileno(), zmq.POLLIN)
        self._lifeline = lifeline
        if lifeline is not None:
            self._poller.register(lifeline, zmq.POLLIN)

    def serve(self, on_joined: Callable[[], None]) -> str:
        """Runs the worker's loop, and returns why it has left."""
        installation.fall_back_on(os.path.dirname(self._settings.runtime.path))
        self._slots.recover()
        needed_at = began = time.monotonic()
        while self._farewell is None:
            needed = self._link.connected or any(self._slots.shares().values())
            leave_at = math.inf if needed else needed_at + (self._settings.patience or math.inf)
            if not (self._has_joined or self._settings.is_own):
                leave_at = began + JOIN_PATIENCE
            if leave_at <= time.monotonic():
                return "No server answered."
            due = min(leave_at, self._check_at, self._check_cards_at, self._slots.sync_at)
            delay = due - time.monotonic()
            had_joined = self._has_joined
            self._turn([source for source, _ in self._poller.poll(math.ceil(max(delay, 0) * 1000))])
            if self._has_joined and not had_joined:
                on_joined()
            if needed:
                needed_at = time.monotonic()
        self._slots.sync()
        return self._farewell

    def _turn(self, ready: list[object]) -> None:
        for source in ready:
            if isinstance(source, int) and (keeper := self._slots.keepers.get(source)):
                self._hear(keeper)
            elif self._control and source == self._control.fileno():
                self._control.serve(self._obey_owner)
            elif source == self._lifeline:
                self._poller.unregister(source)
                self._drain(orders.Drain(then_leave=True))
        if self._slots.sync_at <= time.monotonic():
            self._slots.sync()
        if self._check_at <= time.monotonic():
            self._check()
        if self._check_cards_at <= time.monotonic():
            self._check_cards()
        has_news = any(one in ready for one in self._link.sockets)
        for message in self._link.receive() if has_news else ():
            self._obey(message)
        if self._condition.leaving:
            self._leave_if_done()

    def _leave_if_done(self) -> None:
        shares = self._slots.shares()
        if not (shares if self._link.connected else any(shares.values())):
            self._link.send(orders.Goodbye())
            self._farewell = "It was stopped."

    def _obey(self, message: FromServer | BadMessage | Event) -> None:  # noqa: C901
        match message:
            case Event.DISCONNECTED if not self._farewell:  # the next server will look for our lock
                self._check()
            case orders.Assign():
                if not self._folder.is_there:
                    self._check()
                self._slots.start(message)
            case orders.Amend() if keeper := self._slots.keeper_of(message.lease.id):
                keeper.send(message)
            case orders.Settled():
                for lease in message.leases:
                    self._slots.settle(lease)
            case RoutedCall():
                self._answer(message)
            case Answer() if message.ticket in self._callers:
                self._callers.pop(message.ticket).send(message)
            case orders.Rejoin() | Event.CONNECTED:
                self._say_hello()
            case orders.Welcome():
                self._has_joined = True
            case orders.Drain():
                self._drain(message)
            case orders.Leave():
                self._farewell = message.reason
            case BadMessage():
                self._farewell = str(message)
            case Event.REFUSED if not self._has_joined:
                self._farewell = "The server refused our key. Copy the pool's join file again."

    def _obey_owner(self, order: orders.Drain | orders.Leave | None) -> WorkerState:
        """`jobwise worker` on this machine, which may have no other way to the pool."""
        if order is not None:
            self._obey(order)
        running = sum(keeper.lease is not None for keeper in self._slots.keepers.values())
        cards = tuple(card.id for card in self._offer.gpus)
        return WorkerState(self._offer.name, self._settings.home.path, os.getpid(), running, cards)

    def _say_hello(self) -> None:
        settings, slots = self._settings, self._slots
        if settings.invitation:
            slots.site = replace(slots.site, address=own_address(settings.invitation))
        self._link.send(
            orders.Hello(
                replace(self._offer, until=slots.until),
                slots.epoch,
                os.getpid(),
                self._condition,
                slots.shares(),
                is_own=settings.is_own,
                is_remote=settings.invitation is not None,
                uid=os.geteuid(),
                run=self._run,
            )
        )
        slots.report_everything()

    def _drain(self, order: orders.Drain) -> None:
        if order.then_leave:  # also where the server is out of reach, or has given a job up
            site = self._settings.pilot_of
            how = f"its allocation at {site} was ended" if site else "its worker was stopped"
            self._slots.cancel_all(Stop("cancelled", time.time(), f"when {how}"))
        self._announce(self._condition.after(order))

    def _announce(self, condition: Condition) -> None:
        if condition != self._condition:
            self._condition = condition
            self._link.send(condition)

    def _hear(self, keeper: KeeperHandle) -> None:
        for message in self._slots.hear(keeper):
            if isinstance(message, CardsTaken):
                self._set_foreign_cards(self._condition.foreign_cards | message.cards)
            elif isinstance(message, RoutedCall):
                self._callers[message.ticket] = keeper
                self._slots.pass_on(keeper)  # which shows how far a batch has got
                self._link.send(replace(message, user=keeper.user, job=self._slots.job_of(keeper)))
            elif isinstance(message, Answer):
                self._link.send(message)
        self._slots.pass_on(keeper)

    def _answer(self, call: RoutedCall) -> None:
        question = call.question
        if isinstance(question, calls.ReadFile):
            with acting_as(call.user):
                piece = read_piece(question)
            self._link.send(Answer(call.ticket, piece))
            return
        if isinstance(question, calls.RemoveFiles):
            files = self._slots.files_for(call.user)  # that depends on who we are
            with acting_as(call.user):
                removed = remove_files([files], question.jobs)
            self._link.send(Answer(call.ticket, removed))
            return
        keeper = (
            self._slots.keeper_of(question.lease) if isinstance(question, calls.ForKeeper) else None
        )
        asker = call.user.uid if call.user else 0
        if keeper and (not asker or (keeper.user and keeper.user.uid == asker)):
            keeper.send(call)
        else:
            self._link.send(Answer(call.ticket, calls.Failed("It is not running.")))

    def _check(self) -> None:
        """Undo a clean-up of the runtime folder, and stand in for a server that was killed."""
        self._check_at, settings = time.monotonic() + CHECK_INTERVAL, self._settings
        try:
            if not (self._link.connected or settings.invitation):
                show_life(settings.home)
            make_node_folder(self._folder.path)
            if not self._lock.hold(patience=LOCK_PATIENCE):
                self._farewell = "Another worker has taken its place."
                return
            self._slots.restore()
            installation.keep_copy()
            if self._control:
                self._control.restore()
        except (OSError, PoolUnavailable) as error:
            log.warning("Cannot restore the folder %s: %s", self._folder.path, error)
        if settings.is_own and not self._link.connected and self._slots.runs_a_dag:
            self._revive_server()

    def _revive_server(self) -> None:
        """Any command starts one, but a DAG's own cannot. A shared pool's is left to root."""
        home, runtime = self._settings.home, self._settings.runtime
        if not (home.is_shared or (self._reviver and self._reviver.poll() is None)):
            with contextlib.suppress(OSError):
                self._reviver = subprocess.Popen(
                    own_command("jobwise", "nodes"),
                    env=own_environment() | runtime.variables | {"JOBWISE_HOME": home.path},
                    stdout=subprocess.DEVNULL,
                )

    def _check_cards(self) -> None:
        """Seldom, unless one is known to be taken: a keeper looks anyway before it uses a card."""
        from jobwise.gpus.claims import busy_cards

        self._set_foreign_cards(frozenset(busy_cards(self._offer.gpus, self._settings.pool)))

    def _set_foreign_cards(self, cards: frozenset[str]) -> None:
        taken = (card for card in self._offer.gpus if card.id in cards)
        lost = {card.id: fault for card in taken if (fault := nvml.fault_of(card))}
        self._announce(replace(self._condition, foreign_cards=cards, lost_cards=lost))
        self._check_cards_at = time.monotonic() + (
            CARD_CHECK_INTERVAL if cards else IDLE_CARD_CHECK
        )


def own_address(invitation: Invitation) -> str | None:
    """The address from which this machine reaches the server. Nothing is sent."""
    family = socket.AF_INET6 if ":" in invitation.host else socket.AF_INET
    try:
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.connect((invitation.host, invitation.port))
            return str(probe.getsockname()[0])
    except OSError:
        return None


def serve(
    settings: WorkerSettings, on_joined: Callable[[], None], lifeline: int | None = None
) -> str:
    """Sets a worker up and runs it until `lifeline`, a pipe, closes. Returns why it left."""
    runtime, pool, name, invitation = (
        settings.runtime,
        settings.pool,
        settings.offer.name,
        settings.invitation,
    )
    folder = NodeFolder(runtime.node_folder(pool, name))
    lock = Lock(runtime.worker_lock(pool, name))
    if not lock.hold():
        raise PoolUnavailable(f"A worker named {name} is already running on this machine.")
    if invitation:
        endpoint = tcp_endpoint(invitation.host, invitation.port)
        files = settings.home if settings.pilot_of else Home(f"{settings.home.path}/nodes/{pool}")
        site = NodeSite(pool, Home(invitation.home), files, folder.path, invitation.host)
    else:
        endpoint = runtime.worker_endpoint(pool)
        site = NodeSite(pool, settings.home, settings.home, folder.path)
    if settings.offer.gpus and (problem := nvml.problem()):
        log.warning("NVML does not work, so cards are neither measured nor checked: %s", problem)
    keys = keys_of(invitation) if invitation else None
    link = Spoke[FromServer](endpoint, pool, FromServer, keys, heartbeats=True)
    with contextlib.ExitStack() as stack:
        stack.callback(link.close)
        control = None if settings.is_own else stack.enter_context(Control(folder.path))
        return Worker(settings, site, folder, lock, link, control, lifeline).serve(on_joined)

"""The server's loop. Each turn takes all waiting input, commits once, and then answers and acts.

So nothing is acknowledged or started before it is stored, and the server may die at any point.
If its sockets are removed or its database is damaged, it makes way for a new one.
"""

import contextlib
import logging
import math
import os
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import msgspec
import zmq

from jobwise.model.errors import InvalidRequest, JobwiseError
from jobwise.model.pool.settings import CHECK_INTERVAL, Home, Runtime, ServerSettings
from jobwise.model.text import counted
from jobwise.scheduler.effects import Effects, JobFault
from jobwise.server.access import check_access
from jobwise.server.answers.questions import Questions
from jobwise.server.call_router import CallRouter
from jobwise.server.changes import change
from jobwise.server.connections import Connection, Connections, refusal
from jobwise.server.duties.disk import DiskDuty
from jobwise.server.duties.duty import Duty
from jobwise.server.duties.htcondor import HTCondorDuty
from jobwise.server.duties.on_end import OnEndDuty
from jobwise.server.duties.pilots import PilotDuty
from jobwise.server.duties.queries import QueryRation
from jobwise.server.duties.removals import RemovalDuty
from jobwise.server.duties.sites import SiteDuty
from jobwise.server.pool_state import PoolState
from jobwise.server.workers.nodes import News, Nodes
from jobwise.store.recovery import PoolStore, damage_in
from jobwise.store.store import StorageError
from jobwise.system import installation
from jobwise.system.clock import ClockSteps
from jobwise.system.files import Lock, write_private
from jobwise.transport import calls, requests
from jobwise.transport.abridging import in_full
from jobwise.transport.discovery import Owner, make_runtime, read_owner, show_life
from jobwise.transport.orders import Report
from jobwise.transport.requests import Refusal, Reply, Request

FULL_DISK_PAUSE = 2.0
FAREWELL = 1.0  # for clients to finish their questions once the last job is cancelled

_STORED = (
    requests.Submit,
    requests.SubmitAll,
    requests.Change,
    requests.ChangeNode,
    requests.AddSite,
    requests.RemoveSite,
)

log = logging.getLogger(__name__)


class _Input(NamedTuple):
    apply: Callable[[], None]
    instead: Callable[[str], None] | None = None  # should `apply` raise; it gets the reason


class Server:
    def __init__(
        self, home: Home, owner: Owner, store: PoolStore, settings: ServerSettings
    ) -> None:
        self._home, self._owner, self._settings = home, owner, settings
        self._runtime, self._store = Runtime(owner.runtime), store
        self._poller = zmq.Poller()
        self._pool = pool = PoolState(store, home)
        self._nodes = nodes = Nodes(pool, home, self._runtime, self._poller)
        nodes.configure(settings)
        self._router = router = CallRouter(pool, nodes, self._poller)
        self._htcondor, self._on_end = HTCondorDuty(pool, router), OnEndDuty(pool, router)
        self._sites = SiteDuty(pool, router, ration := QueryRation(pool))
        self._pilots = PilotDuty(pool, nodes, router, ration)
        history = DiskDuty(pool, router), RemovalDuty(pool, nodes, router)
        self._duties = self._htcondor, self._on_end, self._sites, self._pilots, *history
        self._connections = Connections(
            self._runtime.client_socket, self._poller, is_shared=pool.is_shared
        )
        self._questions = Questions(
            pool, nodes, router, self._connections, self._sites, self._pilots
        )
        self._cannot_write = Refusal("unavailable", "Cannot write to the pool.")
        self._replies: dict[Connection, Reply] = {}
        self._stoppers: list[Connection] = []
        self._leave_at = self._rejoin_at = math.inf
        self._is_configured = os.path.exists(self._runtime.settings)

    def serve(self, lock: Lock) -> ServerSettings | None:
        """Serves until it stops. Returns the settings for a server that is to take its place."""
        try:
            return self._serve(lock)
        except Exception as error:
            if not (damage := damage_in(error)):
                raise
            log.error("Starting again: the database %s", damage)
            return self._make_way(damage)

    def _serve(self, lock: Lock) -> ServerSettings | None:
        ready: dict[object, int] = {}
        due = check_at = 0.0
        clock = ClockSteps()
        installation.fall_back_on(os.path.dirname(self._runtime.path))
        while read_owner(self._home) == self._owner:
            if is_checking := check_at <= time.monotonic():
                check_at = time.monotonic() + CHECK_INTERVAL
                show_life(self._home)
                if not (self._stoppers or (lock.is_held and self._has_sockets)):
                    log.warning("Starting again: files in %s were removed", self._runtime.path)
                    return self._make_way()
                if self._store.is_displaced and not self._stoppers:
                    log.error("Starting again: the database's file was taken away")
                    return self._make_way()
            if step := clock.take():
                log.warning("The clock was set by %+.0f s", step)
                self._pool.follow_clock(step)
                self._reload(0)
                due = 0
            if ready or due <= time.monotonic():
                self._turn(self._connections.receive(ready), self._nodes.receive(ready))
                if self._should_leave():
                    self._leave()
                    return None
                self._nodes.supervise()
                due = self._next_turn()
            if is_checking:  # after the first turn, which starts the worker
                installation.keep_copy()
            delay = max(min(due, check_at) - time.monotonic(), 0)
            ready = dict(self._poller.poll(math.ceil(delay * 1000)))
        log.warning("Leaving: the pool was removed, or another host has taken it over")
        self._connections.close()
        self._nodes.close()
        return None

    def _next_turn(self) -> float:
        dues = self._nodes.due, self._questions.due, self._router.due, self._connections.due
        next_pass = math.inf if self._stoppers else self._pool.scheduler.next_look
        next_pass += time.monotonic() - time.time()
        return min(
            self._leave_at, self._rejoin_at, next_pass, *dues, *(x.due for x in self._at_work)
        )

    @property
    def _at_work(self) -> tuple[Duty, ...]:
        """After a failed write the duties only take notes, or they would fail again at once."""
        return self._duties if self._rejoin_at == math.inf else ()

    @property
    def _has_sockets(self) -> bool:
        link = self._runtime.worker_endpoint(self._pool.store.pool_id).removeprefix("ipc://")
        return os.path.lexists(self._runtime.client_socket) and os.path.lexists(link)

    def _make_way(self, damage: str | None = None) -> ServerSettings:
        """To clients and workers this is a server that was killed. The database goes last."""
        make_runtime(self._runtime)
        if self._is_configured:
            self._keep_settings()
        self._connections.close()
        self._router.close()
        self._nodes.hand_over()
        self._store.close(damage)
        return self._settings

    def _turn(
        self, asked: list[tuple[Connection, Request]], news: list[tuple[bytes, News]]
    ) -> None:
        if self._rejoin_at <= time.monotonic():
            self._rejoin_at = math.inf
            self._nodes.ask_to_rejoin()
        inputs = [self._from_worker(*each) for each in news]
        inputs.append(_Input(self._nodes.give_up_on_absent))
        if self._stoppers:  # the next of a batch may have started before it was recalled
            inputs.append(_Input(self._pool.cancel_running))
        for duty in self._at_work:
            results, duty.results = duty.results, []
            inputs += [
                _Input(apply, partial(self._pool.quarantine, job) if job else None)
                for job, apply in results
            ]
        inputs += [self._from_client(*each) for each in asked]
        effects = self._commit(inputs)
        self._answer_all(asked, news, is_stored=bool(effects))
        for duty in self._duties:
            if effects:
                duty.note(effects)
        htcondor = self._htcondor
        on_hold = htcondor.to_be_released.union(htcondor.unreviewed)
        self._questions.follow_up(on_hold | htcondor.unlogged | self._on_end.owed)
        for duty in self._at_work:
            duty.send()
        self._router.follow_up()

    def _answer_all(
        self,
        asked: list[tuple[Connection, Request]],
        news: list[tuple[bytes, News]],
        *,
        is_stored: bool,
    ) -> None:
        self._nodes.settle(is_stored=is_stored)
        for peer, message in news:
            if isinstance(message, calls.Answer):
                self._router.answered(message)
            elif isinstance(message, calls.RoutedCall):
                self._put_through(peer, message)
        for connection, request in asked:
            reply = self._replies.pop(connection, None)
            if isinstance(request, _STORED) and not is_stored:
                self._connections.reply(connection, self._cannot_write)
            elif reply:
                self._connections.reply(connection, reply)
            elif not isinstance(request, requests.StopServer):
                self._questions.answer(connection, request)

    def _commit(self, inputs: list[_Input]) -> Effects | None:
        """After a fault, go back to the last commit, replace the input at fault, and replay."""
        held: set[int] = set()
        while True:
            place = None
            try:
                for place, each in enumerate(inputs):  # noqa: B007 - names the culprit below
                    each.apply()
                place = None
                self._nodes.drain_faulty(self._pool.scheduler.take_faults())
                effects, orders = self._pool.commit(start_jobs=not self._stoppers)
            except StorageError as error:  # nodes keep their journals, and report again later
                log.error("Cannot write to the database: %s", error)
                self._cannot_write = Refusal(
                    "unavailable",
                    f"Cannot write to the pool in {self._home.path}: {error}.",
                    "Make room there and try again; running jobs are not affected.",
                )
                self._reload(FULL_DISK_PAUSE)
                return None
            except Exception as error:
                if damage_in(error):
                    raise
                log.exception("A fault while handling a job")
                name = type(error.__cause__ if isinstance(error, JobFault) else error).__name__
                reason = f"jobwise failed while handling it ({name}); see {self._home.log}"
                if place is not None:
                    instead = inputs[place].instead
                    inputs[place : place + 1] = (
                        [_Input(partial(instead, reason))] if instead else []
                    )
                elif isinstance(error, JobFault) and error.job not in held:
                    held.add(error.job)
                    inputs.append(_Input(partial(self._pool.quarantine, error.job, reason)))
                else:
                    raise
                self._reload(0)
            else:
                self._nodes.send(orders)
                return effects

    def _reload(self, pause: float) -> None:
        self._pool.reload()
        self._nodes.restore()
        for duty in self._duties:  # at once, since they know what `wait` must wait for
            duty.reset()
        self._rejoin_at = time.monotonic() + pause

    def _from_worker(self, peer: bytes, message: News) -> _Input:
        def without_entries(reason: str) -> None:
            if isinstance(message, Report):
                self._pool.report(msgspec.structs.replace(message, entries=()))
                self._pool.quarantine(message.job, reason)

        return _Input(partial(self._nodes.handle, peer, message), without_entries)

    def _from_client(self, connection: Connection, request: Request) -> _Input:
        def apply() -> None:
            try:
                check_access(self._pool, connection, request)
                if reply := self._apply(connection, request):
                    self._replies[connection] = reply
            except JobwiseError as error:
                self._replies[connection] = refusal(error)

        def refuse(reason: str) -> None:
            self._replies[connection] = Refusal("unavailable", f"That was refused: {reason}.")

        return _Input(apply, refuse)

    def _apply(self, connection: Connection, request: Request) -> Reply | None:
        """None for what `Questions` answers, after the commit."""
        match request:
            case requests.Submit():
                return self._submit(connection, request)
            case requests.SubmitAll(jobs):
                return requests.AllSubmitted(
                    tuple(self._submit(connection, one) for one in in_full(jobs))
                )
            case requests.Change():
                return change(self._pool, request, connection.scope)
            case requests.AddSite(entry):
                self._pilots.add(connection.uid, connection.user, entry)
            case requests.RemoveSite(name):
                self._pilots.remove(connection.uid, name)
            case requests.Reload():
                self._pool.read_policy()
            case requests.ChangeNode():
                self._nodes.change(request)
            case requests.AskStatus(settings) if settings:
                self._configure(settings)
            case requests.StopServer():
                self._begin_stopping(connection, request)
        return None

    def _submit(self, asker: Connection, request: requests.Submit) -> requests.Submitted | Refusal:
        try:
            self._nodes.offer_cpus_of(request.spec.submitter)
            submitted = self._pool.submit(request, asker.credentials, asker.user)
        except JobwiseError as error:
            return refusal(error)
        return msgspec.structs.replace(submitted, listens=self._nodes.listening is not None)

    def _put_through(self, peer: bytes, call: calls.RoutedCall) -> None:
        """From a keeper to its owner's clerk."""
        is_allowed = self._nodes.may_act_for(self._nodes.name_of(peer), call.user)
        if is_allowed and isinstance(call.question, calls.AboutFiles | calls.ReadFile):
            back = partial(self._answer_worker, peer, call.ticket)
            user = self._pool.user_of(call.job) if call.user else None
            if user == call.user:
                self._router.call_clerk(user, call.question, back, call.ticket)

    def _answer_worker(self, peer: bytes, ticket: int, result: calls.Result) -> None:
        if not (isinstance(result, calls.Failed) and result.again):  # it will ask again by itself
            self._nodes.answer(peer, calls.Answer(ticket, result))

    def _configure(self, settings: ServerSettings) -> None:
        self._pool.read_policy()
        self._nodes.configure(settings)
        self._settings = self._nodes.settings
        self._is_configured = True
        self._keep_settings()

    def _keep_settings(self) -> None:
        """So that the server that replaces a killed one is the same."""
        with contextlib.suppress(OSError):
            write_private(self._runtime.settings, msgspec.json.encode(self._settings))

    def _begin_stopping(self, connection: Connection, request: requests.StopServer) -> None:
        if (running := self._pool.running_jobs()) and not request.cancel_jobs:
            raise InvalidRequest(
                f"The server still has {counted(len(running), 'running job')}.",
                "Wait with `jobwise wait --all`, or add --cancel-jobs.",
            )
        self._pool.cancel_running()
        self._pilots.stop()
        if connection not in self._stoppers:
            self._stoppers.append(connection)

    @property
    def _is_busy(self) -> bool:
        scheduler, nodes = self._pool.scheduler, self._nodes
        if any(duty.is_in_the_middle for duty in self._at_work):
            return True
        if (
            self._stoppers
        ):  # a node that is out of reach gets its cancellations from the next server
            return any(
                scheduler.leases.on(name) for name in (*nodes.joined, nodes.local.offer.name)
            )
        about_to_run = (scheduler.ready or scheduler.unmatched) and nodes.local.offer.cpus
        return bool(
            about_to_run
            or scheduler.deferred
            or scheduler.managers
            or any(not lease.site for lease in scheduler.leases.by_id.values())
            or nodes.has_others
            or any(duty.needs_the_server for duty in self._duties)
        )

    def _should_leave(self) -> bool:
        now, idle = time.monotonic(), self._settings.idle_seconds
        others = len(self._connections) - sum(stopper.open for stopper in self._stoppers)
        if (not self._stoppers and (others or idle is None)) or self._is_busy:
            self._leave_at = math.inf
        elif self._stoppers:
            self._leave_at = min(self._leave_at, now + FAREWELL if others else now)
        elif self._leave_at == math.inf and idle is not None:
            self._leave_at = now + idle
        return self._leave_at <= now

    def _leave(self) -> None:
        log.info("Leaving: %s", "asked to stop" if self._stoppers else "idle")
        self._router.close()
        self._nodes.close()
        queued = sum(not job.finished for job in self._pool.scheduler.jobs.values())
        self._pool.store.close()
        if self._stoppers:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self._runtime.settings)
        os.unlink(self._home.owner_record)
        stopped = Refusal("stopped", "The server was stopped.")
        for connection in self._connections.all():
            asked = connection in self._stoppers
            self._connections.reply(connection, requests.Stopping(queued) if asked else stopped)
        self._connections.close()

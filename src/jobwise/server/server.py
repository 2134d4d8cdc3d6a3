"""The server's loop. Each turn takes all waiting input, commits once, and then answers and acts.

So nothing is acknowledged or started before it is stored, and the server may die at any point.
It blocks with no timer running while there is nothing to do.
"""

import contextlib
import logging
import math
import os
import time
from dataclasses import dataclass, field

import msgspec
import zmq

from jobwise.model.errors import InvalidRequest, JobwiseError
from jobwise.model.settings import Home, Runtime, ServerSettings
from jobwise.model.status import ServerStatus
from jobwise.model.text import counted
from jobwise.scheduler.effects import JobFault
from jobwise.server import history
from jobwise.server.connections import Connection, Connections, refusal
from jobwise.server.ledger import Ledger
from jobwise.server.nodes import Nodes
from jobwise.server.questions import Questions
from jobwise.store.store import StorageError, Store
from jobwise.system.files import write_private
from jobwise.transport import requests
from jobwise.transport.discovery import Owner, read_owner
from jobwise.transport.orders import FromWorker, Inspected, Report, Settled
from jobwise.transport.requests import Refusal, Reply, Request

TRIM_INTERVAL = 60.0
FULL_DISK_PAUSE = 2.0
FAREWELL = 1.0  # for clients to finish their questions once the last job is cancelled

log = logging.getLogger(__name__)


@dataclass
class _Turn:
    requests: list[tuple[Connection, Request]]
    news: list[tuple[bytes, FromWorker | None]]
    faults: dict[int, str] = field(default_factory=dict)  # jobs to hold, with the reason
    replies: dict[int, Reply] = field(default_factory=dict)  # by place in `requests`
    refused: dict[int, Reply] = field(default_factory=dict)


class Server:
    def __init__(self, home: Home, owner: Owner, store: Store, settings: ServerSettings) -> None:
        self._home, self._owner, self._settings = home, owner, settings
        self._runtime = Runtime(owner.runtime)
        self._poller = zmq.Poller()
        self._ledger = Ledger(store)
        self._nodes = Nodes(self._ledger, home, self._runtime, self._poller)
        self._nodes.configure(settings)
        self._nodes.disown_other_hosts()
        self._connections = Connections(self._runtime.client_socket, self._poller)
        self._questions = Questions(self._ledger, home, self._nodes, self._connections)
        self._stoppers: list[Connection] = []
        self._leave_at = math.inf
        self._retry_at = math.inf
        self._trimmed_at = -math.inf

    def serve(self) -> None:
        ready: dict[object, int] = {}
        while read_owner(self._home) == self._owner:
            self._turn(_Turn(self._connections.receive(ready), self._nodes.receive()))
            if self._should_leave():
                self._leave()
                return
            self._nodes.supervise()
            deadlines = self._leave_at, self._retry_at, self._nodes.next_check, self._questions.due
            delay = min(max(min(deadlines) - time.monotonic(), 0), 86400)
            ready = dict(self._poller.poll(math.ceil(delay * 1000)))
        log.warning("Leaving: the pool was removed, or another host has taken it over")
        self._connections.close()
        self._nodes.close()

    def _turn(self, turn: _Turn) -> None:
        if self._retry_at <= time.monotonic():
            self._retry_at = math.inf
            self._nodes.ask_to_rejoin()
        while not self._try_to_commit(turn):
            pass
        for place, (connection, request) in enumerate(turn.requests):
            if reply := turn.refused.get(place) or turn.replies.get(place):
                self._connections.reply(connection, reply)
            elif isinstance(request, requests.AskStatus):
                self._connections.reply(connection, self._status(request.settings))
            elif not isinstance(request, requests.StopServer):
                self._questions.answer(connection, request)
        inspected = [message for _, message in turn.news if isinstance(message, Inspected)]
        self._questions.follow_up(inspected)

    def _try_to_commit(self, turn: _Turn) -> bool:
        """False after a fault: the input at fault is then defused, and the rest is replayed."""
        turn.replies.clear()
        culprit: int | None = None  # a place in `requests`, or counting back from -1 in `news`
        try:
            for job, reason in turn.faults.items():
                self._ledger.quarantine(job, reason)
            for culprit, (peer, message) in enumerate(turn.news, -len(turn.news)):  # noqa: B007
                self._nodes.handle(peer, message)
            for culprit, (connection, request) in enumerate(turn.requests):
                if culprit not in turn.refused and (reply := self._apply(connection, request)):
                    turn.replies[culprit] = reply
            culprit = None
            effects, orders = self._ledger.commit(start_jobs=not self._stoppers)
        except StorageError as error:
            self._give_up(turn, error)
            return True
        except Exception as error:
            self._defuse(turn, culprit, error)
            return False
        self._nodes.send(orders)
        for peer, message in turn.news:
            if isinstance(message, Report) and message.final:
                self._nodes.answer(peer, Settled(message.lease))
        if effects.released and time.monotonic() > self._trimmed_at + TRIM_INTERVAL:
            self._trim()
        return True

    def _apply(self, connection: Connection, request: Request) -> Reply | None:
        try:
            match request:
                case requests.Submit():
                    return self._ledger.submit(request, connection.uid)
                case requests.Change():
                    return self._ledger.change(request)
                case requests.StopServer():
                    self._begin_stopping(connection, request)
        except JobwiseError as error:
            return refusal(error)
        return None

    def _defuse(self, turn: _Turn, culprit: int | None, error: Exception) -> None:
        log.error("A fault while handling a job", exc_info=error)
        cause = error.__cause__ if isinstance(error, JobFault) else error
        reason = f"jobwise failed while handling it ({type(cause).__name__}); see {self._home.log}"
        message = turn.news[culprit][1] if culprit is not None and culprit < 0 else None
        if culprit is not None and culprit >= 0:
            turn.refused[culprit] = Refusal("unavailable", f"The request was refused: {reason}.")
        elif culprit is not None and isinstance(message, Report) and message.entries:
            turn.faults[message.job] = reason
            emptied = msgspec.structs.replace(message, entries=())
            turn.news[culprit] = turn.news[culprit][0], emptied
        elif culprit is not None:
            del turn.news[culprit]
        elif isinstance(error, JobFault) and error.job not in turn.faults:
            turn.faults[error.job] = reason
        else:
            raise error
        self._ledger.reload()
        self._nodes.restore()
        self._retry_at = 0

    def _give_up(self, turn: _Turn, error: StorageError) -> None:
        """Nothing could be written. Nodes keep their journals, and report again later."""
        log.error("Cannot write to the database: %s", error)
        failure = Refusal(
            "unavailable",
            f"Cannot write to the pool in {self._home.path}: {error}.",
            "Make room there and try again; running jobs are not affected.",
        )
        for place, (_, request) in enumerate(turn.requests):
            if isinstance(request, requests.Submit | requests.Change):
                turn.refused[place] = failure
        self._ledger.reload()
        self._nodes.restore()
        self._retry_at = time.monotonic() + FULL_DISK_PAUSE

    def _trim(self) -> None:
        self._trimmed_at = time.monotonic()
        history.trim_files(self._home, self._ledger.scheduler.jobs)
        try:
            history.trim_records(self._ledger.store, self._ledger.scheduler.jobs)
        except StorageError:
            self._ledger.store.rollback()

    def _status(self, settings: ServerSettings | None) -> Reply:
        if settings is not None:
            self._settings = settings
            self._nodes.configure(settings)
            # Kept, so that the server that replaces a killed one is the same.
            with contextlib.suppress(OSError):
                write_private(self._runtime.settings, msgspec.json.encode(settings))
        status = ServerStatus(
            running=True,
            pid=os.getpid(),
            home=self._home.path,
            host=self._owner.host,
            worker_pid=self._nodes.local_pid,
            cpus=self._nodes.local_cpus,
            jobs=self._ledger.store.count_states(),
        )
        return requests.Status(status, ready=not self._nodes.local_is_missing)

    def _begin_stopping(self, connection: Connection, request: requests.StopServer) -> None:
        running = sorted({lease.job for lease in self._ledger.scheduler.leases.values()})
        if running and not request.cancel_jobs:
            raise InvalidRequest(
                f"The server still has {counted(len(running), 'running job')}.",
                "Wait with `jobwise wait --all`, or add --cancel-jobs.",
            )
        for job in running:
            self._ledger.cancel(job, "when the server was stopped")
        if connection not in self._stoppers:
            self._stoppers.append(connection)

    @property
    def _is_busy(self) -> bool:
        scheduler = self._ledger.scheduler
        about_to_run = scheduler.ready and self._nodes.local_cpus and not self._stoppers
        return bool(scheduler.leases or about_to_run)

    def _should_leave(self) -> bool:
        now, idle = time.monotonic(), self._settings.idle_seconds
        others = len(self._connections) - sum(stopper.open for stopper in self._stoppers)
        if self._is_busy or (not self._stoppers and (others or idle is None)):
            self._leave_at = math.inf
        elif self._stoppers:
            self._leave_at = min(self._leave_at, now + FAREWELL if others else now)
        elif self._leave_at == math.inf and idle is not None:
            self._leave_at = now + idle
        return self._leave_at <= now

    def _leave(self) -> None:
        log.info("Leaving: %s", "asked to stop" if self._stoppers else "idle")
        self._questions.dismiss(Refusal("unavailable", "The server was stopped."))
        self._nodes.close()
        queued = sum(not job.finished for job in self._ledger.scheduler.jobs.values())
        self._ledger.store.close()
        if self._stoppers:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self._runtime.settings)
        os.unlink(self._home.owner_record)
        for stopper in self._stoppers:
            self._connections.reply(stopper, requests.Stopping(queued))
        self._connections.close()

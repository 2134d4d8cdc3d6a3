"""Answers the requests that change nothing: at once, or when jobs end or a node has replied."""

import logging
import os
import socket
from collections.abc import Callable, Collection
from functools import partial

from jobwise.model.errors import JobwiseError
from jobwise.model.ids import JobId
from jobwise.model.settings import Home
from jobwise.model.status import NodeState, NodeStatus, ServerStatus
from jobwise.scheduler.placement import WHOLE_CARD
from jobwise.server.connections import Connection, Connections, refusal
from jobwise.server.ledger import Ledger
from jobwise.server.nodes import Nodes
from jobwise.server.survey import survey
from jobwise.server.switchboard import Switchboard
from jobwise.server.views import Views
from jobwise.server.waiters import Waiters
from jobwise.transport import calls, requests
from jobwise.transport.requests import Explained, Refusal, Reply, Request

log = logging.getLogger(__name__)


class Questions:
    def __init__(
        self,
        ledger: Ledger,
        home: Home,
        nodes: Nodes,
        switchboard: Switchboard,
        connections: Connections,
    ) -> None:
        self._ledger, self._home, self._nodes = ledger, home, nodes
        self._switchboard, self._connections = switchboard, connections
        self._views = Views(ledger, home, nodes.is_remote)
        self._waiters = Waiters(ledger)

    @property
    def due(self) -> float:
        return self._waiters.next_deadline

    def answer(self, connection: Connection, request: Request) -> None:
        self._reply(connection, partial(self._answer, connection, request))

    def follow_up(self, unlogged: Collection[int]) -> None:
        for connection, progress in self._waiters.due(unlogged):
            self._connections.reply(connection, progress)

    def _reply(self, connection: Connection, find: Callable[[], Reply | None]) -> None:
        try:
            reply = find()
        except JobwiseError as error:
            reply = refusal(error)
        except Exception as error:
            log.exception("A fault while answering a client")
            reason = f"jobwise failed while reading that ({type(error).__name__})."
            reply = Refusal("unavailable", reason, f"See {self._home.log}.")
        if reply is not None:
            self._connections.reply(connection, reply)

    def _answer(self, connection: Connection, request: Request) -> Reply | None:
        match request:
            case requests.ListJobs():
                return self._views.listing(request)
            case requests.Survey():
                return survey(self._ledger, request)
            case requests.Show():
                return requests.Listing((self._views.show(request.id),))
            case requests.LocateOutput():
                return self._views.output_files(request.id)
            case requests.LocateAttempts():
                return self._views.remote_attempts(request.job)
            case requests.AskStatus():
                return self._status()
            case requests.ListNodes() | requests.ChangeNode():
                return requests.NodeListing(self._node_statuses())
            case requests.Wait():
                self._waiters.add(connection, request)
            case requests.Forward(node, question):
                back = self._connections.reply
                self._switchboard.call_node(
                    node, question, lambda result: back(connection, requests.Forwarded(result))
                )
            case requests.Explain():
                return self._explain(
                    connection, request.id or self._views.latest_troubled(), request.sample
                )
        return None

    def _explain(self, connection: Connection, job_id: JobId, sample: bool) -> Reply | None:
        def with_samples(result: calls.Result | None) -> Reply:
            job, span = self._ledger.find(job_id)
            is_live = isinstance(result, calls.Inspected) and job.phase_of(span.start) == "running"
            live = result.steps if isinstance(result, calls.Inspected) and is_live else ()
            return Explained(self._views.task_evidence(job, span.start, live))

        job, span = self._ledger.find(job_id)
        if job.array and job_id.index is None:
            return Explained(array=self._views.array_evidence(job))
        if not (sample and job.phase_of(span.start) == "running"):
            return with_samples(None)
        lease, _ = next(self._ledger.scheduler.leases.within(job.id, span))
        self._switchboard.call_node(
            lease.shares[0].node,
            calls.Inspect(lease.id, span.start),
            lambda result: self._reply(connection, partial(with_samples, result)),
        )
        return None

    def _status(self) -> requests.Status:
        nodes, listening = self._nodes, self._nodes.listening
        status = ServerStatus(
            running=True,
            pid=os.getpid(),
            home=self._home.path,
            host=socket.gethostname(),
            worker_pid=nodes.local_pid,
            cpus=nodes.local.offer.cpus,
            jobs=self._ledger.store.count_states(),
            address=f"{listening.name}:{listening.port}" if listening else None,
            join_file=self._home.join_file if listening else None,
        )
        return requests.Status(
            status, not nodes.local_is_missing, self._ledger.store.pool_id, nodes.settings
        )

    def _node_statuses(self) -> tuple[NodeStatus, ...]:
        scheduler, statuses = self._ledger.scheduler, []
        for offer in scheduler.cluster.offers():
            node, joined = scheduler.cluster.node(offer.name), self._nodes.joined.get(offer.name)
            room = node.room()
            state: NodeState = "up" if joined else "down"
            if joined and node.draining:
                state = "draining" if node.shares else "drained"
            statuses.append(
                NodeStatus(
                    offer.name,
                    state,
                    offer.cpus,
                    len(offer.gpus),
                    joined.hello.pid if joined else None,
                    offer.memory,
                    room.cpus,
                    sum(room.cards.values()) / WHOLE_CARD,
                    tuple(
                        str(job)
                        for job in sorted({one.job for one, _ in scheduler.leases.on(offer.name)})
                    ),
                )
            )
        return tuple(statuses)

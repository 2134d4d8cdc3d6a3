"""Answers the requests that change nothing: at once, or when jobs end or a node has replied."""

import itertools
import logging
import math
import time
from collections.abc import Iterable
from typing import NamedTuple

from jobwise.model.errors import JobwiseError
from jobwise.model.evidence import Step
from jobwise.model.ids import JobId
from jobwise.model.settings import Home
from jobwise.server.connections import Connection, Connections, refusal
from jobwise.server.ledger import Ledger
from jobwise.server.nodes import Nodes
from jobwise.server.views import Views
from jobwise.server.waiters import Waiters
from jobwise.transport import requests
from jobwise.transport.orders import Inspect, Inspected
from jobwise.transport.requests import Explained, Refusal, Reply, Request

INSPECTION_PATIENCE = 60.0

log = logging.getLogger(__name__)


class _Inspection(NamedTuple):
    connection: Connection
    job: JobId
    deadline: float


class Questions:
    def __init__(self, ledger: Ledger, home: Home, nodes: Nodes, connections: Connections) -> None:
        self._ledger, self._home, self._nodes, self._connections = ledger, home, nodes, connections
        self._views = Views(ledger, home)
        self._waiters = Waiters(ledger)
        self._inspections: dict[int, _Inspection] = {}
        self._tickets = itertools.count(time.time_ns())  # unlike those of an earlier server

    @property
    def due(self) -> float:
        deadlines = (inspection.deadline for inspection in self._inspections.values())
        return min(self._waiters.next_deadline, min(deadlines, default=math.inf))

    def answer(self, connection: Connection, request: Request, live: Step | None = None) -> None:
        try:
            reply = self._answer(connection, request, live)
        except JobwiseError as error:
            reply = refusal(error)
        except Exception as error:
            log.exception("A fault while answering %s", type(request).__name__)
            reason = f"jobwise failed while reading that ({type(error).__name__})."
            reply = Refusal("unavailable", reason, f"See {self._home.log}.")
        if reply is not None:
            self._connections.reply(connection, reply)

    def follow_up(self, inspected: Iterable[Inspected]) -> None:
        for connection, progress in self._waiters.due():
            self._connections.reply(connection, progress)
        steps = {message.ticket: message.step for message in inspected}
        for ticket, inspection in list(self._inspections.items()):
            job, span = self._ledger.find(inspection.job)
            has_ended = job.phase_of(span.start) != "running"
            if ticket in steps or has_ended or inspection.deadline <= time.monotonic():
                del self._inspections[ticket]
                request = requests.Explain(inspection.job, sample=False)
                self.answer(
                    inspection.connection, request, None if has_ended else steps.get(ticket)
                )

    def dismiss(self, reply: Refusal) -> None:
        for connection in self._waiters.dismiss():
            self._connections.reply(connection, reply)

    def _answer(self, connection: Connection, request: Request, live: Step | None) -> Reply | None:
        match request:
            case requests.ListJobs():
                return self._views.listing(request)
            case requests.Show():
                return requests.Listing((self._views.show(request.id),))
            case requests.LocateOutput():
                return self._views.output_files(request.id)
            case requests.Wait():
                self._waiters.add(connection, request)
            case requests.Explain():
                job_id = request.id or self._views.latest_troubled()
                job, span = self._ledger.find(job_id)
                if job.array and job_id.index is None:
                    return Explained(array=self._views.array_evidence(job))
                if not (request.sample and job.phase_of(span.start) == "running"):
                    return Explained(self._views.task_evidence(job, span.start, live))
                self._inspect(connection, job_id, span.start)
        return None

    def _inspect(self, connection: Connection, job_id: JobId, position: int) -> None:
        leases = self._ledger.scheduler.leases_of(job_id.job)
        lease = next(lease for lease in leases if position in lease.tasks)
        ticket, node = next(self._tickets), lease.shares[0].node
        reachable = self._ledger.scheduler.cluster.node(node).epoch is not None
        deadline = time.monotonic() + (INSPECTION_PATIENCE if reachable else 0)
        self._inspections[ticket] = _Inspection(connection, job_id, deadline)
        self._nodes.send([(node, Inspect(ticket, lease.id, position))])

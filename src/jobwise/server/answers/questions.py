"""Answers the requests that change nothing: at once, or when jobs end or a node has replied."""

import logging
import os
import signal
import socket
import time
from collections import deque
from collections.abc import Callable, Collection
from functools import partial

from msgspec.structs import replace

from jobwise.model.errors import InvalidRequest, JobwiseError
from jobwise.model.failure.evidence import Waiting
from jobwise.model.ids import JobId
from jobwise.model.job.gpu import WHOLE_CARD
from jobwise.model.pool.queue import Charge, Job
from jobwise.model.pool.status import NodeState, NodeStatus, ServerStatus
from jobwise.scheduler.pending.waiting import why_waiting
from jobwise.scheduler.policy.limits import Amounts
from jobwise.server.access import as_seen_by, survey_as_seen_by
from jobwise.server.answers.outcomes import outcomes
from jobwise.server.answers.survey import survey
from jobwise.server.answers.views import Views
from jobwise.server.answers.waiters import Waiters
from jobwise.server.call_router import CallRouter
from jobwise.server.changes import find_jobs
from jobwise.server.connections import Connection, Connections, refusal
from jobwise.server.duties.pilots import PilotDuty
from jobwise.server.duties.sites import SiteDuty
from jobwise.server.paging import Steps
from jobwise.server.pool_state import PoolState
from jobwise.server.workers.nodes import Nodes
from jobwise.store.recovery import damage_in
from jobwise.store.search import Filter
from jobwise.transport import calls, requests
from jobwise.transport.requests import Explained, Refusal, Reply, Request

SITE_PATIENCE = 5.0  # for news of the asker's jobs at sites

log = logging.getLogger(__name__)


def _is_about_state(request: Request) -> bool:
    """Only the first page of a listing waits for news from the sites."""
    if isinstance(request, requests.InPages):
        return request.start == requests.Cursor()
    return isinstance(request, requests.Show | requests.Explain)


class Questions:
    def __init__(
        self,
        pool: PoolState,
        nodes: Nodes,
        router: CallRouter,
        connections: Connections,
        outside: SiteDuty,
        pilots: PilotDuty,
    ) -> None:
        self._pool, self._home, self._nodes = pool, pool.home, nodes
        self._router, self._connections = router, connections
        self._outside, self._pilots = outside, pilots
        self._waiters = Waiters(
            pool, outside, lambda asker, job: as_seen_by(asker, self._views().status(job))
        )
        self._deferred: list[tuple[float, Connection, Request]] = []  # until the sites are heard
        self._begun: dict[int, deque[tuple[Connection, Steps[Reply]]]] = {}  # by user

    @property
    def due(self) -> float:
        deadlines = (asked_at + SITE_PATIENCE for asked_at, _, _ in self._deferred)
        return 0 if any(self._begun.values()) else min([self._waiters.next_deadline, *deadlines])

    def answer(
        self, connection: Connection, request: Request, asked_at: float | None = None
    ) -> None:
        now = time.monotonic()
        asked_at = asked_at or now
        is_stale = _is_about_state(request) and self._outside.is_stale(connection.uid, asked_at)
        if is_stale and now < asked_at + SITE_PATIENCE:
            self._deferred.append((asked_at, connection, request))
        else:
            self._reply(connection, partial(self._answer, connection, request))

    def follow_up(self, unsettled: Collection[int]) -> None:
        deferred, self._deferred = self._deferred, []
        for asked_at, connection, request in deferred:
            self.answer(connection, request, asked_at)
        for own in filter(None, self._begun.values()):
            connection, work = own.popleft()
            if connection.open:
                self._reply(connection, partial(self._take_step, connection, work))
        for connection, progress in self._waiters.due(unsettled):
            self._connections.reply(connection, progress)

    def _reply(self, connection: Connection, find: Callable[[], Reply | None]) -> None:
        try:
            reply = find()
        except JobwiseError as error:
            reply = refusal(error)
        except Exception as error:
            if damage_in(error):  # the server recovers it, and the client asks again
                raise
            log.exception("A fault while answering a client")
            reason = f"jobwise failed while reading that ({type(error).__name__})."
            reply = Refusal("unavailable", reason, f"See {self._home.log}.")
        if reply is not None:
            self._connections.reply(connection, reply)

    def _views(self, job: JobId | None = None) -> Views:
        files = self._pool.files_of(self._pool.find(job)[0].id) if job else self._home
        return Views(self._pool, files, self._nodes.is_remote)

    def _answer(self, asker: Connection, request: Request) -> Reply | None:  # noqa: C901
        match request:
            case requests.ListJobs():
                listing = self._views().listing(request)
                return replace(listing, jobs=tuple(as_seen_by(asker, job) for job in listing.jobs))
            case requests.ListFlawed(since, last_job, start):
                wanted = Filter(
                    user=asker.scope, not_ended_before=since, or_newer_than=last_job, is_flawed=True
                )
                return self._views().page_of_jobs(wanted, start)
            case requests.FindJobs():
                is_open = request.of_everyone and asker.is_master
                return find_jobs(self._pool, request, None if is_open else asker.scope)
            case requests.ListOutcomes():
                return outcomes(self._pool, request)
            case requests.Survey():
                page = survey(self._pool, request)
                return replace(page, jobs=tuple(survey_as_seen_by(asker, job) for job in page.jobs))
            case requests.Show(job):
                return self._take_step(asker, self._show(asker, job))
            case requests.ShowResources(selection):
                jobs = (self._pool.find(one)[0] for one in selection.ids)
                return requests.ResourcesShown({job.id: job.resources for job in jobs})
            case requests.LocateOutput(job):
                return self._views(job).output_files(job, request.start)
            case requests.LocateAttempts():
                return self._views().remote_attempts(request.job)
            case requests.AskStatus() | requests.Reload():
                return self._status()
            case requests.AskUsage(since, until):
                return requests.UsageShown(usage_between(self._pool, since, until))
            case requests.ListNodes() | requests.ChangeNode():
                return requests.NodeListing(self._node_statuses())
            case requests.ListSites() | requests.AddSite() | requests.RemoveSite():
                return requests.SiteListing(self._pilots.statuses(asker.uid))
            case requests.Wait():
                self._waiters.add(asker, request)
            case requests.Forward():
                self._forward(asker, request)
            case requests.SignalJob():
                return self._signal(request)
            case requests.Explain():
                job = request.id or self._latest_troubled(asker)
                return self._explain(asker, job, request)
        return None

    def _take_step(self, asker: Connection, work: Steps[Reply]) -> Reply | None:
        try:
            next(work)
        except StopIteration as end:
            reply: Reply = end.value
            return reply
        self._begun.setdefault(asker.uid, deque()).append((asker, work))
        return None

    def _show(self, asker: Connection, job: JobId) -> Steps[Reply]:
        return requests.Listing((as_seen_by(asker, (yield from self._views(job).show(job))),))

    def _latest_troubled(self, asker: Connection) -> JobId:
        if (job := self._pool.store.latest_troubled(asker.scope)) is None:
            raise InvalidRequest(
                "No job of yours in this pool has failed.",
                "Name a job or a log, as in `jobwise why 12`; `jobwise why -` reads pasted text.",
            )
        return JobId(job)

    def _forward(self, asker: Connection, request: requests.Forward) -> None:
        def back(result: calls.Result) -> None:
            self._connections.reply(asker, requests.Forwarded(result))

        if self._nodes.may_act_for(request.node, asker.user):
            self._router.call_node(request.node, request.question, back, asker.user)
        else:
            back(calls.Failed(f"{request.node} is out of reach", again=True))

    def _signal(self, request: requests.SignalJob) -> requests.Signalled:
        job, span = self._pool.find(request.id)
        if job.site or request.number not in signal.valid_signals():
            raise InvalidRequest(f"Cannot send signal {request.number} to job {request.id}.")
        running = [
            (lease, task)
            for lease, tasks in self._pool.scheduler.leases.within(job.id, span)
            for task in tasks
            if job.phase_of(task) == "running"
        ]
        for lease, task in running:
            question = calls.SendSignal(lease.id, task, request.number, request.script_only)
            for share in lease.shares[: 1 if request.script_only else None]:
                self._router.call_node(share.node, question, lambda _: None)
        return requests.Signalled(len(running))

    def _explain(
        self, connection: Connection, job_id: JobId, request: requests.Explain
    ) -> Reply | None:
        views, sample = self._views(job_id), request.sample and not request.attempt

        def with_samples(result: calls.Result | None) -> Explained:
            job, span = self._pool.find(job_id)
            is_live = isinstance(result, calls.Inspected) and job.phase_of(span.start) == "running"
            live = result.steps if isinstance(result, calls.Inspected) and is_live else ()
            evidence = views.task_evidence(job, span.start, live, request.attempt)
            if request.for_comparison:
                evidence = views.for_comparison(job, span.start, evidence)
            return Explained(replace(evidence, waiting=self._in_full(job, span, evidence.waiting)))

        job, span = self._pool.find(job_id)
        if job.array and job_id.index is None:
            if request.attempt:
                raise InvalidRequest(f"Job {job.id} is an array.", "Name one of its tasks.")
            return self._take_step(connection, self._explain_array(views, job))
        if not (sample and job.phase_of(span.start) == "running"):
            return with_samples(None)
        lease, _ = next(self._pool.scheduler.leases.within(job.id, span))
        if job.site:  # its owner's own command asks there, as the server opens no job's files
            place = self._pool.folder_at_site(lease), span.start
            return replace(with_samples(None), runs_at_site=place)
        self._router.call_node(
            lease.shares[0].node,
            calls.Inspect(lease.id, span.start),
            lambda result: self._reply(connection, partial(with_samples, result)),
        )
        return None

    def _explain_array(self, views: Views, job: Job) -> Steps[Reply]:
        array = yield from views.array_evidence(job)
        job, span = self._pool.find(JobId(job.id))
        waiting = self._in_full(job, span, why_waiting(self._pool.scheduler, job, span))
        started = sum(
            len(tasks) for phase, tasks in job.tasks.items() if phase in ("completed", "running")
        )
        has_failures = bool(job.causes) or job.attempts > started
        return Explained(array=replace(array, waiting=waiting), has_failures=has_failures)

    def _in_full(self, job: Job, span: range, waiting: Waiting | None) -> Waiting | None:
        """With the estimates that are too costly for anything but `why`, and the sites' word."""
        if (
            waiting is None
            or job.site
            or waiting.reason in ("held", "dependency", "starting", "begin")
        ):
            return waiting
        if self._pool.policy.is_preemptible(job):
            return replace(
                waiting, notes=("It is preemptible, so it gets only what nobody else wants.",)
            )
        waiting = why_waiting(self._pool.scheduler, job, span, time.time()) or waiting
        return replace(waiting, notes=waiting.notes + self._pilots.notes(job.owner.uid))

    def _status(self) -> requests.Status:
        nodes, listening = self._nodes, self._nodes.listening
        status = ServerStatus(
            running=True,
            pid=os.getpid(),
            home=self._home.path,
            host=socket.gethostname(),
            worker_pid=nodes.local_pid,
            cpus=nodes.local.offer.cpus,
            jobs=self._pool.store.count_states(),
            address=f"{listening.name}:{listening.port}" if listening else None,
            join_file=self._home.join_file if listening else None,
        )
        return requests.Status(
            status, not nodes.local_is_missing, self._pool.store.pool_id, nodes.settings
        )

    def _node_statuses(self) -> tuple[NodeStatus, ...]:
        scheduler, statuses = self._pool.scheduler, []
        for offer in scheduler.cluster.offers():
            node, joined = scheduler.cluster.node(offer.name), self._nodes.joined.get(offer.name)
            room = node.room()
            state: NodeState = "up" if joined else "down"
            if joined and node.draining:
                state = "draining" if node.shares else "drained"
            leases = scheduler.leases
            jobs = {one.job for one, _ in leases.on(offer.name) if not leases.waits(one)}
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
                    tuple(map(str, sorted(jobs))),
                    node.drain_reason if node.draining else None,
                    dict(node.card_faults),
                    tuple(sorted(scheduler.cluster.traits_of(offer).features)),
                )
            )
        return tuple(statuses)


def usage_between(pool: PoolState, since: float, until: float) -> tuple[Charge, ...]:
    """The use in a period. Attempts are charged when they end, so running ones are added."""
    charges, scheduler = pool.store.usage.between(since, until), pool.scheduler
    for lease in scheduler.leases.by_id.values():
        job, end = scheduler.jobs[lease.job], min(until, time.time())
        if (
            lease.tasks
            and not (lease.site or scheduler.leases.waits(lease))
            and (start := max(lease.granted_at + lease.seconds, since)) < end
        ):
            held, policy = Amounts.held(lease.shares), scheduler.policy
            charges.append(
                Charge(
                    policy.charged(job.owner),
                    start,
                    end,
                    held.cpus * (end - start),
                    held.gpus * (end - start),
                    attempts=0,
                    account=job.account,
                    queue=policy.queue_of(job),
                )
            )
    return tuple(charges)

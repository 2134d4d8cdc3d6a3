"""The queue: one method for each event, then `schedule` and `take_effects`.

Invariants, which the property tests check after every event:

- A slot, a byte or a part of a card belongs to one lease at most.
- A task is leased or running exactly when one lease lists it.
- Events from nodes may come twice, or late, and change nothing the second time.

Jobs start in order of submission. One that has to wait has what it needs set aside, and later jobs
get only the rest, so that a wide job is never starved.
"""

import math
from bisect import bisect_left
from collections.abc import Collection, Iterable, Mapping
from itertools import islice, takewhile
from typing import Literal

from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from jobwise.model.charges import Charge
from jobwise.model.errors import InvalidRequest
from jobwise.model.evidence import Stop
from jobwise.model.journal import Ended, Entry, Listening, Progress, Returned, Started
from jobwise.model.policy import Policy, Queue
from jobwise.model.queue import Job, Lease, Ruling, Share
from jobwise.model.ranges import runs_of
from jobwise.model.settings import NodeOffer
from jobwise.model.site_settings import Site
from jobwise.model.spec import Resources
from jobwise.model.units import MAX_DURATION
from jobwise.scheduler import lifecycle, outside
from jobwise.scheduler.dependencies import Dependants
from jobwise.scheduler.effects import Effects, JobFault
from jobwise.scheduler.leases import Leases
from jobwise.scheduler.placement import Claim, Cluster, Preferences, Room, plan

# Short tasks are leased many at a time, to spread the cost of a commit. A lease is sized to last
# about this long, which bounds both the wait of other jobs and what a reboot can leave unknown.
LEASE_SECONDS = 0.25
MAX_LEASE_SIZE = 256
LEASE_GROWTH = 8
MAX_FAULTS = 3
MAX_PASSED_OVER = 200  # waiting jobs that one pass looks behind


class Scheduler:
    def __init__(self, last_lease: int = 0) -> None:
        self.cluster = Cluster()
        self.jobs: dict[int, Job] = {}  # unfinished jobs, and those that something still needs
        self.ready: list[int] = []  # jobs that lack only resources, in the order to start them
        self.unmatched: set[int] = set()  # jobs whose requirements await `matched`
        self._effects = Effects()
        self.leases = Leases(self.cluster, self._effects, last_lease)
        self._dependants = Dependants(self.jobs)
        self._preferences: dict[int, Mapping[str, float]] = {}
        self._maybe_done_with: set[int] = set()
        self.policy = Policy()
        self.next_look = math.inf  # when a pass is due though nothing has happened
        self._prospects: Mapping[str, tuple[NodeOffer, float]] = {}

    def set_policy(self, policy: Policy, now: float) -> None:
        self.policy = policy

    def restore_usage(self, charges: Iterable[Charge]) -> None:
        """Call it after `set_policy`."""

    def set_prospects(self, offers: Mapping[str, tuple[NodeOffer, float]]) -> None:
        self._prospects = offers
        self.cluster.prospects = [offer for offer, _ in offers.values()]
        self.cluster._fits.clear()
        for job in self.jobs.values():
            self._file(job)

    def demand(self, name: str, most: int) -> int:
        offer, length = self._prospects[name]
        jobs = [self.jobs[one] for one in self.ready[:MAX_PASSED_OVER]]
        cpus = sum(
            job.resources.total_cpus * len(job.tasks["pending"])
            for job in jobs
            if (job.resources.time_limit or 0) <= length and job.resources.cpus <= offer.cpus
        )
        return min(math.ceil(cpus / offer.cpus), most)

    def admit(self, job: Job) -> None:
        queue = self.policy.queues.get(self.policy.queue_of(job), Queue())
        if job.resources.time_limit is None and not job.site:
            job.resources = replace(job.resources, time_limit=queue.default_time)

    def update(
        self,
        job: Job,
        now: float,
        *,
        resources: Resources | None = None,
        array_limit: int | UnsetType | None = UNSET,
        place: Literal["first", "last"] | None = None,
    ) -> None:
        if array_limit is not UNSET:
            if not job.array:
                raise InvalidRequest(f"Job {job.id} is not an array.")
            job.array = replace(job.array, limit=array_limit)
        if resources:
            before, job.resources = job.resources, resources
            for lease in self.leases.of(job.id):
                if resources.time_limit != before.time_limit:
                    lease.time_limit = resources.time_limit or MAX_DURATION
                    self.leases.amend(lease)
                is_unstarted = any(job.phase_of(task) == "leased" for task in lease.tasks)
                if is_unstarted and replace(before, time_limit=resources.time_limit) != resources:
                    self.leases.recall(lease)
        self._changed(job, now)

    def restore(self, jobs: Iterable[Job], leases: Iterable[Lease] = ()) -> None:
        """Take in stored state. An event that names a finished job needs it restored first."""
        for lease in leases:
            self.leases.track(lease)
        for job in jobs:
            self.jobs[job.id] = job
            self._maybe_done_with.add(job.id)
            self._dependants.add(job)
            self._file(job)

    def preferences(self, job: Job) -> Preferences:
        return self._preferences.get(job.id)

    def take_effects(self) -> Effects:
        effects = self._effects.take()
        for job_id in self._maybe_done_with:
            is_needed = self._dependants.is_awaited(job_id) or self.leases.of(job_id)
            if self.jobs[job_id].finished and not is_needed:
                del self.jobs[job_id]
                self._preferences.pop(job_id, None)
        self._maybe_done_with.clear()
        return effects

    # What owners do. Each change returns the number of tasks that it affects.

    def submit(self, job: Job, now: float) -> None:
        self.restore([job])
        self._changed(job, now)

    def cancel(self, job: Job, span: range, stop: Stop) -> int:
        count = lifecycle.cancel_waiting(job, span, stop)
        for lease, positions in self.leases.within(job.id, span):
            lease.cancelled = dict.fromkeys(positions, stop) | lease.cancelled
            lease.evicted = {task: why for task, why in lease.evicted.items() if task not in span}
            self.leases.recall(lease)
            count += len(positions)
        # A lost task may be running still, and is then to be ended as soon as its node is back.
        lost = [position for position in job.lost_in if position in span]
        job.cancelled_when_lost |= dict.fromkeys(lost, stop)
        self._pursue_strays(job)
        self._changed(job, stop.at)
        return count + len(lost)

    def hold(self, job: Job, span: range, now: float, reason: str | None = None) -> int:
        """A task that is running goes on, but a retry of it will be held."""
        count = lifecycle.hold_waiting(job, span, now, reason)
        for lease, positions in self.leases.within(job.id, span):
            lease.held.update(positions)
            self.leases.recall(lease)
            count += sum(job.phase_of(position) == "leased" for position in positions)
        self._changed(job, now)
        return count

    def release(self, job: Job, span: range, now: float) -> int:
        count = lifecycle.release(job, span, now)
        for lease, positions in self.leases.within(job.id, span):
            count += len(lease.held.intersection(positions))
            lease.held.difference_update(positions)
            self.leases.save(lease)
        self._changed(job, now)
        return count

    def rerun(self, job: Job, span: range, now: float) -> int:
        count = lifecycle.rerun(job, span, now)
        self._dependants.add(job)
        self._changed(job, now)
        return count

    # What a job's own expressions come to.

    def matched(self, job: Job, preferences: Mapping[str, float]) -> None:
        self._preferences[job.id] = preferences
        self._file(job)

    def enforce(self, job: Job, span: range, ruling: Ruling, now: float) -> None:
        stop = Stop("cancelled", now, f"by its own policy: {ruling.reason}")
        if ruling.action == "remove":
            self.cancel(job, span, stop)
        elif ruling.action == "release":
            self.release(job, span, now)
        elif ruling.action == "hold":
            lifecycle.hold_waiting(job, span, now, ruling.reason, ruling)
            for lease, positions in self.leases.within(job.id, span):
                running = [task for task in positions if task not in lease.cancelled]
                lease.cancelled |= dict.fromkeys(running, stop)
                lease.evicted |= dict.fromkeys(running, ruling)
                self.leases.recall(lease)
            self._changed(job, now)

    # What nodes do.

    def expect_node(self, name: str, offer: NodeOffer | None) -> None:
        """With no offer, the node is no longer part of the pool."""
        if self.cluster.node(name).offer != offer:
            self.cluster.set_offer(name, offer)
            self._preferences.clear()
            for job in self.jobs.values():
                self._file(job)

    def node_joined(
        self, offer: NodeOffer, epoch: str, has: Mapping[int, Share | None], now: float
    ) -> None:
        """`has` lists the leases in its journal, with the share of each that is still running."""
        name = offer.name
        self.expect_node(name, offer)
        node = self.cluster.node(name)
        node.epoch = epoch
        for lease, share in self.leases.on(name):
            is_head = share is lease.shares[0]
            if lease.id in has:
                if lease.recalled:
                    self._effects.amend[lease.id, name] = lease
            elif share.epoch != epoch or not lease.tasks or self._has_begun(lease, is_head):
                self.abandon(lease, name, f"{name} restarted and kept no record of it", now)
            elif is_head or lease.meeting:
                self.leases.assign(lease, name)  # it never arrived
        for stray in node.strays:
            del node.shares[stray]
        strays = {n: share for n, share in has.items() if share and not self.leases.holds(n, name)}
        node.strays = set(strays)
        node.shares |= strays

    def _has_begun(self, lease: Lease, is_head: bool) -> bool:
        """Then it did arrive, and it is the journal that has gone."""
        is_running = self.jobs[lease.job].phase_of(lease.tasks[0]) == "running"
        return is_running or lease.ran > 0 or (is_head and lease.meeting is not None)

    def node_left(self, name: str) -> None:
        """Its worker is out of reach. Its jobs may well be running, so they stay as they are."""
        self.cluster.node(name).epoch = None

    def node_gone(self, name: str, reason: str, now: float) -> None:
        self.node_left(name)
        for lease, _ in self.leases.on(name):
            self.abandon(lease, name, reason, now)

    def abandon(
        self, lease: Lease, node: str, reason: str, now: float, *, node_failed: bool = True
    ) -> None:
        """Expect no more from that node. Only the head's loss is the job's: it sees the others'."""
        lost = [
            Ended.lost(task, node, reason, now, node_failed=node_failed) for task in lease.tasks
        ]
        self.report(self.jobs[lease.job], lease.id, node, lost, now, final=True)

    def report(
        self,
        job: Job,
        lease_id: int,
        node: str,
        entries: Iterable[Entry],
        now: float,
        final: bool = False,
    ) -> None:
        lease = self.leases.by_id.get(lease_id)
        if lease is None or not (lease.site or self.leases.holds(lease_id, node)):
            for entry in entries:
                if isinstance(entry, Ended) and entry.state != "lost" and not entry.assisting:
                    self._on_late_outcome(job, lease_id, entry)
            if final and lease_id in (known := self.cluster.node(node)).strays:
                known.strays.remove(lease_id)
                del known.shares[lease_id]
            self._pursue_strays(job)
        elif lease.site or node == lease.shares[0].node:
            for entry in entries:
                self._on_entry(job, lease, entry, now)
            self.leases.save(lease)
            if not lease.tasks:
                self._wind_up(job, lease)
        elif final:
            self.leases.vacate(lease, node)
            if lease.tasks and job.phase_of(lease.tasks[0]) == "leased":
                self.leases.recall(lease)  # or the head would wait for it in vain
                for fault in (one.fault for one in entries if isinstance(one, Returned)):
                    self._note_fault(job, fault, now)
        self._changed(job, now)

    def consign(self, job: Job, site: Site, now: float) -> Lease:
        """Promise all its pending tasks to that site, which sees to what they wait for."""
        self.leases.last += 1
        runs = job.move(job.everything, "pending", "leased")
        tasks = [task for run in runs for task in run]
        lease = Lease(self.leases.last, job.id, (), tasks, rerun=job.reruns > 0, site=site)
        self.leases.track(lease)
        self.leases.save(lease)
        self._changed(job, now)
        return lease

    def schedule(self, now: float | None = None) -> None:
        free, unpromised = self.cluster.rooms(), None
        place = 0
        while place < min(len(self.ready), MAX_PASSED_OVER) and any(r.cpus for r in free.values()):
            job = self.jobs[self.ready[place]]
            try:
                wanted = job.next_request
                if claims := plan(wanted, free.values(), self.preferences(job)):
                    self._lease(job, claims)
                else:
                    place += 1
                    unpromised = unpromised or self.cluster.rooms(when_empty=True)
                    claims = plan(wanted, unpromised.values(), self.preferences(job)) or []
                    _take(unpromised, claims)
                _take(free, claims)
            except Exception as error:
                raise JobFault(job.id) from error

    def _pursue_strays(self, job: Job) -> None:
        for position, stop in job.cancelled_when_lost.items():
            lease = job.lost_in[position]
            for name, node in self.cluster.nodes.items():
                if lease in node.strays:
                    self._effects.amend[lease, name] = Lease.to_cancel(
                        lease, job.id, [position], stop
                    )

    def _lease(self, job: Job, claims: list[Claim]) -> None:
        # Leave the other slots their part of the last few tasks.
        lanes = sum(offer.cpus // claims[0].cpus for offer in self.cluster.offers())
        size = min(job.lease_size, len(job.tasks["pending"]) // lanes) if len(claims) == 1 else 1
        first = next(job.startable())
        memory = job.raised_memory.get(first)
        alike = takewhile(lambda task: job.raised_memory.get(task) == memory, job.startable())
        tasks = list(islice(alike, max(size, 1)))
        for run in runs_of(tasks):
            job.move(run, "pending", "leased")
        self.leases.last += 1
        lease = Lease(
            self.leases.last,
            job.id,
            tuple(map(self.cluster.share, claims)),
            tasks,
            retried={task: job.failures[task] for task in tasks if task in job.failures},
            rerun=job.reruns > 0,
            tallies={task: replace(job.tally_of(task)) for task in tasks} if job.has_policy else {},
            submitted_at=job.submitted_at if job.has_policy else 0,
        )
        self.leases.track(lease)
        self.leases.assign(lease, claims[0].node)
        self._effects.jobs[job.id] = job
        self._file(job)

    def _on_entry(self, job: Job, lease: Lease, entry: Entry, now: float) -> None:
        if isinstance(entry, Returned):
            self._on_returned(job, lease, entry, now)
        elif isinstance(entry, Listening):
            if lease.meeting is None:  # the others can now find their head
                lease.meeting = entry.endpoint
                for share in lease.open_shares[1:]:
                    self.leases.assign(lease, share.node)
        elif entry.position not in lease.tasks:
            return
        elif isinstance(entry, Progress):
            lifecycle.tally(job, entry.position).memory = entry.memory
        else:
            self._on_attempt(job, lease, entry, now)

    def _on_attempt(self, job: Job, lease: Lease, entry: Started | Ended, now: float) -> None:
        nodes = tuple(share.node for share in lease.shares) or outside.nodes_of(entry)
        at = entry.at if isinstance(entry, Started) else entry.step.started_at or now
        is_news = lifecycle.start(job, entry.position, nodes, at)
        if isinstance(entry, Ended):
            lease.tasks.remove(entry.position)
            lease.ran += 1
            lease.seconds += max((entry.step.ended_at or now) - at, 0)
            seconds = max((entry.step.ended_at or now) - at, 0)
            cpus = sum(len(share.slots) for share in lease.shares)
            self._effects.charges.append(
                Charge(
                    job.owner,
                    at,
                    at + seconds,
                    cpus * seconds,
                    job=job.id,
                    account=job.account,
                    queue=job.queue,
                    site=job.site,
                )
            )
            most_memory = max((offer.memory for offer in self.cluster.offers()), default=0)
            lifecycle.end(job, entry, lease, most_memory)
        if is_news or isinstance(entry, Ended):
            self._effects.attempts.append((job.id, lease.id, nodes, entry))

    def _on_late_outcome(self, job: Job, lease_id: int, entry: Ended) -> None:
        """The attempt's record is corrected; the task too, unless it has been run again since."""
        self._effects.attempts.append((job.id, lease_id, (entry.step.node,), entry))
        if job.lost_in.get(entry.position) == lease_id:
            del job.lost_in[entry.position]
            job.cancelled_when_lost.pop(entry.position, None)
            lifecycle.end(job, entry, None, 0)

    def _on_returned(self, job: Job, lease: Lease, entry: Returned, now: float) -> None:
        unstarted = [
            position
            for position in entry.positions
            if position in lease.tasks and job.phase_of(position) == "leased"
        ]
        for position in unstarted:
            lease.tasks.remove(position)
            lifecycle.give_back(job, position, lease, now)
        if unstarted:
            job.lease_size = 1
            self._note_fault(job, entry.fault, now)

    def _note_fault(self, job: Job, fault: str | None, now: float) -> None:
        job.faults += fault is not None
        if job.faults >= MAX_FAULTS:
            lifecycle.hold_waiting(job, job.everything, now, fault)

    def _wind_up(self, job: Job, lease: Lease) -> None:
        """The head has no task left."""
        if lease.site:
            self.leases.release(lease)
            return
        for share in lease.open_shares:
            was_sent = lease.meeting and (lease.id, share.node) not in self._effects.assign
            if share is lease.shares[0] or not was_sent:
                self.leases.vacate(lease, share.node)
        if lease.open_shares:
            self.leases.recall(lease)
        if lease.ran:
            affordable = int(LEASE_SECONDS * lease.ran / max(lease.seconds, 1e-6))
            job.lease_size = max(min(affordable, lease.ran * LEASE_GROWTH, MAX_LEASE_SIZE), 1)

    def _changed(self, first: Job, now: float) -> None:
        if first.awaiting:
            self._review(first, now)
        # A list and not recursion: a chain of dependants can be any length.
        changed = [first]
        for job in changed:
            job.ended_at = (job.ended_at or now) if job.finished else None
            self._effects.jobs[job.id] = job
            self._maybe_done_with.add(job.id)
            self._file(job)
            changed += [other for other in self._dependants.of(job.id) if self._review(other, now)]

    def _review(self, job: Job, now: float) -> bool:
        released = self._dependants.review(job, now)
        self._maybe_done_with.update(released or ())
        return released is not None

    def _file(self, job: Job) -> None:
        """Put the job in `ready`, or take it out."""
        limit = job.array and job.array.limit
        is_unmatched = job.has_requirements and not job.site and job.id not in self._preferences
        (self.unmatched.add if is_unmatched and not job.finished else self.unmatched.discard)(
            job.id
        )
        is_ready = (
            not (is_unmatched or job.site)
            and next(job.startable(), None) is not None
            and not (limit and len(self.leases.of(job.id)) >= limit)
            and self.cluster.could_fit(job.next_request, self.preferences(job))
        )
        place = bisect_left(self.ready, job.id)
        was_ready = self.ready[place : place + 1] == [job.id]
        if is_ready and not was_ready:
            self.ready.insert(place, job.id)
        elif was_ready and not is_ready:
            del self.ready[place]


def _take(rooms: dict[str, Room], claims: Collection[Claim]) -> None:
    for claim in claims:
        rooms[claim.node] = rooms[claim.node].without(claim)

"""The queue: one method for each event, then `schedule` and `take_effects`.

Invariants, which the property tests check after every event:

- A slot or a byte of a node belongs to one lease at most.
- A task is leased or running exactly when one lease lists it.
- Events from nodes may come twice, or late, and change nothing the second time.

Jobs start in order of submission. One that waits for resources holds back those after it, so that
a wide job is never starved; one that no node could ever run does not.
"""

from bisect import bisect_left
from collections.abc import Collection, Iterable
from itertools import islice, takewhile

from jobwise.model.evidence import Stop
from jobwise.model.ids import JobId
from jobwise.model.journal import Ended, Entry, Returned, Started
from jobwise.model.queue import Job, Lease
from jobwise.model.settings import NodeOffer
from jobwise.scheduler import lifecycle
from jobwise.scheduler.effects import Effects, JobFault
from jobwise.scheduler.placement import Cluster, Demand

# Short tasks are leased many at a time, to spread the cost of a commit. A lease is sized to last
# about this long, which bounds both the wait of other jobs and what a reboot can leave unknown.
LEASE_SECONDS = 0.25
MAX_LEASE_SIZE = 256
LEASE_GROWTH = 8
MAX_FAULTS = 3


class Scheduler:
    def __init__(self, last_lease: int = 0) -> None:
        self.cluster = Cluster()
        self.jobs: dict[int, Job] = {}  # unfinished jobs, and those that they wait for
        self.leases: dict[int, Lease] = {}
        self.ready: list[int] = []  # jobs that lack only resources, in the order to start them
        self.last_lease = last_lease
        self._leases_of: dict[int, dict[int, Lease]] = {}
        self._dependants: dict[int, set[int]] = {}
        self._maybe_done_with: set[int] = set()
        self._effects = Effects()

    def restore(self, jobs: Iterable[Job], leases: Iterable[Lease] = ()) -> None:
        """Take in stored state. An event that names a finished job needs it restored first."""
        for lease in leases:
            self._track(lease)
        for job in jobs:
            self.jobs[job.id] = job
            self._maybe_done_with.add(job.id)
            self._register_dependencies(job)
            self._file(job)

    def leases_of(self, job: int) -> Collection[Lease]:
        return self._leases_of.get(job, {}).values()

    def take_effects(self) -> Effects:
        effects, self._effects = self._effects, Effects()
        for job_id in self._maybe_done_with:
            if self.jobs[job_id].finished and not self._dependants.get(job_id):
                self._dependants.pop(job_id, None)
                del self.jobs[job_id]
        self._maybe_done_with.clear()
        return effects

    # What owners do. Each change returns the number of tasks that it affects.

    def submit(self, job: Job, now: float) -> None:
        self.restore([job])
        self._changed(job, now)

    def cancel(self, job: Job, span: range, stop: Stop) -> int:
        count = lifecycle.cancel_waiting(job, span, stop)
        for lease, positions in self._leased(job, span):
            lease.cancelled = dict.fromkeys(positions, stop) | lease.cancelled
            self._recall(lease)
            count += len(positions)
        self._changed(job, stop.at)
        return count

    def hold(self, job: Job, span: range, now: float, reason: str | None = None) -> int:
        """A task that is running goes on, but a retry of it will be held."""
        count = sum(map(len, job.move(span, "pending", "held")))
        for lease, positions in self._leased(job, span):
            lease.held.update(positions)
            self._recall(lease)
            count += sum(job.phase_of(position) == "leased" for position in positions)
        job.hold_reason = reason or job.hold_reason
        self._changed(job, now)
        return count

    def release(self, job: Job, span: range, now: float) -> int:
        count = sum(map(len, job.move(span, "held", "pending")))
        for lease, positions in self._leased(job, span):
            count += len(lease.held.intersection(positions))
            lease.held.difference_update(positions)
            self._effects.leases[lease.id] = lease
        job.hold_reason, job.faults = None, 0
        self._changed(job, now)
        return count

    def rerun(self, job: Job, span: range, now: float) -> int:
        count = lifecycle.rerun(job, span)
        self._register_dependencies(job)
        self._changed(job, now)
        return count

    # What nodes do.

    def expect_node(self, offer: NodeOffer) -> None:
        node = self.cluster.node(offer.name)
        if node.offer != offer:
            node.offer = offer
            for job in self.jobs.values():
                self._file(job)

    def node_joined(self, offer: NodeOffer, epoch: str, has: Collection[int], now: float) -> None:
        """`has` lists the leases in its journal."""
        self.expect_node(offer)
        self.cluster.node(offer.name).epoch = epoch
        for lease in self._on(offer.name):
            if lease.id in has:
                if lease.recalled:
                    self._effects.amend[lease.id] = lease
            elif lease.shares[0].epoch == epoch:
                self._effects.assign[lease.id] = lease  # it never arrived
            else:
                self.abandon(lease, f"{offer.name} restarted and kept no record of it", now)

    def node_left(self, name: str) -> None:
        """Its worker is out of reach. Its jobs may well be running, so they stay as they are."""
        self.cluster.node(name).epoch = None

    def node_gone(self, name: str, reason: str, now: float) -> None:
        self.node_left(name)
        for lease in self._on(name):
            self.abandon(lease, reason, now)

    def abandon(self, lease: Lease, reason: str, now: float, *, node_failed: bool = True) -> None:
        node = lease.shares[0].node
        lost = [
            Ended.lost(position, node, reason, now, node_failed=node_failed)
            for position in lease.tasks
        ]
        self.report(self.jobs[lease.job], lease.id, lost, now)

    def report(self, job: Job, lease_id: int, entries: Iterable[Entry], now: float) -> None:
        lease = self.leases.get(lease_id)
        for entry in entries:
            if isinstance(entry, Returned):
                if lease:
                    self._on_returned(job, lease, entry)
            elif lease and entry.position in lease.tasks:
                self._on_attempt(job, lease, entry, now)
            elif isinstance(entry, Ended) and entry.state != "lost":
                self._on_late_outcome(job, lease_id, entry)
        if lease and lease.tasks:
            self._effects.leases[lease.id] = lease
        elif lease:
            self._release(job, lease)
        self._changed(job, now)

    def schedule(self) -> None:
        while self.ready:
            job = self.jobs[self.ready[0]]
            try:
                if not self._lease(job):
                    return
            except Exception as error:
                raise JobFault(job.id) from error

    def _lease(self, job: Job) -> bool:
        pending = job.tasks["pending"]
        demand = Demand.of(job, pending.bounds[0])
        if not (shares := self.cluster.place(demand)):
            return False
        # Leave the other slots their part of the last few tasks.
        lanes = sum(offer.cpus // demand.cpus for offer in self.cluster.offers())
        size = min(job.lease_size, max(len(pending) // lanes, 1))
        alike = takewhile(lambda position: Demand.of(job, position) == demand, pending)
        positions = list(islice(alike, size))
        job.move(range(positions[0], positions[-1] + 1), "pending", "leased")
        self.last_lease += 1
        retried = {task: job.failures[task] for task in positions if task in job.failures}
        lease = Lease(self.last_lease, job.id, shares, positions, retried, rerun=job.reruns > 0)
        self._track(lease)
        self._effects.leases[lease.id] = self._effects.assign[lease.id] = lease
        self._effects.jobs[job.id] = job
        self._file(job)
        return True

    def _on_attempt(self, job: Job, lease: Lease, entry: Started | Ended, now: float) -> None:
        node = lease.shares[0].node
        at = entry.at if isinstance(entry, Started) else entry.step.started_at or now
        is_news = lifecycle.start(job, entry.position, node, at)
        if isinstance(entry, Ended):
            lease.tasks.remove(entry.position)
            lease.ran += 1
            lease.seconds += max((entry.step.ended_at or now) - at, 0)
            most_memory = max((offer.memory for offer in self.cluster.offers()), default=0)
            lifecycle.end(job, entry, lease, most_memory)
            job.ended_at = max(job.ended_at or 0, entry.step.ended_at or now)
        if is_news or isinstance(entry, Ended):
            self._effects.attempts.append((job.id, lease.id, node, entry))

    def _on_late_outcome(self, job: Job, lease_id: int, entry: Ended) -> None:
        """The attempt's record is corrected; the task too, unless it has been run again since."""
        self._effects.attempts.append((job.id, lease_id, entry.step.node, entry))
        if job.lost_in.get(entry.position) == lease_id:
            del job.lost_in[entry.position]
            lifecycle.end(job, entry, None, 0)

    def _on_returned(self, job: Job, lease: Lease, entry: Returned) -> None:
        unstarted = [
            position
            for position in entry.positions
            if position in lease.tasks and job.phase_of(position) == "leased"
        ]
        for position in unstarted:
            lease.tasks.remove(position)
            lifecycle.give_back(job, position, lease)
        if unstarted:
            job.lease_size = 1
        if unstarted and entry.fault:
            job.faults += 1
            if job.faults >= MAX_FAULTS:
                job.move(job.everything, "pending", "held")
                job.hold_reason = entry.fault

    def _track(self, lease: Lease) -> None:
        self.leases[lease.id] = self._leases_of.setdefault(lease.job, {})[lease.id] = lease
        self.cluster.occupy(lease.shares)

    def _release(self, job: Job, lease: Lease) -> None:
        del self.leases[lease.id], self._leases_of[job.id][lease.id]
        if not self._leases_of[job.id]:
            del self._leases_of[job.id]
        self.cluster.vacate(lease.shares)
        for pending in (self._effects.leases, self._effects.assign, self._effects.amend):
            pending.pop(lease.id, None)
        self._effects.released.append(lease.id)
        if lease.ran:
            affordable = int(LEASE_SECONDS * lease.ran / max(lease.seconds, 1e-6))
            job.lease_size = max(min(affordable, lease.ran * LEASE_GROWTH, MAX_LEASE_SIZE), 1)

    def _recall(self, lease: Lease) -> None:
        lease.recalled = True
        self._effects.leases[lease.id] = self._effects.amend[lease.id] = lease

    def _leased(self, job: Job, span: range) -> Iterable[tuple[Lease, list[int]]]:
        for lease in self.leases_of(job.id):
            if positions := [position for position in lease.tasks if position in span]:
                yield lease, positions

    def _on(self, node: str) -> list[Lease]:
        return [lease for lease in self.leases.values() if lease.shares[0].node == node]

    def _register_dependencies(self, job: Job) -> None:
        for dependency in job.awaiting:
            self._dependants.setdefault(dependency.job, set()).add(job.id)

    def _changed(self, first: Job, now: float) -> None:
        # A list and not recursion: a chain of dependants can be any length.
        changed = [first]
        for job in changed:
            if job is first and job.awaiting:
                self._review_dependencies(job, now)
            if not job.finished:
                job.ended_at = None
            elif job.ended_at is None:
                job.ended_at = now
            self._effects.jobs[job.id] = job
            self._maybe_done_with.add(job.id)
            self._file(job)
            if job.finished or job.array:
                dependants = [
                    self.jobs[other] for other in sorted(self._dependants.get(job.id, ()))
                ]
                changed += [one for one in dependants if self._review_dependencies(one, now)]

    def _review_dependencies(self, job: Job, now: float) -> bool:
        before, still_open = job.awaiting, []
        for dependency in before:
            other = self.jobs[dependency.job]
            verdict = lifecycle.judge(dependency, other)
            if verdict == "open":
                still_open.append(dependency)
            elif verdict == "broken":
                name = JobId(dependency.job, dependency.index)
                stop = Stop(
                    "cancelled", now, f"because job {name}, which it needs, did not complete"
                )
                lifecycle.cancel_waiting(job, job.everything, stop)
        job.awaiting = () if job.finished else tuple(still_open)
        for released in {one.job for one in before} - {one.job for one in job.awaiting}:
            self._dependants[released].discard(job.id)
            self._maybe_done_with.add(released)
        return job.awaiting != before

    def _file(self, job: Job) -> None:
        """Put the job in `ready`, or take it out."""
        pending = job.tasks.get("pending")
        limit = job.array and job.array.limit
        is_ready = bool(
            pending
            and not job.awaiting
            and not (limit and len(self.leases_of(job.id)) >= limit)
            and self.cluster.could_fit(Demand.of(job, pending.bounds[0]))
        )
        place = bisect_left(self.ready, job.id)
        was_ready = self.ready[place : place + 1] == [job.id]
        if is_ready and not was_ready:
            self.ready.insert(place, job.id)
        elif was_ready and not is_ready:
            del self.ready[place]

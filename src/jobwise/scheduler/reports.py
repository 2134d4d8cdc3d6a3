"""What nodes tell the scheduler, and what follows for a job and for those that wait for it."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from jobwise.model.pool.journal import Ended, Entry, Listening, Reading, Returned, Started
from jobwise.model.pool.queue import Charge, Job, Lease, Share
from jobwise.model.pool.settings import NodeOffer
from jobwise.model.units import MAX_SIZE
from jobwise.scheduler import lifecycle, sites
from jobwise.scheduler.dependencies import Dependants
from jobwise.scheduler.placing import avoidance, paces
from jobwise.scheduler.policy.limits import Amounts
from jobwise.scheduler.state import State

MAX_FAULTS = 3

Run = tuple[float, float]  # when an attempt started, and when it ended


class Reports(State):
    def __init__(self, last_lease: int) -> None:
        super().__init__(last_lease)
        self._dependants = Dependants(self.jobs)
        self._maybe_done_with: set[int] = set()
        self._changing: Job | None = None

    @contextmanager
    def as_one_change(self, job: Job, now: float) -> Iterator[None]:
        """For changes to many parts of an array, since what follows one takes a look at all."""
        self._changing = job
        try:
            yield
        finally:
            self._changing = None
            self._changed(job, now)

    def expect_node(self, name: str, offer: NodeOffer | None) -> None:
        """Notes what a node offers. With no offer, it is no longer part of the pool."""
        before = self.cluster.node(name).offer
        if before != offer:
            had_nodes = any(node.offer and node.offer.cpus for node in self.cluster.nodes.values())
            self.cluster.set_offer(name, offer)
            self._refile(has_only_grown=had_nodes and before is None)

    def node_joined(
        self, offer: NodeOffer, epoch: str, has: Mapping[int, Share | None], now: float
    ) -> None:
        """Takes in a node. `has` lists its journal's leases, with what of each still runs."""
        name = offer.name
        self.expect_node(name, offer)
        node = self.cluster.node(name)
        node.connect(epoch, now)
        for lease, share in self.leases.on(name):
            is_head = share is lease.shares[0]
            if lease.id in has:
                if lease.recalled or lease.time_limit:  # it may have missed that
                    self._effects.amend[lease.id, name] = lease
            elif share.has_only_rebooted(epoch):  # before it arrived, or was on the disk
                returned = [Returned(tuple(lease.tasks))]
                self.report(self.jobs[lease.job], lease.id, name, returned, now, final=True)
            elif share.epoch != epoch or not lease.tasks or self._has_begun(lease, is_head):
                self.abandon(lease, name, f"{name} restarted and kept no record of it", now)
            elif is_head or lease.meeting:
                self.leases.assign(lease, name)  # it never arrived
        for orphan in list(node.orphans):
            node.drop(orphan)
        for number, held in has.items():
            if held and not self.leases.holds(number, name):
                node.put(number, held)
                node.orphans.add(number)

    def _has_begun(self, lease: Lease, is_head: bool) -> bool:
        """Then it did arrive, and it is the journal that has gone."""
        is_running = self.jobs[lease.job].phase_of(lease.tasks[0]) == "running"
        return is_running or lease.ran > 0 or (is_head and lease.meeting is not None)

    def node_left(self, name: str) -> None:
        """Notes that a worker is out of reach. Its jobs may be running, so they stay as is."""
        self.cluster.node(name).disconnect()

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
        self.now = max(self.now, now)
        lease = self.leases.by_id.get(lease_id)
        if lease and lease.job != job.id:
            return
        if lease is None or not (lease.site or self.leases.holds(lease_id, node)):
            for entry in entries:
                self._on_late_entry(job, lease_id, entry, now)
            if final and lease_id in (known := self.cluster.node(node)).orphans:
                known.drop(lease_id)
            self._stop_orphans(job)
        elif lease.site or node == lease.shares[0].node:
            runs = [run for entry in entries if (run := self._on_entry(job, lease, entry, now))]
            if runs:
                self._charge(job, lease, runs)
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

    def _stop_orphans(self, job: Job) -> None:
        for position, stop in job.lost.cancelled.items():
            lease = job.lost.leases[position]
            for name, node in self.cluster.nodes.items():
                if lease in node.orphans:
                    self._effects.amend[lease, name] = Lease.to_cancel(
                        lease, job.id, [position], stop
                    )

    def _on_entry(self, job: Job, lease: Lease, entry: Entry, now: float) -> Run | None:
        if isinstance(entry, Returned):
            self._on_returned(job, lease, entry, now)
        elif isinstance(entry, Listening):
            if lease.meeting is None:  # the others can now find their head
                lease.meeting = entry.endpoint
                for share in lease.open_shares[1:]:
                    self.leases.assign(lease, share.node)
        elif entry.position not in lease.tasks:
            return None
        elif isinstance(entry, Reading):
            lifecycle.note_reading(job, lease, entry)
        else:
            return self._on_attempt(job, lease, entry, now)
        return None

    def _on_attempt(self, job: Job, lease: Lease, entry: Started | Ended, now: float) -> Run | None:
        nodes = tuple(share.node for share in lease.shares) or sites.nodes_of(entry)
        known = entry.at if isinstance(entry, Started) else entry.step.started_at
        at = now if known is None else known
        is_news = lifecycle.start(job, entry.position, nodes, at)
        if is_news or isinstance(entry, Ended):
            self._effects.attempts.append((job.id, lease.id, nodes, entry))
        if isinstance(entry, Started):
            return None
        if known is None and not is_news:  # it was lost while it ran
            at = min(job.started_at or now if lease.site else lease.granted_at + lease.seconds, now)
        ended = max(entry.step.ended_at or now, at)
        if known is None:  # its start is by our clock, and the node's may be ahead
            ended = min(ended, max(now, at))
        elif not (job.array or lease.site):  # the clock may have been set since it started
            job.started_at = at
        lease.tasks.remove(entry.position)
        lease.vitals.pop(entry.position, None)
        lease.ran += 1
        lease.seconds += ended - at
        if job.streaks or (entry.cause != "ok" and (lease.has_rivals or lease.site)):
            faulty = avoidance.note_end(job, entry, lease, self.leases.of(job.id), now)
            self._effects.faults += [(job.owner.uid, *each) for each in faulty if not lease.site]
        lifecycle.end(
            job, entry, lease, MAX_SIZE if lease.site else self.cluster.survey.most_memory
        )
        # Of several nodes, one that comes back cannot speak for the others.
        if is_news and entry.state == "lost" and len(lease.shares) == 1:
            job.lost.unstarted[entry.position] = lease.id
        return at, ended

    def _charge(self, job: Job, lease: Lease, runs: list[Run]) -> None:
        lengths = [ended - started for started, ended in runs]
        held = Amounts.at_least(job.resources) if lease.site else Amounts.held(lease.shares)
        seconds = sum(lengths)
        self._effects.charges.append(
            Charge(
                self.policy.charged(job.owner),
                min(started for started, _ in runs),
                max(ended for _, ended in runs),
                held.cpus * seconds,
                held.gpus * seconds,
                held.memory * seconds,
                len(runs),
                job.id,
                job.account,
                job.queue if lease.site else self.policy.queue_of(job),
                job.site,
            )
        )
        if not (lease.site or job.is_dag):
            self.estimates.observe(job, max(lengths), self.now)
            self.paces.observe(job, max(lengths), self.now)
            self.fairness.set_pace(self.estimates.longest_run)

    def _on_late_entry(self, job: Job, lease_id: int, entry: Entry, now: float) -> None:
        if isinstance(entry, Ended) and entry.state != "lost" and not entry.assisting:
            self._on_late_outcome(job, lease_id, entry)
        elif isinstance(entry, Returned):
            self._on_late_return(job, lease_id, entry, now)

    def _on_late_outcome(self, job: Job, lease_id: int, entry: Ended) -> None:
        """The attempt's record is corrected; the task too, unless it has been run again since."""
        self._effects.attempts.append((job.id, lease_id, (entry.step.node,), entry))
        if job.lost.leases.get(entry.position) == lease_id:
            job.lost.forget(entry.position)
            lifecycle.end(job, entry, None, 0)

    def _on_late_return(self, job: Job, lease_id: int, entry: Returned, now: float) -> None:
        for position in entry.positions:
            if job.lost.unstarted.get(position) == lease_id:
                lifecycle.give_back_lost(job, position, now)
                self._effects.unstarted.append((job.id, position, lease_id))

    def _on_returned(self, job: Job, lease: Lease, entry: Returned, now: float) -> None:
        unstarted = [
            position
            for position in entry.positions
            if position in lease.tasks and job.phase_of(position) == "leased"
        ]
        for position in unstarted:
            lease.tasks.remove(position)
            lifecycle.give_back(job, position, lease, now)
        # A power cut can take a start out of the journal after we have heard of it.
        for position in () if lease.site else sorted(set(entry.positions) & set(lease.tasks)):
            node = lease.shares[0].node
            lost = Ended.lost(position, node, f"{node} was rebooted", now, node_failed=True)
            self._on_attempt(job, lease, lost, now)
        if unstarted:
            job.lease_size = 1
            self.paces.forget(job)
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
            job.lease_size = paces.next_lease_size(lease)

    def _changed(self, first: Job, now: float) -> None:
        if first is self._changing:
            return
        self.now = max(self.now, now)
        if first.waits.awaiting:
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

"""What the scheduler knows, and the indexes that are kept in step with it."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice, takewhile

from jobwise.model.job.spec import Resources
from jobwise.model.pool.policy import Policy
from jobwise.model.pool.queue import Job, Lease, Share
from jobwise.model.ranges import runs_of
from jobwise.scheduler import lifecycle
from jobwise.scheduler.effects import Effects
from jobwise.scheduler.leases import Leases
from jobwise.scheduler.placing import avoidance
from jobwise.scheduler.placing.cluster import Cluster
from jobwise.scheduler.placing.estimates import Ends, Estimates
from jobwise.scheduler.placing.paces import Paces
from jobwise.scheduler.placing.placement import Claim, Preferences
from jobwise.scheduler.placing.ready import Party, Ready
from jobwise.scheduler.policy import limits
from jobwise.scheduler.policy.fairness import Fairness
from jobwise.scheduler.policy.limits import Amounts, Quotas


@dataclass(slots=True)
class PromisedStart:
    """What is remembered, from pass to pass, of a job that has been promised a start."""

    began: float
    last_lease: int  # later ones have overtaken it
    nodes: frozenset[str] = frozenset()  # being emptied for it
    settled_until: float = 0  # when others may be chosen


class State:
    def __init__(self, last_lease: int) -> None:
        self.policy = Policy()
        self.now = 0.0  # of the latest event
        self.cluster = Cluster()
        self.jobs: dict[int, Job] = {}  # unfinished jobs, and those that something still needs
        self.ready = Ready()
        self.unmatched: set[int] = set()  # jobs whose requirements await `matched`
        self.deferred: dict[int, float] = {}  # jobs that wait only for their time to come
        self.next_begin = math.inf  # no later than the first of those
        self.managers: set[int] = set()  # DAGs that are to start, which need no room
        self.own_node = ""  # the server's, where those and batches run
        self.spare: dict[int, Lease] = {}  # of preemptible jobs
        self.clearing: set[str] = set()  # nodes from which those are being displaced
        self.claimants = Counter[int]()  # by job: its tasks for which that is done
        self.promises: dict[int, PromisedStart] = {}
        self.estimates = Estimates()
        self.paces = Paces()
        self.ends = Ends()
        self.fairness = Fairness()
        self.quotas = Quotas(self.policy)
        self._effects = Effects()
        self.leases = Leases(self.cluster, self._effects, last_lease, self._close)
        self._preferences: dict[int, Mapping[str, float]] = {}
        self._choosy: set[int] = set()  # unfinished jobs with requirements
        self._misfits: set[int] = set()  # would be ready on other nodes, or under another policy
        self._rates: dict[int, float] = {}  # at which each lease is charged

    def preferences(self, job: Job) -> Preferences:
        return self._preferences.get(job.id)

    def avoided(self, job: Job, wanted: Resources, now: float) -> frozenset[str]:
        """The nodes and cards that the job keeps off, as far as it fits without them."""
        avoided = frozenset(
            self.clearing if self.clearing and self.policy.is_preemptible(job) else ()
        )
        if job.streaks or job.retry.failed_on:
            survey, preferences = self.cluster.survey, self.preferences(job)
            leases = self.leases.of(job.id)
            suspects = avoidance.suspects(job, leases, now)
            for device in (*suspects, *avoidance.unfit_for_retries(job, leases, now)):
                if survey.fits_without(job, wanted, preferences, avoided | {device}):
                    avoided |= {device}
        return avoided

    def needs(self, job: Job, wanted: Resources) -> Amounts:
        """What it would hold in an empty pool."""
        claims = self.cluster.survey.plan_when_empty(job, wanted, self.preferences(job))
        return Amounts.claimed(claims) if claims else Amounts.at_least(wanted)

    def is_limited(self, job: Job) -> bool:
        """Whether the limits on all that runs at once can hold it back."""
        return self.quotas.apply and not self.policy.is_preemptible(job)

    def objection(self, job: Job, wanted: Resources) -> str | None:
        """Why the policy would never let it start. A site has a policy of its own."""
        if job.site or job.is_dag or not self.quotas.apply:
            return None
        return limits.objection(self.policy, job, wanted, self.needs(job, wanted))

    def grant(self, job: Job, claims: list[Claim]) -> Lease:
        size = job.lease_size if len(claims) == 1 else 1
        if size > 1:  # leave the other slots their part of the last few tasks
            lanes = self.cluster.survey.cpus // claims[0].cpus
            size = min(size, len(job.tasks["pending"]) // lanes)
        first = next(job.startable())
        memory = job.retry.raised_memory.get(first)
        alike: Iterator[int] = takewhile(
            lambda task: job.retry.raised_memory.get(task) == memory, job.startable()
        )
        shares = tuple(map(self.cluster.share, claims))
        has_rivals = len(self.cluster.survey.offers) > 1 or bool(claims[0].cards)
        if has_rivals and (failed_on := job.retry.failed_on):  # those are left for another device
            here = set(avoidance.devices_of(shares)[len(self.cluster.survey.offers) == 1 :])
            if here.isdisjoint(avoidance.failing(job, self.leases.of(job.id), self.now)):
                alike = (task for task in alike if here.isdisjoint(failed_on.get(task, ())))
            else:
                alike = (task for task in alike if task not in failed_on)
        tasks = list(islice(alike, max(size, 1))) or [first]
        followers = self._followers(job, claims)
        batch = self.leases.last + 1 if followers else 0
        lease = self._lease(job, shares, tasks, has_rivals, batch)
        self._open(job, lease)
        for other in followers:
            self._lease(other, shares, [0], has_rivals, batch)
        self.promises.pop(job.id, None)
        for each in (*followers, job):
            self._file(each)
        return lease

    def _followers(self, job: Job, claims: list[Claim]) -> list[Job]:
        """The jobs that are next in line and like this one, if such jobs are proving short.

        Only on the server's own node: were another lost, nobody could tell which had started.
        """
        size = self.paces.batch_size(job, self.now)
        is_own_node = [claim.node for claim in claims] == [self.own_node]
        if size < 2 or not is_own_node or self.policy.is_preemptible(job):
            return []
        line, lanes = self.ready.kind_of(job.id).jobs, self.cluster.survey.cpus // claims[0].cpus
        # Leave the other slots their part of the last few.
        others = (self.jobs[other] for _, other in line[1 : min(size, len(line) // lanes)])
        return list(takewhile(lambda other: other.likeness == job.likeness, others))

    def _lease(
        self, job: Job, shares: tuple[Share, ...], tasks: list[int], has_rivals: bool, batch: int
    ) -> Lease:
        for run in runs_of(tasks):
            job.move(run, "pending", "leased")
        self.leases.last += 1
        lease = Lease(
            self.leases.last,
            job.id,
            shares,
            tasks,
            retried={
                task: job.retry.failures[task] for task in tasks if task in job.retry.failures
            },
            rerun=job.reruns > 0,
            reruns=job.reruns,
            has_rivals=has_rivals,
            tallies={task: job.past_of(task) for task in tasks} if job.condor.has_policy else {},
            submitted_at=job.submitted_at if job.condor.has_policy else 0,
            granted_at=self.now,
            batch=batch,
        )
        self.leases.track(lease)
        self.leases.assign(lease, shares[0].node)
        self._effects.jobs[job.id] = job
        return lease

    def _open(self, job: Job, lease: Lease) -> None:
        """Count a lease against its owner. After a restart, its job may be known only later."""
        if lease.site or job.is_dag or lease.id in self._rates or self.leases.waits(lease):
            return
        for share in lease.open_shares:
            self.cluster.nodes[share.node].put(lease.id, share, job.owner.uid)
        held = Amounts.held(lease.shares)
        self._rates[lease.id] = rate = self.fairness.weigh(held.cpus, held.gpus)
        self.fairness.change_rate(Party(job.owner, job.account), rate, lease.granted_at)
        self._count(job, lease)
        self._expect_end(job, lease)

    def _count(self, job: Job, lease: Lease) -> None:
        """What can be taken back at any time counts against no limit."""
        if self.policy.is_preemptible(job):
            self.spare[lease.id] = lease
        elif self.quotas.apply:
            self.quotas.count(job, [*map(Claim.of, lease.shares)], 1)

    def _expect_end(self, job: Job, lease: Lease) -> None:
        self.ends.expect(lease, lease.granted_at, *self.estimates.at_most(job, job.resources))

    def _close(self, lease: Lease) -> None:
        if (rate := self._rates.pop(lease.id, None)) is None:
            return
        self.ends.discard(lease.id)
        job, was_spare = self.jobs[lease.job], self.spare.pop(lease.id, None)
        if successor := self.leases.holder_in(lease.batch):  # it counts in the same way
            self._rates[successor.id], successor.granted_at = rate, self.now
            if was_spare:
                self.spare[successor.id] = successor
            share = successor.shares[0]
            self.cluster.nodes[share.node].put(successor.id, share, job.owner.uid)
            self.leases.save(successor)
            self._expect_end(self.jobs[successor.job], successor)
        else:
            self.fairness.change_rate(Party(job.owner, job.account), -rate, self.now)
            if self.quotas.apply and not was_spare:
                self.quotas.count(job, [*map(Claim.of, lease.shares)], -1)

    def _file(self, job: Job) -> None:
        """Put the job in `ready`, or take it out."""
        limit = job.array and job.array.limit
        places = limit - len(self.leases.of(job.id)) if limit else None
        is_choosy = job.condor.has_requirements and not (job.site or job.finished)
        is_unmatched = is_choosy and job.id not in self._preferences
        (self._choosy.add if is_choosy else self._choosy.discard)(job.id)
        (self.unmatched.add if is_unmatched else self.unmatched.discard)(job.id)
        self._misfits.discard(job.id)
        may_start = not (is_unmatched or job.site) and (places is None or places > 0)
        may_start = may_start and "pending" in job.tasks and next(job.startable(), None) is not None
        if not self._waits_apart(job, may_start) and may_start:
            wanted = job.next_request
            if self._could_ever_start(job, wanted):
                tasks = len(job.tasks["pending"])
                self.ready.put(job, wanted, self.policy, min(tasks, places or tasks))
                return
            if "pending" in job.tasks:
                self._misfits.add(job.id)
        self.ready.discard(job.id)
        self.promises.pop(job.id, None)

    def _waits_apart(self, job: Job, may_start: bool) -> bool:
        """Whether it waits for its time, or is a DAG, and so is not for `ready`."""
        self.deferred.pop(job.id, None)
        self.managers.discard(job.id)
        if may_start and job.begins_at and job.begins_at > self.now:
            self.deferred[job.id] = job.begins_at
            self.next_begin = min(self.next_begin, job.begins_at)
            return True
        if may_start and job.is_dag:
            self.managers.add(job.id)
        return job.is_dag

    def _could_ever_start(self, job: Job, wanted: Resources) -> bool:
        # This also runs while the server reloads after a fault, where nothing would catch another.
        try:
            fits = self.cluster.survey.could_fit(job, wanted, self.preferences(job))
            return fits and not self.objection(job, wanted)
        except Exception as error:
            reason = f"jobwise failed while placing it ({type(error).__name__}: {error})"
            lifecycle.hold_waiting(job, job.everything, self.now, reason)
            self._effects.jobs[job.id] = job
            return False

    def _refile(self, *, has_only_grown: bool) -> None:
        """After a change of nodes."""
        doubtful = [*self._misfits, *self._choosy]
        self._preferences.clear()
        for kind in () if has_only_grown else self.ready.kinds.values():
            if not self._could_ever_start(self.jobs[kind.jobs[0][1]], kind.traits.wanted):
                doubtful += [job for _, job in kind.jobs]
        for job in doubtful:
            self._file(self.jobs[job])

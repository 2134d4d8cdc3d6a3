"""The queue: one method for each event, then `schedule` and `take_effects`.

Invariants, which the property tests check after every event:

- A slot, a byte or a part of a card is held by one lease at most.
- A task is leased or running exactly when one lease lists it.
- Events from nodes may come twice, or late, and change nothing the second time.

`backfill` decides what starts.
"""

import math
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Literal

from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from jobwise.model.errors import InvalidRequest
from jobwise.model.failure.evidence import Stop
from jobwise.model.job.gpu import WHOLE_CARD
from jobwise.model.job.spec import Resources
from jobwise.model.pool.policy import Policy
from jobwise.model.pool.queue import Charge, Job, Lease, Ruling
from jobwise.model.pool.sites import Site
from jobwise.model.units import MAX_DURATION
from jobwise.scheduler import lifecycle, sites
from jobwise.scheduler.effects import Effects
from jobwise.scheduler.placing import avoidance, backfill, preemption
from jobwise.scheduler.placing.cluster import PilotKind
from jobwise.scheduler.placing.placement import Claim
from jobwise.scheduler.policy import limits
from jobwise.scheduler.reports import Reports


class Scheduler(Reports):
    def __init__(self, last_lease: int = 0) -> None:
        super().__init__(last_lease)
        self.next_look = math.inf  # when a pass is due, though nothing has happened
        self._looked_at: tuple[int, int] | None = None
        self._last_place = 0

    def schedule(self, now: float | None = None) -> None:
        self.now = self.now if now is None else now
        if self.now >= self.next_begin:
            self.next_begin = math.inf
            for job in list(self.deferred):
                self._file(self.jobs[job])
        if self.managers and self.cluster.node(self.own_node).epoch:
            for job in sorted(self.managers):
                self.grant(self.jobs[job], [Claim(self.own_node, 1, 0, None, (), WHOLE_CARD)])
        has_changed = self._looked_at != (self.cluster.version, self.ready.version)
        if has_changed or self.now >= self.next_look:
            self.next_look = backfill.schedule(self)
            self._use_what_is_idle()
            self._looked_at = self.cluster.version, self.ready.version
        self.next_look = min(self.next_look, self.next_begin)

    def _use_what_is_idle(self) -> None:
        self.clearing.clear()
        doomed, next_look = preemption.to_displace(self)
        self.next_look = min(self.next_look, next_look)
        for lease, claimant in doomed:
            job, grace = self.jobs[lease.job], self.policy.preemption_grace
            going = [task for task in lease.tasks if task not in lease.cancelled]
            stop = Stop("cancelled", self.now, f"by job {claimant.id}", grace=grace)
            lease.cancelled |= dict.fromkeys(going, stop)
            lease.evicted |= dict.fromkeys(going, lifecycle.DISPLACED)
            lease.displaced_by = claimant.id
            self.leases.recall(lease)
            self._changed(job, self.now)
        if self.ready.has_spare:
            self.next_look = min(self.next_look, backfill.schedule(self, spare=True))

    def set_policy(self, policy: Policy, now: float) -> None:
        """Changes the policy. Running jobs go on, and waiting ones that it forbids say so."""
        self.now, self.policy, self._looked_at = now, policy, None
        self.cluster.set_policy(policy)
        self.fairness.set_policy(policy, now)
        self.quotas = limits.Quotas(policy)
        self.spare.clear()
        for lease in map(self.leases.by_id.__getitem__, self._rates):
            self._count(self.jobs[lease.job], lease)
        for job in self.jobs.values():
            self._file(job)

    def restore_usage(self, charges: Iterable[Charge]) -> None:
        for charge in charges:
            if not charge.site:
                self.fairness.restore(charge)

    def set_pilot_kinds(self, offers: Mapping[str, PilotKind]) -> None:
        if offers != self.cluster.pilot_kinds:
            self.cluster.set_pilot_kinds(offers)
            self._refile(has_only_grown=False)

    def demand(self, name: str, most: int) -> int:
        """How many nodes of that kind the waiting jobs could use."""
        return sites.demand(self, name, most)

    def restore(self, jobs: Iterable[Job], leases: Iterable[Lease] = ()) -> None:
        """Take in stored state. An event that names a finished job needs it restored first."""
        for lease in sorted(leases, key=lambda one: one.id):
            self.leases.track(lease)
        for job in jobs:
            self._add(job)
            self._maybe_done_with.add(job.id)
            self._last_place = max(self._last_place, abs(job.place))
            for lease in self.leases.of(job.id):
                self._open(job, lease)
            self._file(job)

    def take_faults(self) -> list[tuple[int, str, str]]:
        """Apart from the other effects, so that a faulty node is drained before the next pass."""
        faults, self._effects.faults = self._effects.faults, []
        return faults

    def take_effects(self) -> Effects:
        effects = self._effects.take()
        for job_id in self._maybe_done_with:
            is_needed = self._dependants.is_awaited(job_id) or self.leases.of(job_id)
            if self.jobs[job_id].finished and not is_needed:
                del self.jobs[job_id]
                self._preferences.pop(job_id, None)
                self.estimates.forget(job_id)
        self._maybe_done_with.clear()
        return effects

    # What owners do. Each change returns the number of tasks that it affects.

    def admit(self, job: Job) -> None:
        """Give it the policy's time limit if it has none, and refuse what could never start."""
        job.resources = self._admitted(job, job.resources)

    def _admitted(self, job: Job, wanted: Resources) -> Resources:
        wanted = self._with_default_time(job, wanted)
        if objection := self.objection(job, wanted):
            raise InvalidRequest(
                f"The pool's policy does not allow this job: {objection}.",
                "Change the request, or have pool.toml changed.",
            )
        return wanted

    def _with_default_time(self, job: Job, wanted: Resources) -> Resources:
        if wanted.time_limit or job.site or job.is_dag or not self.quotas.apply:
            return wanted
        return replace(wanted, time_limit=limits.default_time(self.policy, job))

    def submit(self, job: Job, now: float) -> None:
        job.resources = self._with_default_time(job, job.resources)
        self._add(job)
        self._changed(job, now)

    def _add(self, job: Job) -> None:
        self.jobs[job.id] = job
        self._dependants.add(job)

    def cancel(self, job: Job, span: range, stop: Stop) -> int:
        count = lifecycle.cancel_waiting(job, span, stop)
        for lease, positions in self.leases.within(job.id, span):
            lease.cancelled = dict.fromkeys(positions, stop) | lease.cancelled
            lease.evicted = {task: why for task, why in lease.evicted.items() if task not in span}
            self.leases.recall(lease)
            count += len(positions)
        # A lost task may be running still, and is then to be ended as soon as its node is back.
        lost = [position for position in job.lost.leases if position in span]
        job.lost.cancelled |= dict.fromkeys(lost, stop)
        self._stop_orphans(job)
        self._changed(job, stop.at)
        return count + len(lost)

    def hold(self, job: Job, span: range, now: float, reason: str | None = None) -> int:
        """Holds tasks. One that is running goes on, but a retry of it will be held."""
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
        avoidance.start_afresh(job, now)
        self._dependants.add(job)
        self._changed(job, now)
        return count

    def requeue(self, job: Job, span: range, now: float) -> int:
        """Stop the running tasks, and queue each for a new attempt."""
        stop, count = Stop("cancelled", now, "to be queued again"), 0
        for lease, positions in self.leases.within(job.id, span):
            running = [
                task
                for task in positions
                if job.phase_of(task) == "running" and task not in lease.cancelled
            ]
            if running:
                lease.cancelled |= dict.fromkeys(running, stop)
                lease.evicted |= dict.fromkeys(running, lifecycle.REQUEUE_ON_REQUEST)
                self.leases.recall(lease)
                count += len(running)
        self._changed(job, now)
        return count

    def update(
        self,
        job: Job,
        now: float,
        *,
        resources: Resources | None = None,
        array_limit: int | UnsetType | None = UNSET,
        place: Literal["first", "last"] | None = None,
        begins_at: float | None = None,
    ) -> None:
        """Changes a job. Started tasks get only the time limit. A refusal changes nothing."""
        array = job.array
        if array_limit is not UNSET:
            if not array:
                raise InvalidRequest(f"Job {job.id} is not an array, so it has no such limit.")
            array = replace(array, limit=array_limit)
            array.check()
        before = job.resources
        job.resources = after = self._admitted(job, resources) if resources else before
        job.array, job.begins_at = array, begins_at or job.begins_at
        if after.memory != before.memory:
            job.retry.raised_memory = {}
        if place:
            self._last_place += 1
            job.place = -self._last_place if place == "first" else self._last_place
        is_resized = replace(before, time_limit=after.time_limit) != after
        is_put_off = (begins_at or 0) > now
        for number, lease in enumerate(self.leases.of(job.id)):
            if after.time_limit != before.time_limit:
                lease.time_limit = after.time_limit or MAX_DURATION
                self.leases.amend(lease)
                if lease.id in self._rates:
                    self._expect_end(job, lease)
                    self._looked_at = None
            is_surplus = array and array.limit and number >= array.limit and not lease.site
            has_unstarted = any(job.phase_of(task) == "leased" for task in lease.tasks)
            if (is_resized or is_put_off or is_surplus) and has_unstarted and not lease.site:
                self.leases.recall(lease)
        self._changed(job, now)

    def told(self, job: Job, event: str) -> None:
        job.untold = tuple(one for one in job.untold if one != event)
        self._changed(job, self.now)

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

    def hand_over(self, job: Job, site: Site, now: float) -> None:
        """Promise all its pending tasks to that site, which sees to what they wait for."""
        by_memory: dict[int | None, list[int]] = {}
        for task in chain(*job.move(job.everything, "pending", "leased")):
            by_memory.setdefault(job.retry.raised_memory.get(task), []).append(task)
        for memory, tasks in by_memory.items():
            self.leases.last += 1
            retried = {
                task: job.retry.failures[task] for task in tasks if task in job.retry.failures
            }
            lease = Lease(self.leases.last, job.id, (), tasks, retried, job.reruns > 0)
            lease.site, lease.memory = site, memory
            self.leases.track(lease)
            self.leases.save(lease)
        self._changed(job, now)

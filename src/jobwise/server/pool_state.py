"""The scheduler and the store, kept in step: what is in memory is what the next commit writes."""

import contextlib
import os
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from jobwise.model.errors import InvalidRequest, NoRoom, UnknownJob
from jobwise.model.failure.evidence import Stop
from jobwise.model.ids import JobId
from jobwise.model.job.spec import Dependency, JobSpec
from jobwise.model.job.validation import check_spec
from jobwise.model.pool.policy_file import read_policy
from jobwise.model.pool.queue import Credentials, Job, Lease
from jobwise.model.pool.settings import Home
from jobwise.model.pool.sites import Origin
from jobwise.model.ranges import only
from jobwise.model.secrets.hiding import hidden, sources_of
from jobwise.model.text import command_text
from jobwise.model.units import format_size
from jobwise.model.users import User
from jobwise.scheduler.effects import Effects, JobFault
from jobwise.scheduler.pending.waiting import NO_FEATURES, why_unsatisfiable
from jobwise.scheduler.scheduler import Scheduler
from jobwise.store.history import History
from jobwise.store.store import StorageError, Store, check_storable
from jobwise.system.disk import Measurement, bound, scarce_room
from jobwise.system.files import folder_for
from jobwise.transport.abridging import abridged
from jobwise.transport.orders import Amend, Assign, Report
from jobwise.transport.requests import Submit, Submitted

MAX_UNFINISHED = 200_000  # one user's jobs in a shared pool; the server has each in memory
MAX_COMMAND_SHOWN = 2000
USAGE_REMEMBERED = 60 * 86400  # for fair share
NO_GROUP = 65534
ROOT = User(0, 0)  # whose jobs those are that were submitted before the pool was shared


class Bounds:
    def __init__(self, history: History, home: Home, *, is_shared: bool) -> None:
        self._history, self._home, self._is_shared = history, home, is_shared
        self.files = defaultdict[int, Measurement](Measurement)  # by uid, in the pool's folder
        self.refused: set[Credentials] = set()  # their files are to be measured again
        self._uncounted: dict[int, int] = {}  # by uid: jobs to admit before the next count

    def kept_by(self, owner: Credentials) -> int:
        return self._history.size_of(owner.user) + self.files[owner.uid].size

    def check_disk(self, owner: Credentials, more: int = 0) -> None:
        free = scarce_room(self._home.path)
        if free is not None and (kept := self.kept_by(owner) + more) > bound(free):
            self.refused.add(owner)
            raise NoRoom(
                f"{owner.user}'s jobs {'would take' if more else 'take'} {format_size(kept)} of the"
                f" pool's disk, which has {format_size(free)} left.",
                "Delete some with `jobwise clean`, as in `jobwise clean --state completed`, or make"
                f" room on the disk of {self._home.path}.",
            )

    def check_queue(self, owner: Credentials, queue: Mapping[int, Job], more: int) -> None:
        if not self._is_shared:
            return
        if self._uncounted.get(owner.uid, 0) < more:
            own = sum(job.owner.uid == owner.uid and not job.finished for job in queue.values())
            self._uncounted[owner.uid] = MAX_UNFINISHED - own
        if self._uncounted[owner.uid] < more:
            raise NoRoom(
                f"{owner.user} may have {MAX_UNFINISHED:,} unfinished jobs in this pool.",
                "Wait for some, or cancel them. An array counts as one job.",
            )
        self._uncounted[owner.uid] -= more


class PoolState:
    def __init__(self, store: Store, home: Home) -> None:
        self.store, self.home = store, home
        self.is_shared = home.is_shared and os.geteuid() == 0
        self.policy = read_policy(home.policy)
        self.bounds = Bounds(store.history, home, is_shared=self.is_shared)
        self.scheduler = self.reload()

    def reload(self) -> Scheduler:
        """Go back to the last commit. Nodes have to join again."""
        self.store.rollback()
        self.scheduler = scheduler = Scheduler(self.store.last_lease())
        self.to_announce = self.store.announcements()
        self.to_remove = self.store.history.places()
        now = time.time()
        scheduler.set_policy(self.policy, now)
        scheduler.restore_usage(self.store.usage.between(now - USAGE_REMEMBERED, now))
        scheduler.restore(self.store.unfinished_jobs(), self.store.leases())
        self.restore(lease.job for lease in scheduler.leases.by_id.values())
        self.restore(one.job for job in list(scheduler.jobs.values()) for one in job.waits.awaiting)
        return scheduler

    def follow_clock(self, step: float) -> None:
        """Move what is under way with a clock that was set. `reload` must follow."""
        jobs = [job for job in self.scheduler.jobs.values() if not job.finished]
        leases = self.scheduler.leases
        for job in jobs:
            job.follow_clock(step)
        for lease in leases.by_id.values():
            lease.granted_at = lease.granted_at and lease.granted_at + step
        with contextlib.suppress(StorageError):
            self.store.save_jobs(jobs)
            self.store.save_leases(leases.by_id.values(), (), leases.last)
            self.store.commit()

    def read_policy(self) -> None:
        """Reads pool.toml. With an error in the file, the old policy stays."""
        self.policy = read_policy(self.home.policy)
        self.scheduler.set_policy(self.policy, time.time())

    def user_of(self, job: int) -> User | None:
        """As whom things are done for it. None: as the daemon's own user."""
        return (self.store.origin(job).user or ROOT) if self.is_shared else None

    def user_for_files(self, uid: int) -> User | None:
        """As whom that user's own folder is measured and cleaned."""
        return User(uid, NO_GROUP) if self.is_shared else None

    def files_for(self, user: User | None) -> Home:
        """Where that user's snapshots and spools go."""
        if user is None:
            return self.home
        return Home(folder_for(user.uid, self.home.of_user(user.uid).path))

    def files_of(self, job: int) -> Home:
        return self.files_for(self.user_of(job))

    def find(self, job_id: JobId) -> tuple[Job, range]:
        """The job as it stands, and the positions that the id names."""
        job = self.scheduler.jobs.get(job_id.job)
        if job is None and (listed := self.store.listed(job_id.job)):
            job = listed.job
        if job is None:
            raise UnknownJob(f"There is no job {job_id.job}.", "`jobwise list` shows the jobs.")
        if (span := job.span_of(job_id.index)) is None:
            what = f"has no task {job_id.index}" if job.array else "is not an array"
            raise UnknownJob(f"Job {job.id} {what}.")
        return job, span

    def submit(self, request: Submit, owner: Credentials, user: User | None) -> Submitted:
        owing = self._lease_that_owes(request, owner)
        owed = f"{owner.uid} FINAL of lease "  # a repair takes the owner from a token's first word
        token = f"{owner.uid} {request.token}" if owing is None else f"{owed}{owing}"
        if (known := self.store.job_with_token(token)) is not None:
            return Submitted(known)
        spec = request.spec
        check_spec(spec, request.items)
        if bool(spec.site.on) != bool(request.site):
            raise InvalidRequest("A job for a site must come with that site's settings.")
        ignored: tuple[str, ...] = ()
        has_features = any(rules.features for rules in self.policy.nodes.values())
        if spec.resources.features and spec.dialect and not (has_features or spec.site.on):
            ignored = (NO_FEATURES,)
            spec = replace(spec, resources=replace(spec.resources, features=()))
        after = tuple(one for wanted in spec.after for one in self._resolve(wanted, owner.user))
        probe = Job.submitted(0, spec, 0, owner)
        self.scheduler.admit(probe)
        spec = replace(spec, after=after, resources=probe.resources)
        misfit = why_unsatisfiable(self.scheduler, probe)
        if request.is_trial:
            survey = self.scheduler.cluster.survey
            offers = tuple(offer for offer in survey.offers if survey.allows(probe, offer))
            warnings = *ignored, *self._queue_warnings(probe)
            return Submitted(None, misfit, warnings=warnings, offers=offers)
        if misfit and request.refuse_unsatisfiable:
            return Submitted(None, misfit)
        if owing is None or self.store.has_token_like(f"{owed}*", spec.node_of or 0):
            self.bounds.check_disk(owner, sum(map(len, request.items)))
            self.bounds.check_queue(owner, self.scheduler.jobs, 1)
        name, command = hidden(
            (spec.name, command_text((spec.dag,) if spec.dag else spec.argv)), *sources_of(spec)
        )
        spec, command = replace(spec, name=name), command[:MAX_COMMAND_SHOWN]
        job_id = self.store.add_submission(
            token, owner.user, spec, command, request.items, Origin(user, request.site)
        )
        self.expect_end(job_id, spec)
        self.restore(dependency.job for dependency in spec.after)
        now = time.time()
        self.scheduler.submit(Job.submitted(job_id, spec, now, owner), now)
        return Submitted(job_id, misfit, warnings=(*ignored, *self._queue_warnings(probe)))

    def _lease_that_owes(self, request: Submit, owner: Credentials) -> int | None:
        """A DAG that is being ended cannot wait for room, so it may go over by one job, once."""
        dag = self.scheduler.jobs.get(request.spec.node_of or 0) if request.is_owed else None
        if dag and dag.is_dag and dag.owner.uid == owner.uid and not request.items:
            return next((lease.id for lease in self.scheduler.leases.of(dag.id)), None)
        return None

    def _queue_warnings(self, job: Job) -> tuple[str, ...]:
        """In a pool with no queues, any name is another cluster's. In one with some, a typo."""
        queues, used = self.policy.queues, self.policy.queue_of(job)
        if job.site or not queues or job.queue in (None, used):
            return ()
        known = ", ".join(queues)
        return (f"There is no queue {job.queue}, so it goes to {used}. The pool has {known}.",)

    def folder_at_site(self, lease: Lease) -> str:
        return f"{self.files_of(lease.job).files_of(lease.job)}/site-{lease.id}"

    def expect_end(self, job: int, spec: JobSpec) -> None:
        if spec.on_end or spec.notify:
            self.to_announce.add(job)
            self.store.add_announcement(job)

    def announced(self, job: int) -> None:
        self.to_announce.discard(job)
        self.store.remove_announcement(job)

    def report(self, report: Report) -> None:
        check_storable(report.lease, report.entries)  # the commit could not tell whose fault it is
        self.restore([report.job])
        scheduler, now = self.scheduler, time.time()
        if job := scheduler.jobs.get(report.job):
            scheduler.report(job, report.lease, report.node, report.entries, now, report.final)
        elif report.final and report.lease in (node := scheduler.cluster.node(report.node)).orphans:
            node.drop(report.lease)  # of a job that the database has lost
        if report.final and scheduler.leases.holds(report.lease, report.node):
            lease, reason = (
                scheduler.leases.by_id[report.lease],
                "its node's report could not be read",
            )
            scheduler.abandon(lease, report.node, reason, now, node_failed=False)

    def cancel_on(self, node: str, detail: str) -> None:
        stop = Stop("cancelled", time.time(), detail)
        for lease, _ in self.scheduler.leases.on(node):
            job = self.scheduler.jobs[lease.job]
            self.scheduler.leases.recall(lease)
            for task in [task for task in lease.tasks if job.phase_of(task) == "running"]:
                self.scheduler.cancel(job, only(task), stop)

    def cancel(self, job_id: int, detail: str) -> None:
        job = self.scheduler.jobs[job_id]
        self.scheduler.cancel(job, job.everything, Stop("cancelled", time.time(), detail))

    def running_jobs(self) -> set[int]:
        leases = self.scheduler.leases
        return {x.job for x in leases.by_id.values() if x.tasks and not (x.site or leases.waits(x))}

    def cancel_running(self) -> None:
        """For a server that is stopping. Jobs that wait in a batch go back to the queue."""
        leases = self.scheduler.leases
        for job in sorted(self.running_jobs()):
            if any(x.evicted or not x.cancelled.keys() >= {*x.tasks} for x in leases.of(job)):
                self.cancel(job, "when the server was stopped")
        for lease in leases.by_id.values():
            if leases.waits(lease) and not lease.recalled:
                leases.recall(lease)

    def quarantine(self, job_id: int, reason: str) -> None:
        if job := self.scheduler.jobs.get(job_id):
            self.scheduler.hold(job, job.everything, time.time(), reason)

    def commit(self, *, start_jobs: bool) -> tuple[Effects, list[tuple[str, Assign | Amend]]]:
        """Commits. Returns the effects, and the orders for each node that may now be sent."""
        if start_jobs:
            self.scheduler.schedule(time.time())
        effects = self.scheduler.take_effects()
        batches: dict[tuple[int, str], list[Assign]] = {}
        for (number, node), lease in effects.assign.items():
            batches.setdefault((lease.batch or number, node), []).append(self._assignment(lease))
        orders: list[tuple[str, Assign | Amend]] = []
        for (_, node), batch in batches.items():
            first, *others = abridged(batch)
            user = self.user_of(first.lease.job)
            orders.append((node, replace(first, followers=tuple(others), user=user)))
        # The last of a batch first, or each would start as the one before it is stopped.
        amended = sorted(effects.amend, key=lambda key: -key[0])
        orders += [(node, Amend(effects.amend[number, node])) for number, node in amended]
        self.store.save_jobs(effects.jobs.values())
        self.store.save_leases(
            effects.leases.values(), effects.released, self.scheduler.leases.last
        )
        self.store.save_attempts(effects.attempts)
        if effects.unstarted:
            self.store.remove_attempts(effects.unstarted)
        self.store.add_notices(effects.notices)
        self.store.usage.add(effects.charges)
        self.store.commit()
        return effects, orders

    def _assignment(self, lease: Lease) -> Assign:
        try:
            spec = self.store.spec(lease.job)
            return Assign(lease, spec, self.store.items(lease.job, lease.tasks))
        except StorageError:
            raise
        except Exception as error:
            raise JobFault(lease.job) from error

    def _resolve(self, wanted: Dependency, user: str) -> list[Dependency]:
        """A name stands for the unfinished jobs that have it, or else for the latest that had."""
        if wanted.name is None:
            self.find(JobId(wanted.job, wanted.index))
            return [wanted]
        jobs = self.store.named_like(wanted.name, user, finished=False)
        if not jobs and wanted.until != "ended":
            jobs = self.store.named_like(wanted.name, user, finished=True)[:1]
            if not jobs:
                raise UnknownJob(f"There is no job named {wanted.name} to wait for.")
        return [replace(wanted, job=job, name=None) for job in jobs]

    def restore(self, job_ids: Iterable[int]) -> None:
        for job_id in job_ids:
            if job_id not in self.scheduler.jobs and (listed := self.store.listed(job_id)):
                self.scheduler.restore([listed.job])

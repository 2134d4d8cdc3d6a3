"""A scheduler on a clock of its own, whose jobs run for as long as the test says."""

import math
from heapq import heappop, heappush

from jobwise.model.failure.evidence import Step, Stop
from jobwise.model.job.arrays import Array
from jobwise.model.job.context import Context
from jobwise.model.job.spec import JobSpec, Resources, SiteRequest
from jobwise.model.pool.journal import Ended, Started
from jobwise.model.pool.policy_file import parse_policy
from jobwise.model.pool.queue import Credentials, Job
from jobwise.model.pool.settings import NodeOffer
from jobwise.scheduler.pending.waiting import why_waiting
from jobwise.scheduler.scheduler import Scheduler

ADA, BOB, CY = (
    Credentials(1, "ada", "staff"),
    Credentials(2, "bob", "students"),
    Credentials(3, "cy", "students"),
)


def node(name="n1", cpus=4, memory=1000, **more):
    return NodeOffer(name, cpus, memory, **more)


class Bench:
    def __init__(self, *offers, policy=""):
        self.scheduler, self.now = Scheduler(), 0
        self.lengths, self.starts, self.leases, self.charges = {}, {}, [], []
        self._ends = []
        self.set_policy(policy)
        for offer in offers or [node()]:
            self.scheduler.node_joined(offer, "boot", {}, 0)

    def set_policy(self, policy):
        policy = parse_policy(policy) if isinstance(policy, str) else policy
        self.scheduler.set_policy(policy, self.now)
        self.look()

    def submit(self, length=100, owner=ADA, tasks=None, queue=None, account=None, spec=(), **asks):
        spec = JobSpec(
            "job",
            (b"x",),
            b"/",
            {},
            Context(),
            Resources(**asks),
            array=tasks and Array(((1, tasks, 1),)),
            site=SiteRequest(queue, account),
            **dict(spec),
        )
        job = Job.submitted(len(self.lengths) + 1, spec, self.now, owner)
        self.scheduler.admit(job)
        self.lengths[job.id] = length
        self.scheduler.submit(job, self.now)
        self.look()
        return job

    def look(self):
        scheduler = self.scheduler
        scheduler.schedule(self.now)
        self.effects = scheduler.take_effects()
        self.charges += self.effects.charges
        for lease in self.effects.assign.values():
            job = scheduler.jobs[lease.job]
            self.starts.setdefault(job.id, self.now)
            self.leases.append((self.now, job, lease))
            started = [Started(lease.tasks[0], self.now)]
            scheduler.report(job, lease.id, lease.shares[0].node, started, self.now)
            length = min(self.lengths[job.id], job.resources.time_limit or math.inf)
            heappush(self._ends, (self.now + length, lease.id, self.now, length))

    def run(self, until=math.inf, after_each=lambda: None):
        scheduler = self.scheduler
        while (now := min([scheduler.next_look, *(e[0] for e in self._ends[:1])])) <= until:
            if now == math.inf:
                return
            self.now = now
            while self._ends and self._ends[0][0] <= now:
                _, number, started, length = heappop(self._ends)
                if lease := scheduler.leases.by_id.get(number):
                    is_cut = length < self.lengths[lease.job]
                    self.end(lease, started, stop=Stop("time-limit", now) if is_cut else None)
            self.look()
            after_each()
        self.now = until

    def end(self, lease, started=0, exit_code=0, stop=None):
        head = lease.shares[0].node
        step = Step(head, started, self.now, exit_code=exit_code, stop=stop)
        ended = [Ended(task, step) for task in lease.tasks]
        self.scheduler.report(self.scheduler.jobs[lease.job], lease.id, head, ended, self.now, True)

    def started(self, *jobs):
        return [self.starts.get(job.id) for job in jobs]

    def nodes_of(self, job):
        return [share.node for _, of, lease in self.leases if of is job for share in lease.shares]

    def why(self, job):
        return why_waiting(self.scheduler, job, job.everything, self.now)

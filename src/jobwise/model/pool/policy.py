"""How a pool is shared: what `pool.toml` says. docs/lab/policy.md describes every field."""

from typing import Annotated, Literal

from msgspec import Meta

from jobwise.model.base import Value
from jobwise.model.pool.queue import Credentials, Job

Access = Literal["shared", "single-user", "single-job"]
DEFAULT = "default"  # stands for every user, group or account that is not named

# `policy_file` checks each setting by its type here. It has a parser for each type with a name.
Weight = Annotated[float, Meta(ge=-1e9, le=1e9)]
Amount = Annotated[float, Meta(ge=0, le=1e9)]
Count = Annotated[int, Meta(ge=0, le=10**9)]
Positive = Annotated[int, Meta(ge=1, le=10**9)]
Size = Annotated[int, "size"]
Duration = Annotated[float, "duration"]
Age = Annotated[float, "age"]
Moment = Annotated[float, "moment"]
Patience = Annotated[float | Literal["auto", "never"], "patience"]
Name = Annotated[str, "name"]
Names = Annotated[tuple[str, ...], "names"]


class Priority(Value, frozen=True):
    """The points of priority that a job gets for each unit of something."""

    # No Amount is below zero, which would reward a new job, or an owner who has had too much.
    waiting: Amount = 0  # hour
    expansion: Amount = 100  # doubling of (time waited + length) / length
    width: Weight = -50  # doubling of its CPUs
    cpus: Weight = 0
    nodes: Weight = 0
    memory: Weight = 0  # GiB
    gpus: Weight = 0
    fair_share: Amount = 2  # percentage point below the owner's share


class Backfill(Value, frozen=True):
    order: Literal["priority", "shortest", "none"] = "priority"
    depth: Positive = 1  # waiting jobs that are promised a start
    patience: Patience = "auto"  # how long priority may put a job off
    look_ahead: Positive = 500  # different requests that one pass considers


class FairShare(Value, frozen=True):
    half_life: Duration = 7 * 86400
    gpu: Amount = 8  # the CPUs that one GPU counts as


class Terms(Value, frozen=True):
    """A user's or a group's share and limits. All but `max_time` are on what runs at once."""

    priority: Weight = 0
    share: Annotated[float, Meta(ge=0.001, le=1e9)] | None = None
    max_jobs: Count | None = None
    max_cpus: Count | None = None
    max_gpus: Amount | None = None
    max_memory: Size | None = None
    max_nodes: Count | None = None
    max_time: Duration | None = None


class Account(Terms, frozen=True):
    users: Names = ()  # with neither these nor groups, it is open to all
    groups: Names = ()

    def admits(self, job: Job) -> bool:
        is_open = not (self.users or self.groups)
        return is_open or job.owner.user in self.users or job.owner.is_in(self.groups)


class Queue(Account, frozen=True):
    default_time: Duration | None = None
    max_cpus_per_job: Count | None = None
    max_gpus_per_job: Amount | None = None
    max_memory_per_job: Size | None = None
    max_nodes_per_job: Count | None = None
    nodes: Names = ()  # patterns; none: all
    preemptible: bool = False


class NodeRules(Value, frozen=True):
    access: Access | None = None  # None: as `node_access`
    features: Names = ()


class Reservation(Value, frozen=True):
    """Nodes kept for some people, or for nobody, from `start` until `end`."""

    start: Moment
    end: Moment
    nodes: Names = ("*",)
    users: Names = ()
    groups: Names = ()
    accounts: Names = ()

    def admits(self, job: Job) -> bool:
        owner = job.owner
        return owner.user in self.users or owner.is_in(self.groups) or job.account in self.accounts


class Policy(Value, frozen=True):
    node_access: Access = "shared"
    default_queue: Name = DEFAULT
    site_interval: Duration = 30  # between one user's queries to an outside scheduler, on average
    keep_history: Age | None = None  # for how long after a job's end; None: for ever
    preemption_grace: Duration = 30  # from a displaced job's warning to its SIGKILL
    priority: Priority = Priority()
    backfill: Backfill = Backfill()
    fair_share: FairShare = FairShare()
    users: dict[str, Terms] = {}
    groups: dict[str, Terms] = {}
    accounts: dict[str, Account] = {}
    queues: dict[str, Queue] = {}
    nodes: dict[str, NodeRules] = {}  # by pattern; the first that matches counts
    reservations: dict[str, Reservation] = {}

    def queue_of(self, job: Job) -> str:
        """The queue of that name, or the default: job files name other clusters' queues."""
        return job.queue if job.queue and job.queue in self.queues else self.default_queue

    def is_preemptible(self, job: Job) -> bool:
        queue = self.queues.get(self.queue_of(job))
        return job.preemptible or bool(queue and queue.preemptible)

    def group_of(self, owner: Credentials) -> str:
        """The group with terms. A user's primary group is mostly private, so the others count."""
        if owner.group in self.groups:
            return owner.group
        return next((name for name in self.groups if name in owner.other_groups), owner.group)

    def charged(self, owner: Credentials) -> Credentials:
        """The owner as use is recorded: with one group."""
        return Credentials(owner.uid, owner.user, self.group_of(owner))


def _by_arrival(order: Literal["priority", "shortest", "none"]) -> Policy:
    look_ahead = 1 if order == "none" else 1_000_000  # each owner's oldest is always seen
    return Policy(
        priority=Priority(waiting=1, expansion=0, width=0, fair_share=0),
        backfill=Backfill(order, patience="never", look_ahead=look_ahead),
    )


NAMED_POLICIES = {
    "fcfs": _by_arrival("none"),
    "easy": _by_arrival("priority"),
    "easy-sjbf": _by_arrival("shortest"),
    "default": Policy(),
}

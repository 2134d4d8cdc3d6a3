"""How a pool is shared: what `pool.toml` says. docs/policy.md describes every field."""

from typing import Literal

from jobwise.model.base import Value
from jobwise.model.queue import Credentials, Job

Access = Literal["shared", "single-user", "single-job"]
DEFAULT = "default"  # stands for every user, group or account that is not named


class Priority(Value, frozen=True):
    """Points for each unit of something."""

    waiting: float = 0  # hour
    expansion: float = 100  # doubling of (time waited + length) / length
    width: float = -50  # doubling of its CPUs
    cpus: float = 0
    nodes: float = 0
    memory: float = 0  # GiB
    gpus: float = 0
    fair_share: float = 2  # percentage point below the owner's share


class Backfill(Value, frozen=True):
    order: Literal["priority", "shortest", "none"] = "priority"
    depth: int = 1  # waiting jobs that are promised a start
    patience: float | Literal["auto", "never"] = "auto"  # how long priority may put a job off
    look_ahead: int = 500  # different requests that one pass considers


class FairShare(Value, frozen=True):
    half_life: float = 7 * 86400
    gpu: float = 8  # the CPUs that one GPU counts as


class Terms(Value, frozen=True):
    """Of a user or a group. But for `max_time`, the limits are on all that runs at once."""

    priority: float = 0
    share: float | None = None
    max_jobs: int | None = None
    max_cpus: int | None = None
    max_gpus: float | None = None
    max_memory: int | None = None
    max_nodes: int | None = None
    max_time: float | None = None


class Account(Terms, frozen=True):
    users: tuple[str, ...] = ()  # with neither these nor groups, it is open to all
    groups: tuple[str, ...] = ()

    def admits(self, job: Job) -> bool:
        is_open = not (self.users or self.groups)
        return is_open or job.owner.user in self.users or job.owner.is_in(self.groups)


class Queue(Account, frozen=True):
    default_time: float | None = None
    max_cpus_per_job: int | None = None
    max_gpus_per_job: float | None = None
    max_memory_per_job: int | None = None
    max_nodes_per_job: int | None = None
    nodes: tuple[str, ...] = ()  # patterns; none: all


class NodeRules(Value, frozen=True):
    access: Access = "shared"


class Reservation(Value, frozen=True):
    """Nodes kept for some people, or for nobody, from `start` until `end`."""

    start: float
    end: float
    nodes: tuple[str, ...] = ("*",)
    users: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    accounts: tuple[str, ...] = ()

    def admits(self, job: Job) -> bool:
        owner = job.owner
        return owner.user in self.users or owner.is_in(self.groups) or job.account in self.accounts


class Policy(Value, frozen=True):
    node_access: Access = "shared"
    default_queue: str = DEFAULT
    keep_history: float | None = None  # for how long after a job's end; None: for ever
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
        """Job files bring the names of other clusters' queues, and must still run."""
        return job.queue if job.queue and job.queue in self.queues else self.default_queue

    def group_of(self, owner: Credentials) -> str:
        """On most systems each user's primary group is private, so the others count too."""
        if owner.group in self.groups:
            return owner.group
        return next((name for name in self.groups if name in owner.other_groups), owner.group)

    def charged(self, owner: Credentials) -> Credentials:
        """As use is recorded: for one group."""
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

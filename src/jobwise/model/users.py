"""Who asks, and on whose behalf a process runs."""

from jobwise.model.base import Value
from jobwise.model.pool.sites import Site


class User(Value, frozen=True):
    """As the kernel described the process that connected. Nothing here is a client's own word."""

    uid: int
    gid: int
    groups: tuple[int, ...] = ()
    hard_limits: tuple[tuple[str, int], ...] = ()  # those that are not unlimited


class Origin(Value, frozen=True):
    """What is settled about a job at submit, beside its spec."""

    user: User | None = None  # None: the pool is not shared, and the job runs as its node's worker
    site: Site | None = None

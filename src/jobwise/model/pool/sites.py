"""How an outside scheduler is set up for a pool, and the pilots that it has been asked for."""

import msgspec

from jobwise.model.base import Value
from jobwise.model.job.spec import Dialect
from jobwise.model.users import User


class Pilots(Value, frozen=True):
    """The allocations that a pool may ask a site for. Each is one node, and runs a worker."""

    most: int  # at a time, waiting or running
    cpus: int = 1
    time_limit: float = 3600
    memory: int | None = None
    gpus: int = 0
    idle_seconds: float = 60  # with nothing to do, before it is given back


class Site(Value, frozen=True):
    name: str
    dialect: Dialect
    queue: str | None = None
    account: str | None = None
    flags: tuple[str, ...] = ()  # further words for its submit command
    pilots: Pilots | None = None


class SiteEntry(Value, frozen=True):
    """A site as its owner added it."""

    site: Site
    env: dict[bytes, bytes] = {}  # in which pilots are asked for; it may hold secrets
    listen: tuple[str, int] = ("0.0.0.0", 0)  # for its pilots, unless the server listens already


class SiteStatus(Value, frozen=True):
    site: Site
    waiting: int = 0  # pilots
    running: int = 0
    remark: str | None = None


class Pilot(msgspec.Struct, omit_defaults=True):
    name: str  # also its node's
    uid: int
    user: User | None
    entry: SiteEntry  # as it was then, since the site may be changed or removed
    receipt: str | None = None
    joined: bool = False
    unwanted: bool = False  # it is being given back


class Origin(Value, frozen=True):
    """What is settled about a job at submit, beside its spec."""

    user: User | None = None  # None: the pool is not shared, and the job runs as its node's worker
    site: Site | None = None

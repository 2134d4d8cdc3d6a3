"""How an outside scheduler is set up for a pool."""

from jobwise.model.base import Value
from jobwise.model.spec import Dialect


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

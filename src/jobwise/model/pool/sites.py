"""Outside schedulers: how one is set up for a pool, what is handed to it, and what it reports."""

import msgspec

from jobwise.model.base import Value
from jobwise.model.job.spec import Dependency, Dialect, JobSpec
from jobwise.model.pool.journal import Entry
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


class SiteSubmission(Value, frozen=True):
    """Tasks of one job that go to a site as one job of its own. A rerun is another submission."""

    job: int
    lease: int
    folder: str  # its own, where the site's nodes can reach it; it may not exist yet
    site: Site  # with the job's own queue, account and flags already worked in
    tasks: tuple[int, ...]  # positions that have neither ended nor been returned
    receipt: str | None = None  # the site's id for it, once that is known
    # Only until there is a receipt.
    spec: JobSpec | None = None
    items: dict[int, bytes] = {}
    after: tuple[tuple[Dependency, str], ...] = ()  # each with the receipt of the job it names
    rerun: bool = False  # so its output is added to what is there
    # Tasks to end, or to take back if they have not started.
    cancelled: dict[int, str | None] = {}  # with what completes "It was cancelled ..."
    withdrawn: tuple[int, ...] = ()  # only to take back: one that has started goes on


class SiteUpdate(Value, frozen=True):
    """What has become of a submission. Each part is safe to repeat."""

    receipt: str | None = None
    entries: tuple[Entry, ...] = ()  # `Started`, `Ended` and `Returned`
    refusal: str | None = None  # the site certainly did not take it, in these words
    remark: str | None = None  # why it waits there, or why the site could not be asked
    stuck: bool = False  # it cannot start there until somebody acts


class Pilot(msgspec.Struct, omit_defaults=True):
    name: str  # also its node's
    uid: int
    user: User | None
    entry: SiteEntry  # as it was then, since the site may be changed or removed
    receipt: str | None = None
    joined: bool = False
    unwanted: bool = False  # it is being given back

"""What is handed to an outside scheduler, and what is heard back."""

from jobwise.model.base import Value
from jobwise.model.journal import Entry
from jobwise.model.site_settings import Site
from jobwise.model.spec import Dependency, JobSpec


class Consignment(Value, frozen=True):
    """Tasks of one job that go to a site as one job of its own. A rerun is another consignment."""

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


class Tidings(Value, frozen=True):
    """What has become of a consignment. Each part is safe to repeat."""

    receipt: str | None = None
    entries: tuple[Entry, ...] = ()  # `Started`, `Ended` and `Returned`
    refusal: str | None = None  # the site certainly did not take it, in these words
    remark: str | None = None  # why it waits there, or why the site could not be asked
    stuck: bool = False  # it cannot start there until somebody acts

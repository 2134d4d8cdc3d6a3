"""What a client asks of the server, and the answers. Each request is safe to repeat."""

from typing import Annotated, Literal

from msgspec import Meta

from jobwise.model.base import Value
from jobwise.model.failure.evidence import Evidence, GroupedEvidence, Waiting
from jobwise.model.failure.outcomes import Outcome
from jobwise.model.ids import JobId
from jobwise.model.job.spec import JobSpec, Resources
from jobwise.model.pool.queue import Charge, State
from jobwise.model.pool.settings import NodeOffer, ServerSettings
from jobwise.model.pool.sites import Site, SiteEntry, SiteStatus
from jobwise.model.pool.status import JobStatus, NodeStatus, ServerStatus, SurveyedJob
from jobwise.transport.calls import Exchange, ReadFile, Result
from jobwise.transport.orders import Drain

SUBMITTED_AT_ONCE = 100  # which bounds how long others wait for the server

Action = Literal["cancel", "hold", "release", "rerun", "requeue", "update", "clean"]


class Message(Value, frozen=True, tag=True):
    pass


class Selection(Value, frozen=True):
    """These ids or, with none, every job of that name; and of those, the tasks in these states."""

    ids: tuple[JobId, ...] = ()
    name: str | None = None
    states: tuple[State, ...] = ()
    user: str | None = None  # whose jobs; a change without it is to the asker's own
    ended_before: float | None = None
    ended_since: float | None = None  # or not at all

    def admits(self, name: str, user: str | None) -> bool:
        return self.name in (None, name) and self.user in (None, user)

    def has_state(self, state: State) -> bool:
        return not self.states or state in self.states


class Cursor(Value, frozen=True):
    """Where a long answer goes on. The client asks again with it, until there is none."""

    job: int = 0  # its place among those that were named or, with none, its id
    position: int = 0


class Revision(Value, frozen=True):
    """What `update` and `rerun` change about a job."""

    resources: Resources | None = None
    array_limit: int | None = None  # 0: no limit
    place: Literal["first", "last"] | None = None
    begins_at: float | None = None
    utc_offset: int = 0  # the asker's at that time, in seconds: a site is told the local time


class Submit(Message, frozen=True):
    token: str
    spec: JobSpec
    items: tuple[bytes, ...] = ()
    refuse_unsatisfiable: bool = False
    site: Site | None = None  # that `spec.site.on` names, with the job's own wishes worked in
    is_trial: bool = False  # it is checked, and not queued
    is_owed: bool = False  # by the running DAG `spec.node_of`: the job for its FINAL node


class Submitted(Message, frozen=True):
    job: int | None  # None: refused as unsatisfiable, or a trial
    unsatisfiable: Waiting | None = None
    listens: bool = False  # so the job may run on another machine
    warnings: tuple[str, ...] = ()
    offers: tuple[NodeOffer, ...] = ()  # for a trial: the nodes that are open to the job


class SubmitAll(Message, frozen=True):
    """Jobs that share a commit, abridged. Each is taken or refused by itself."""

    jobs: Annotated[tuple[Submit, ...], Meta(max_length=SUBMITTED_AT_ONCE)]


class AllSubmitted(Message, frozen=True):
    answers: "tuple[Submitted | Refusal, ...]"


class FindJobs(Message, frozen=True):
    """Asks which jobs a change with no ids would apply to."""

    selection: Selection
    start: Cursor = Cursor()
    of_everyone: bool = False  # for root in a shared pool; anybody else gets their own


class FoundJobs(Message, frozen=True):
    jobs: tuple[int, ...]
    rest: Cursor | None = None


class Change(Message, frozen=True):
    """A change to the jobs that the selection names by id."""

    token: str
    action: Action
    selection: Selection
    detail: str | None = None
    signal: int | None = None  # for a cancellation, in place of SIGTERM
    revisions: dict[int, Revision] = {}  # by job


class ChangeTasks(Change, frozen=True):
    spans: tuple[tuple[int, int], ...] = ()  # of each job's positions: start and stop


class Changed(Message, frozen=True):
    tasks: tuple[tuple[JobId, int], ...]  # how many each id's change affected
    refusals: tuple[str, ...] = ()  # one job's does not keep the others from being changed


class Wait(Message, frozen=True):
    ids: tuple[JobId, ...] | None  # None: all jobs
    timeout: float | None = None
    # Until they end; until a hold has reached the nodes; until their sites have them; until
    # the files of the asker's cleaned jobs have gone.
    until: Literal["settled", "recalled", "handed-over", "removed", "any"] = "settled"
    newer_than: int | None = (
        None  # with "any", which is until one ends: or until there is such a job
    )


class WaitProgress(Message, frozen=True, tag="Progress"):
    settled: bool
    counts: dict[str, int]  # tasks in each state; for all jobs, the unfinished jobs
    last_job: int = 0
    ended: tuple[JobStatus, ...] = ()  # for a wait until "any"


class ListJobs(Message, frozen=True):
    selection: Selection
    limit: int | None = None  # the first tasks of the ids or, with none, the latest jobs
    start: Cursor = Cursor()


class ListFlawed(Message, frozen=True):
    """The asker's jobs that have not completed cleanly, but for those that were old by then."""

    since: float
    last_job: int
    start: Cursor = Cursor()


class Listing(Message, frozen=True):
    jobs: tuple[JobStatus, ...]
    more: bool = False  # than the limit
    rest: Cursor | None = None


class Survey(Message, frozen=True):
    """Those of `jobs` that exist or, with none, every job of that name."""

    jobs: tuple[int, ...] = ()
    name: str | None = None
    since: float | None = None  # with the tasks that have ended since then
    start: Cursor = Cursor()
    explained: int = 0  # jobs with pending tasks that the earlier pages had


class Surveyed(Message, frozen=True):
    jobs: tuple[SurveyedJob, ...]  # the last may have more tasks on the next page
    rest: Cursor | None = None


class ListOutcomes(Message, frozen=True):
    ids: tuple[JobId, ...]
    start: Cursor = Cursor()


class Outcomes(Message, frozen=True):
    outcomes: tuple[Outcome, ...]
    rest: Cursor | None = None


class Show(Message, frozen=True):
    id: JobId


class LocateOutput(Message, frozen=True):
    id: JobId
    start: Cursor = Cursor()


class OutputFile(Value, frozen=True):
    path: bytes
    node: str | None = None  # None: on this machine


class OutputFiles(Message, frozen=True):
    stdout: tuple[OutputFile, ...]
    stderr: tuple[OutputFile, ...]  # without those that are also in `stdout`
    finished: bool
    discarded: bool = False
    started: dict[bytes, float] = {}  # by path, since a later job may have taken that name
    rest: Cursor | None = None


class Explain(Message, frozen=True):
    id: JobId | None  # None: the latest job that failed
    sample: bool = True  # take the stacks of a running job
    attempt: int | None = None  # None: the latest
    for_comparison: bool = False


class Explained(Message, frozen=True):
    task: Evidence | None = None
    array: GroupedEvidence | None = None  # with no groups, which the client makes of `Outcomes`
    has_failures: bool = False  # of any attempt in the array
    runs_at_site: tuple[str, int] | None = None  # its submission's folder, and its position


class AskStatus(Message, frozen=True):
    settings: ServerSettings | None = None  # to apply first


class Status(Message, frozen=True):
    status: ServerStatus
    ready: bool  # the local worker has joined, or none is wanted
    pool: str
    settings: ServerSettings


class ListNodes(Message, frozen=True):
    pass


class ChangeNode(Message, frozen=True):
    name: str
    order: Drain
    cancel_jobs: bool = False


class NodeListing(Message, frozen=True):
    nodes: tuple[NodeStatus, ...]


class LocateAttempts(Message, frozen=True):
    job: int


class RemoteAttempt(Value, frozen=True):
    node: str
    lease: int
    position: int


class RemoteAttempts(Message, frozen=True):
    attempts: tuple[RemoteAttempt, ...]


class Forward(Message, frozen=True):
    node: str
    question: ReadFile | Exchange


class Forwarded(Message, frozen=True):
    result: Result


class SignalJob(Message, frozen=True):
    id: JobId
    number: int
    script_only: bool = False


class Signalled(Message, frozen=True):
    tasks: int


class ShowResources(Message, frozen=True):
    selection: Selection


class ResourcesShown(Message, frozen=True):
    by_job: dict[int, Resources]


class AskUsage(Message, frozen=True):
    since: float
    until: float


class UsageShown(Message, frozen=True):
    charges: tuple[Charge, ...]  # summed by the hour, and one for each running attempt


class ListSites(Message, frozen=True):
    pass


class AddSite(Message, frozen=True):
    entry: SiteEntry


class RemoveSite(Message, frozen=True):
    name: str


class SiteListing(Message, frozen=True):
    sites: tuple[SiteStatus, ...]


class Reload(Message, frozen=True):
    """Read pool.toml again."""


class StopServer(Message, frozen=True):
    cancel_jobs: bool = False


class Stopping(Message, frozen=True):
    queued: int


class Refusal(Message, frozen=True):
    kind: Literal["invalid", "unknown-job", "no-room", "unavailable", "stopped"]
    message: str
    hint: str | None = None


AboutJobs = Submit | SubmitAll | Change | ChangeTasks | Wait | Show | LocateAttempts | Explain
InPages = FindJobs | ListJobs | ListFlawed | ListOutcomes | Survey | LocateOutput
AboutSites = ListSites | AddSite | RemoveSite
AboutPool = Forward | ListNodes | ChangeNode | AskStatus | AskUsage | Reload | StopServer
Request = AboutJobs | InPages | SignalJob | ShowResources | AboutSites | AboutPool
OfJobs = Changed | WaitProgress | Listing | OutputFiles | RemoteAttempts | Explained
OfPool = Forwarded | NodeListing | SiteListing | UsageShown | Status | Stopping
OfSubmits = Submitted | AllSubmitted | Refusal
Reply = OfSubmits | OfJobs | FoundJobs | Outcomes | Surveyed | Signalled | ResourcesShown | OfPool

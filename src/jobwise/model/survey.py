"""Jobs with their tasks, in as much detail as other schedulers' listings show."""

from jobwise.model.arrays import Array
from jobwise.model.base import Value
from jobwise.model.evidence import Waiting
from jobwise.model.queue import Credentials, State
from jobwise.model.ranges import RangeSet
from jobwise.model.spec import Dependency, Dialect, Resources


class Run(Value, frozen=True):
    """A task that is running, or has ended after it started."""

    position: int
    state: State
    cause: str | None = None
    attempts: int = 1
    started_at: float | None = None
    ended_at: float | None = None
    exit_code: int | None = None
    signal: int | None = None
    nodes: dict[str, int] = {}  # with the CPUs that it holds on each; 0 once it has ended
    cpu_seconds: float | None = None
    peak_memory: int | None = None


class SurveyedJob(Value, frozen=True):
    """Secret values are hidden. The streams are patterns, as in `JobSpec`."""

    id: int
    name: str
    owner: Credentials
    submitted_at: float
    argv: tuple[str, ...]
    cwd: str
    submit_host: str
    counts: dict[str, int]  # of all its tasks, whichever were asked for
    runs: tuple[Run, ...] = ()
    unstarted: dict[State, RangeSet] = {}  # the positions of the other tasks
    cancelled_at: float | None = None
    waiting: Waiting | None = None
    resources: Resources = Resources()
    array: Array | None = None
    awaiting: tuple[Dependency, ...] = ()
    queue: str | None = None
    account: str | None = None
    dialect: Dialect | None = None
    directives: tuple[str, ...] = ()  # those that have no effect here
    stdin: str | None = None
    stdout: str | None = None
    stderr: str | None = None
    attached: bool = False

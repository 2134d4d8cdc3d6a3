"""What the pool tells its clients about jobs, their tasks and itself."""

import shlex
from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from msgspec.structs import replace

from jobwise.model.base import Value
from jobwise.model.failure.evidence import Waiting
from jobwise.model.job.arrays import Array
from jobwise.model.job.progress import Progress, Vitals
from jobwise.model.job.spec import Dependency, Dialect, Resources
from jobwise.model.pool.queue import Credentials, Job, State, Tally
from jobwise.model.ranges import RangeSet
from jobwise.model.units import format_size

NodeState = Literal["up", "draining", "drained", "down"]


class AttemptStatus(Value, frozen=True):
    state: str
    cause: str | None = None
    nodes: tuple[str, ...] = ()
    started_at: datetime | None = None
    ended_at: datetime | None = None
    exit_code: int | None = None
    signal: int | None = None
    cpu_time_s: float | None = None
    peak_memory_bytes: int | None = None


class JobStatus(Value, frozen=True):
    """A job, or one task of an array, at one moment. Unknown values are None."""

    id: str
    name: str
    state: State
    command: str
    submitted_at: datetime
    started_at: datetime | None = None
    ended_at: datetime | None = None
    exit_code: int | None = None
    signal: int | None = None
    cause: str | None = None
    attempts: int = 0
    nodes: tuple[str, ...] = ()
    counts: dict[str, int] | None = None  # for an array: tasks in each state
    cpus: int = 1  # for each rank
    ranks: int | None = None
    gpus: float = 0  # on each node
    memory_limit_bytes: int | None = None
    time_limit_s: float | None = None
    user: str | None = None
    queue: str | None = None
    site: str | None = None
    site_id: str | None = None  # while it is there
    parameters: dict[str, str] | None = None  # of a task: its item, or its values in a sweep
    progress: Progress | None = None  # of an array, that of the running task with longest to go
    stuck_for_s: float | None = None  # of an array, the longest of its tasks'
    is_too_slow: bool = False  # to finish within its time limit
    # A list of jobs leaves the rest out. A list of tasks has what they used.
    sweep: dict[str, tuple[str, ...]] | None = None  # the values of each parameter
    container: str | None = None
    placing: str | None = None  # where and when it may run, as options of `submit`
    cwd: str | None = None
    output: str | None = None
    error: str | None = None
    item: str | None = None
    cpu_time_s: float | None = None  # for an array, the most that any one task used
    total_cpu_time_s: float | None = None  # of all a task's attempts
    peak_memory_bytes: int | None = None
    gpu_peak_memory_bytes: int | None = None  # on the card where it used most
    gpu_use_percent: float | None = None  # the mean, over the run and over its cards
    history: tuple[AttemptStatus, ...] | None = None  # of a task: every attempt, the first first


def placing_of(job: Job) -> str | None:
    wanted, begin = job.resources, datetime.fromtimestamp(job.begins_at) if job.begins_at else None
    terms = (f"({'|'.join(term)})" if term[1:] else "".join(term) for term in wanted.features)
    values = {
        "begin": begin and begin.astimezone().isoformat(timespec="seconds"),
        "nodelist": ",".join(wanted.only_on),
        "exclude": ",".join(wanted.never_on),
        "constraint": "&".join(terms),
        "gpus": wanted.gpu_type and f"{wanted.gpu_type}:{wanted.gpus or wanted.gpus_per_rank:g}",
        "gpu-memory": wanted.gpu_memory and format_size(wanted.gpu_memory).replace(" ", ""),
    }
    words = [f"--{name} {shlex.quote(value)}" for name, value in values.items() if value]
    words += ["--preemptible"] * job.preemptible
    if wanted.including:  # which no option says
        words.append(f"# with {','.join(wanted.including)} among its nodes")
    return " ".join(words) or None


def with_vitals(status: JobStatus, vitals: Sequence[Vitals], now: float) -> JobStatus:
    if not vitals:
        return status
    stuck = min((one.stuck_since for one in vitals if one.stuck_since), default=None)
    slowest = max(vitals, key=lambda x: x.progress.remaining or 0 if x.progress else -1)
    progress, limit = slowest.progress_at(now), status.time_limit_s
    left = progress and progress.remaining
    return replace(
        status,
        progress=progress,
        stuck_for_s=stuck and max(round(now - stuck), 1),
        is_too_slow=bool(left and limit and slowest.elapsed + now - slowest.at + left > limit),
    )


class ServerStatus(Value, frozen=True):
    running: bool
    pid: int | None = None
    home: str | None = None
    host: str | None = None
    worker_pid: int | None = None
    cpus: int | None = None
    jobs: dict[str, int] | None = None  # in each state
    address: str | None = None
    join_file: str | None = None


class NodeStatus(Value, frozen=True):
    name: str
    state: NodeState
    cpus: int
    gpus: int
    pid: int | None  # of its worker, on that machine
    memory_bytes: int
    free_cpus: int
    free_gpus: float
    jobs: tuple[str, ...]
    reason: str | None = None  # for draining
    drained_gpus: dict[str, str] = {}  # each with its reason
    features: tuple[str, ...] = ()


class TaskRun(Value, frozen=True):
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
    """A job for a listing, with secrets hidden. Streams are patterns, as in `JobSpec`."""

    id: int
    name: str
    owner: Credentials
    submitted_at: float
    argv: tuple[str, ...]
    cwd: str
    submit_host: str
    counts: dict[str, int]  # of all its tasks, whichever were asked for
    runs: tuple[TaskRun, ...] = ()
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
    tallies: dict[int, Tally] = {}  # by position, of tasks that wait under an HTCondor policy
    raised_memory: dict[int, int] = {}  # by position: bytes, where a task has run out of it

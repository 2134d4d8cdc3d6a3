"""What the pool tells its clients about jobs and about itself."""

from datetime import datetime
from typing import Literal

from jobwise.model.base import Value
from jobwise.model.queue import State

NodeState = Literal["up", "draining", "drained", "down"]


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
    # A list of jobs leaves the rest out. A list of tasks has what they used.
    sweep: dict[str, tuple[str, ...]] | None = None  # the values of each parameter
    container: str | None = None
    cwd: str | None = None
    output: str | None = None
    error: str | None = None
    item: str | None = None
    cpu_time_s: float | None = None  # for an array, the most that any task used
    peak_memory_bytes: int | None = None
    gpu_peak_memory_bytes: int | None = None  # on the card where it used most
    gpu_use_percent: float | None = None  # the mean, over the run and over its cards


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

"""`Evidence`, the only description of what happened to a job. Times are seconds since the epoch."""

import os
from collections.abc import Sequence
from typing import Literal

from msgspec.structs import replace

from jobwise.model.base import Value
from jobwise.model.failure.clues import Line, Log
from jobwise.model.failure.outcomes import AttemptSummary
from jobwise.model.failure.trace import Signal, Trace
from jobwise.model.job.context import Context
from jobwise.model.job.gpu import GpuUsage
from jobwise.model.job.inventory import Inventory
from jobwise.model.job.progress import Progress
from jobwise.model.job.spec import Dialect, Resources, Script

# stalled: a rank had died, and mpirun was still hanging after a grace period.
# hang: it had been stuck for as long as `detail` says.
# site: an outside scheduler ended it for a reason of its own, which is in the step's verdict.
StopReason = Literal["time-limit", "memory-limit", "cancelled", "stalled", "hang", "site"]
LaunchStage = Literal["directory", "input", "output", "tmpdir", "group", "command"]


class Stop(Value, frozen=True):
    """jobwise, or a site that it used, ended the job or cancelled it before it started."""

    reason: StopReason
    at: float
    detail: str | None = None  # for a cancellation, completes "It was cancelled ..."
    signal: int | None = None  # to end it with, in place of SIGTERM
    grace: float | None = None  # of a preemption: the seconds from its warning to SIGKILL


class LaunchFailure(Value, frozen=True):
    """The command never started."""

    stage: LaunchStage
    errno: int
    path: str
    interpreter: str | None = None  # the command exists, but this, its #! line or loader, fails


class LostOutput(Value, frozen=True):
    """The file that is the step's stdout or stderr did not take all that was written to it."""

    errno: int
    path: str


class UsagePoint(Value, frozen=True, array_like=True):
    elapsed: float
    memory: int
    cpu_seconds: float  # since the start, over the whole tree
    gpu_use: float | None = None  # per cent, over its cards


class Load(Value, frozen=True, array_like=True):
    """How a step's threads spent their time."""

    runnable: float  # on average
    most_runnable: int
    in_io: float  # the share of the time that went to waiting for a disk or a file server
    program: str | None  # the busiest
    cpus: int = 0  # that it could run on


class Usage(Value, frozen=True):
    cpu_seconds: float | None = None
    peak_memory: int | None = None  # None: it ended too soon to be measured
    timeline: tuple[UsagePoint, ...] = ()
    gpus: tuple[GpuUsage, ...] = ()
    memory_in_files: int = 0  # the part of the peak that was in /dev/shm, another tmpfs or memfds
    load: Load | None = None
    in_mpi: dict[int, float] = {}  # by rank, the share of its time

    @property
    def gpu_peak_memory(self) -> int | None:
        return max(
            (card.peak_memory for card in self.gpus if card.peak_memory is not None), default=None
        )

    @property
    def gpu_use(self) -> float | None:
        uses = [card.mean_use for card in self.gpus if card.mean_use is not None]
        return round(sum(uses) / len(uses), 1) if uses else None


class MemoryPressure(Value, frozen=True):
    """What the kernel's out-of-memory killer did while the step ran."""

    kills: int = 0
    scope: Literal["cgroup", "machine"] = "machine"  # where `kills` was counted
    cgroup: str | None = None  # the enclosing cgroup with the tightest limit
    limit: int | None = None
    peak: int | None = None


class Output(Value, frozen=True):
    """What is kept of all that one attempt wrote to a stream."""

    tail: str
    path: str | None = None
    line: int = 0  # the number of the tail's first in the file; 0: not known
    earlier: tuple[Line, ...] = ()  # stretches before the tail that may state a reason


class Filesystem(Value, frozen=True):
    """A place that the job writes to, and that had next to no room when it ended."""

    path: str
    free_bytes: int
    free_inodes: int | None = None


class Warned(Value, frozen=True):
    """The warning before the time limit was due."""

    name: str  # such as "USR1"
    at: float
    processes: int  # that it was sent to


class Verdict(Value, frozen=True):
    """What an outside scheduler says of a job that it ran."""

    scheduler: str  # such as "Slurm"
    job: str  # its id there
    words: str = ""  # the scheduler's own, on how it ended
    cause: str | None = None  # if the scheduler ended it, or could not start it


class Step(Value, frozen=True):
    """One tree of processes on one node. `ended_at` is None while it runs."""

    node: str
    started_at: float | None = None
    ended_at: float | None = None
    pid: int | None = None
    exit_code: int | None = None
    signal: int | None = None
    stop: Stop | None = None
    lost: str | None = None  # completes "Its outcome is unknown because ..."
    node_failed: bool = False  # it is lost because its node restarted or went away
    launch_failure: LaunchFailure | None = None
    received: tuple[Signal, ...] = ()  # sent to `record` from outside, and passed on
    leftovers: tuple[str, ...] = ()  # commands that outlived the main process and were ended
    unfinished: tuple[str, ...] = ()  # those of them that were still at work
    lost_output: LostOutput | None = None
    absent_texts: tuple[str, ...] = ()  # of --expect
    absent_files: tuple[str, ...] = ()  # of --expect-file
    refused_limits: dict[str, tuple[int, int]] = {}  # wanted, granted
    changed_programs: tuple[str, ...] = ()  # between the submit and its start
    transfer_failure: str | None = None
    failed_slots: dict[int, int] = {}  # exit codes in the parallel universe, other than slot 0's
    refused_hosts: tuple[str, ...] = ()  # mpirun asked for them, and they are not the job's
    argv: tuple[bytes, ...] = ()  # of an HTCondor task, whose macros are expanded on the node
    outputs: tuple[bytes, ...] = ()  # stdout and stderr on the node, unless the spec alone says
    memory_limit: int | None = None  # as enforced; a retry may get more than the job asked for
    time_limit: float | None = None  # as enforced, where it was changed after the submit
    process_limit: int | None = None  # of its cgroup, if that refused it a process or thread
    warned: Warned | None = None
    verdict: Verdict | None = None
    usage: Usage = Usage()
    trace: Trace = Trace()
    cards: tuple[str, ...] = ()  # that it was given
    inventory: Inventory | None = None
    progress: Progress | None = None
    stuck_for: float | None = None
    signs_of_work: int | None = None  # a checksum, while it runs
    loaded_cuda: bool = False  # a process was seen with CUDA in it
    # The rest is gathered only when something went wrong.
    memory_pressure: MemoryPressure | None = None
    output: tuple[Output, ...] = ()
    full_filesystems: tuple[Filesystem, ...] = ()
    context: Context | None = None

    @property
    def is_whole(self) -> bool:
        """None of its work was cut short, lost or left undone, whatever its exit status."""
        return not (self.unfinished or self.lost_output or self.absent_texts or self.absent_files)


def total_usage(steps: Sequence[Step]) -> Usage:
    """CPU time over all nodes, and the memory of the one that used most."""
    if len(steps) == 1:
        return steps[0].usage
    cards = tuple(card for step in steps for card in step.usage.gpus)
    peaks = [step.usage.peak_memory for step in steps if step.usage.peak_memory]
    return Usage(
        sum(step.usage.cpu_seconds or 0 for step in steps), max(peaks, default=None), gpus=cards
    )


class Waiting(Value, frozen=True):
    """Why a job has not started."""

    reason: Literal[
        "held",  # by its owner, or by the server with `detail`
        "dependency",  # on `jobs`; `detail` says so when one of them is stuck
        "array-limit",
        "begin",  # it may not start before `starts_at`
        "no-nodes",
        "unsatisfiable",  # no node is large enough: `cpus` and `memory` are the largest node's
        "resources",  # `jobs` are running; `cpus` and `memory` are the most that is free
        "behind",  # `jobs` come first
        "starting",
        "limit",  # of the pool's policy, which `detail` names
        "site",  # it is in an outside scheduler's hands, and `detail` has that one's word
    ]
    jobs: tuple[int, ...] = ()
    cpus: int | None = None
    memory: int | None = None
    detail: str | None = None
    stuck: bool = False  # it cannot start until somebody acts
    starts_at: float | None = None  # an estimate
    notes: tuple[str, ...] = ()  # sentences: who is ahead and why, what a site has said
    advice: tuple[str, ...] = ()  # sentences: what would let it start sooner


class Ticket(Value, frozen=True):
    """Another scheduler's job, which jobwise never ran."""

    scheduler: str
    job: str  # as that one's commands take it
    running: tuple[str, ...] = ()  # tasks, named as in the log
    waiting: dict[str, str] = {}  # with the site's reason
    notes: tuple[str, ...] = ()  # sentences: what it asked for, what was read and what was not


class GoodRun(Value, frozen=True):
    """A run that has not failed, and where its output went."""

    job: str
    outputs: tuple[bytes, ...]
    started_at: float
    ended_at: float | None  # None: it is running


class Evidence(Value, frozen=True):
    """All that is known of one attempt at one task. Show it only through `Secrets.hide_in`."""

    job: str | None = None  # "41" or "41.3"; None outside a pool
    folder: str | None = None  # the record's folder, for a job run by `record`
    name: str | None = None
    argv: tuple[bytes, ...] = ()  # exact, to run it again
    script: Script | None = None  # ran in place of `argv[0]`
    command: str | None = None
    attempt: int = 1
    resources: Resources | None = None
    submitter: Context | None = None
    waiting: Waiting | None = None
    cancelled: Stop | None = None  # before it started
    steps: tuple[Step, ...] = ()  # the first ran the command
    log: Log | None = None  # in place of steps, for jobs that jobwise did not watch
    parameters: dict[str, str] = {}  # of a task in a sweep
    ticket: Ticket | None = None
    good_run: GoodRun | None = None  # to compare a failed job's output with
    own_run: GoodRun | None = None  # its output is read only when somebody asks
    attempts: tuple[AttemptSummary, ...] = ()  # all that the task has had, if it has had several
    remarks: tuple[str, ...] = ()  # sentences on what the pool knows of its node
    dialect: Dialect | None = None  # of its job file
    is_at_site: bool = False
    is_dag: bool = False
    pid: int | None = None  # of a process that jobwise attached to
    as_submitted: Context | None = None  # with the job's own variables; only for a comparison


class SharedValue(Value, frozen=True):
    """Every one of some failed jobs had this value of a parameter, or this circumstance."""

    name: str
    value: str
    failed: int
    completed: int  # jobs with the same value that did not fail


class FailureGroup(Value, frozen=True):
    """Jobs or tasks that failed for one reason."""

    count: int
    indices: tuple[int, ...]  # of the first few, in an array
    example: Evidence
    shared: tuple[SharedValue, ...] = ()
    jobs: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()  # sentences: the node or the time that they share
    rerun: str | None = None  # a command for just these


class SuspectDevice(Value, frozen=True):
    """A node or card on which jobs fail that do not elsewhere."""

    device: str
    evidence: str  # a sentence


class GroupedEvidence(Value, frozen=True):
    """An array, or any other jobs that are explained together."""

    job: str  # empty unless it is one array
    name: str
    counts: dict[str, int]  # tasks in each state
    groups: tuple[FailureGroup, ...] = ()  # tasks whose cause is not `ok`, largest group first
    ungrouped: int = 0  # such tasks beyond the groups listed
    waiting: Waiting | None = None
    resources: Resources | None = None
    usage: Usage = Usage()  # the largest figures of any task
    shared: tuple[SharedValue, ...] = ()  # by all the tasks that failed
    title: str | None = None  # in place of "Job 12"
    noun: str = "task"
    suspects: tuple[SuspectDevice, ...] = ()
    notes: tuple[str, ...] = ()
    advice: tuple[str, ...] = ()


def with_cores_in(folder: str, step: Step) -> Step:
    """The step with its cores in `folder`, which has been moved or is mounted elsewhere here."""
    snapshots = tuple(
        replace(one, core=one.core and os.path.abspath(f"{folder}/{os.path.basename(one.core)}"))
        for one in step.trace.snapshots
    )
    return replace(step, trace=replace(step.trace, snapshots=snapshots))

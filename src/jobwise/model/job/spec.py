"""`JobSpec`, the only description of a job, whichever way it came in.

Commands, paths and variables are bytes, as the kernel has them, so that none is ever altered.
"""

from typing import Literal

from jobwise.model.base import Value
from jobwise.model.job.arrays import Array
from jobwise.model.job.context import Context
from jobwise.model.job.grids import Grid
from jobwise.model.job.placeholders import InCode

DISCARD = b"/dev/null"
SHARE_BY_MEMORY = 0.001  # as a number of GPUs: so much of a card as `gpu_memory` is
WITH_CTRL_C = "with Ctrl-C"  # how an attached job is cancelled from its keyboard
Until = Literal["completed", "ended", "failed", "started"]
Event = Literal["start", "end", "failure", "stuck"]
# The one list of schedulers. `dialects.description` says what each needs.
Dialect = Literal["htcondor", "pbs", "gridengine", "lsf", "slurm"]


class Transfer(Value, frozen=True):
    """Files to copy into a scratch directory and back. Relative paths start at the job's `cwd`."""

    always: bool = True  # otherwise only to a node that cannot see the job's directory
    executable: bytes | None = None
    inputs: tuple[bytes, ...] = ()  # `dir/` means the contents of `dir`
    outputs: tuple[bytes, ...] | None = None  # None: new and changed files at the top level
    remaps: dict[bytes, bytes] = {}
    keep_paths: bool = False  # relative paths keep their folders
    only_on_success: bool = False
    on_eviction: bool = False  # the outputs of an evicted run are given to the next
    checkpoints: tuple[bytes, ...] | None = None  # None: as `outputs`


class Batch(Value, frozen=True):
    """One `queue` statement, unexpanded: `count` tasks for each row, or in all if it has none."""

    macros: dict[bytes, bytes]  # names in lower case
    count: int = 1
    variables: tuple[bytes, ...] = ()
    rows: tuple[bytes, ...] = ()
    first_row: int = 0  # rows that a slice chose keep their numbers
    row_step: int = 1

    @property
    def size(self) -> int:
        return self.count * (len(self.rows) if self.variables else 1)


class Condor(Value, frozen=True):
    """What only HTCondor asks for, as ClassAd text. With `batches`, the rest is of task 0."""

    batches: tuple[Batch, ...] = ()
    is_complete: bool = False  # it has one task, whose values do not depend on its id or node
    requirements: str | None = None
    rank: str | None = None
    policy: dict[str, str] = {}  # by attribute name: OnExitHold, PeriodicRemove and so on
    attributes: dict[str, str] = {}  # the job's own, which those expressions may use
    transfer: Transfer | None = None
    event_log: bytes | None = None
    starts_held: bool = False  # by its file, which unlike `--hold` its policy may undo
    parallel: bool = False  # the command runs once for each rank
    wait_for_all: bool = False  # otherwise a parallel job ends with its node 0
    retry_memory: tuple[int, ...] = ()  # bytes, for each new attempt after running out
    checkpoint_exit_code: int | None = None  # it has saved its state, and is to start again


class Resources(Value, frozen=True):
    cpus: int = 1  # for each rank
    ranks: int | None = None
    memory: int | None = None  # bytes on each node
    time_limit: float | None = None  # seconds
    nodes: int | None = None  # None: as many as the ranks need
    ranks_per_node: int | None = None  # at most
    spare_cpus: int = 0  # on each node, beyond those of its ranks
    memory_per_cpu: int | None = None  # bytes; decides only where `memory` is None
    gpus: float = 0  # on each node
    gpus_per_rank: int = 0  # decides only where `gpus` is 0
    exclusive: bool = False  # no other job shares its nodes
    gpu_type: str | None = None  # words in the card's name
    gpu_memory: int | None = None  # bytes, of each card or of its share of one
    only_on: tuple[str, ...] = ()  # patterns for nodes' names
    never_on: tuple[str, ...] = ()
    including: tuple[str, ...] = ()  # names of nodes that it must have, beside any others
    features: tuple[tuple[str, ...], ...] = ()  # a node needs one name out of each term

    @property
    def total_cpus(self) -> int:
        return self.cpus * self.total_ranks + self.spare_cpus * (self.nodes or 1)

    @property
    def total_ranks(self) -> int:
        return self.ranks or self.nodes or 1


class Dependency(Value, frozen=True):
    job: int
    until: Until = "completed"
    index: int | None = None  # one task of an array, rather than all of it
    name: str | None = None  # instead of `job`: the owner's earlier jobs that match this glob
    paired: bool = False  # each task waits for the task with the same index


class Script(Value, frozen=True):
    """A job file as it was when submitted. It runs in place of `argv[0]`."""

    text: bytes
    interpreter: tuple[bytes, ...]
    login: bool = False  # the owner's profile is read first


class Exports(Value, frozen=True):
    """How a job file chose its environment, so that another scheduler can be asked for the same."""

    everything: bool = False
    copied: tuple[bytes, ...] = ()  # names, taken from the submitting shell
    assigned: tuple[bytes, ...] = ()  # names, whose values the file gave


class WarningSignal(Value, frozen=True):
    name: str  # such as "USR1"; numbers differ between machines
    lead: float  # seconds before the time limit
    script_only: bool = False  # rather than every process of the job
    handlers_only: bool = False  # spare the processes that it would only kill


class Terminal(Value, frozen=True):
    """The terminal of an attached `run`, for which the job gets one of its own."""

    stdout: bool  # whether that stream goes to it
    stderr: bool
    rows: int
    columns: int
    modes: tuple[int, ...]  # as `tcgetattr` has them, up to the special characters
    characters: bytes


class SiteRequest(Value, frozen=True):
    """What only an outside scheduler can act on."""

    queue: str | None = None
    account: str | None = None
    directives: tuple[str, ...] = ()  # others that have no effect here, in the job's dialect
    on: str | None = None  # the site to hand the job to: a dialect, or a name from `site add`
    flags: tuple[str, ...] = ()  # further words for that site's submit command
    overridden: tuple[str, ...] = ()  # the options on placement that were laid over its file


class Stamp(Value, frozen=True, array_like=True):
    """A program's file as it was at submit."""

    path: bytes
    size: int
    modified: int  # in nanoseconds
    at: float


class Notification(Value, frozen=True):
    """Somebody to tell. A webhook's URL is a secret."""

    to: str  # a mail address, a webhook's URL, or "me"
    events: tuple[Event, ...] = ("end",)
    by_directive: bool = False  # so it lapses where there is no way to send mail


class JobSpec(Value, frozen=True):
    """A job. In `argv`, `{index}`, `{item}` and the names in `grid` stand for a task's values.

    In `stdout` and `stderr`, `%j` is the job, `%a` the index and `%%` a percent sign. Relative
    paths start at `cwd`.

    A job with a `dialect` or a `script` came from a file, and `dialects.runtime.prepare` says how
    each of its tasks starts. With a `dialect`, `argv` has placeholders only in a sweep, an unnamed
    stream gets that dialect's default, and names may use every pattern of `dialects.patterns`.
    """

    name: str
    argv: tuple[bytes, ...]
    cwd: bytes
    env: dict[bytes, bytes]
    submitter: Context  # the submitting shell; the job gets its limits and umask
    resources: Resources = Resources()
    stdout: bytes | None = None  # None: the attached `run`, else jobwise-ID.out
    stderr: bytes | None = None  # None: the attached `run`, else with stdout
    attach: str | None = None  # the socket at which `run` lends its standard streams
    array: Array | None = None
    after: tuple[Dependency, ...] = ()
    retries: int = 0
    retry_memory_factor: float | None = None  # how much more a retry gets after running out
    record: bool = True
    hold: bool = False
    dialect: Dialect | None = None
    script: Script | None = None
    exports: Exports | None = None
    stdin: bytes | None = None  # None: the attached `run`, else nothing
    join_streams: bool = False  # stderr goes with stdout, whatever the dialect's default
    append_stdout: bool = False
    append_stderr: bool = False
    umask: int | None = None  # None: the submitter's
    warning: WarningSignal | None = None
    site: SiteRequest = SiteRequest()
    condor: Condor | None = None
    container: bytes | None = None  # an image to run in
    on_end: bytes | None = None  # a shell command, run at the job's end with its explanation
    requeue_at_limit: int = 0  # new attempts for a task that is stopped at its time limit
    grid: Grid = ()  # with `array`, which has a task for each combination
    launcher_words: int = 0  # the start of `argv` that `--mpi` added; not for a container
    terminal: Terminal | None = None
    is_shell: bool = False  # a person types commands into it
    in_code: tuple[InCode, ...] = ()  # the placeholders of `argv` whose values are quoted
    programs: tuple[Stamp, ...] = ()  # that its command or its script names
    expect: tuple[bytes, ...] = ()  # texts, without which in its output it has failed
    expect_files: tuple[bytes, ...] = ()  # that it must write
    notify: tuple[Notification, ...] = ()
    begins_at: float | None = None  # it starts no sooner
    preemptible: bool = False
    dag: bytes | None = None  # the file that it runs, beside the server and with no CPU of its own
    node_of: int = 0  # the job of the DAG that submitted it
    stop_if_stuck: float | None = None  # seconds

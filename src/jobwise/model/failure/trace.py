"""What the recorder saw in one tree of processes. Times are seconds since the epoch."""

from typing import Literal

from jobwise.model.base import Value
from jobwise.model.job.mpi import Family


class Variable(Value, frozen=True):
    name: str
    value: str  # as the language would print it; a null pointer is "NULL"


class Frame(Value, frozen=True):
    function: str | None = None
    file: str | None = None
    line: int | None = None
    module: str | None = None  # path of the program or library
    offset: int | None = None  # the address as addr2line takes it for that module
    source: str | None = None  # the text of the line
    variables: tuple[Variable, ...] = ()


# What the kernel says that a thread waits for. timed: it will wake by itself, or a person may type.
Wait = Literal["timed", "lock", "disk"]


class Stack(Value, frozen=True):
    """One thread, innermost frame first. A crash starts at its fault, not in a handler for it."""

    thread: int
    frames: tuple[Frame, ...] = ()
    python_frames: tuple[Frame, ...] = ()
    truncated: bool = False  # there were more frames than we unwind
    # The rest is known only of a sample.
    wait: Wait | None = None
    asleep_since: float | None = None  # by the node's own clock; a sample does not count as waking
    checksums: tuple[int, ...] = ()  # of each frame's registers and bytes


class Process(Value, frozen=True):
    pid: int
    parent: int | None = None
    executable: str | None = None
    argv: tuple[str, ...] = ()
    rank: int | None = None  # from its MPI launcher's variables
    world: int | None = None  # the number of ranks, by the same
    launcher: Family | None = None  # by the same
    node: str | None = None  # set when the steps of several nodes are read together
    is_worker: bool = False  # its rank is from RANK, as under torchrun, and it is no MPI process
    secrets: tuple[str, ...] = ()  # from its own environment, to be hidden in whatever is shown


class Signal(Value, frozen=True):
    number: int
    code: int | None = None  # si_code: above zero for a fault, else sent by a process
    address: int | None = None
    sender: Process | None = None
    sent_from: Literal["itself", "job", "jobwise", "outside"] | None = None


class Region(Value, frozen=True):
    """A line of /proc/PID/maps."""

    start: int
    end: int
    permissions: str = ""
    path: str | None = None


class Snapshot(Value, frozen=True):
    """One process at one moment.

    `fatal`: the signal ended it. `handled`: it caught a fault and then exited with an error, as
    under AddressSanitizer. `signalled`: it was told from outside the job to stop. `sample`: we
    looked while it ran.
    """

    process: Process
    at: float
    reason: Literal["fatal", "handled", "signalled", "sample"]
    signal: Signal | None = None  # the original fault, where a handler raised it again
    stacks: tuple[Stack, ...] = ()  # the signalled thread comes first
    stack_pointer: int | None = None
    stack_region: Region | None = None  # the mapping that holds, or held, that thread's stack
    fault_region: Region | None = None
    instruction: bytes = b""  # at the program counter, for SIGILL
    abort_message: str | None = None  # what glibc printed before it aborted
    errno: int | None = None  # in the signalled thread
    limits: dict[str, int] = {}  # its own soft limits, named as in Context
    virtual_peak: int | None = None
    resident: int | None = None
    cpu_seconds: float | None = None
    core: str | None = None  # path of the small core, on the node
    shared: bool = False  # `core` and the native frames are from an earlier crash there
    problem: str | None = None  # why stacks are missing or poor


# stream: its stdout or stderr, as far as it wrote that itself. job: the same, where that is the
# job's too. open: it was seen to have the file open. changed: it is near, and changed meanwhile.
FileKind = Literal["stream", "job", "open", "changed"]


class FileTail(Value, frozen=True):
    """The end of a text file, at the moment when a process failed."""

    path: str
    kind: FileKind
    text: str
    line: int = 0  # the number of its first; 0: not known


class Caller(Value, frozen=True):
    """The place in a user's script that started a process."""

    script: str | None  # None: the text after `-c`
    line: int | None  # None: several have that command
    source: str | None
    is_checked: bool  # the script acts on the command's failure, as with `if` or `||`
    is_subshell: bool = False  # the process is the script's shell itself, forked


# How far a rank had got with MPI. unused: it ran no MPI program, or never called MPI_Init.
# Under a stripped MPICH, an MPI program that never called MPI_Init is unfinalized.
MpiState = Literal["unused", "unfinalized", "finalized"]


class ProcessEnd(Value, frozen=True):
    """A process that was killed or exited with an error, or an MPI rank that ended in any way."""

    process: Process
    at: float
    exit_code: int | None = None
    signal: Signal | None = None
    resident: int | None = None
    began: float | None = None
    caller: Caller | None = None
    written: tuple[FileTail, ...] = ()
    is_piped: bool = False  # it wrote something, and its stderr was a pipe or a terminal
    was_interrupted: bool = False  # it had been asked to end, or had lost the reader of a pipe
    is_descendant: bool = False  # of a rank, whose number it has only inherited
    mpi: MpiState | None = None  # of a rank, where that can be told


class Untraced(Value, frozen=True):
    """Part or all of the job ran without the recorder."""

    reason: str  # completes "It ran untraced because ..."
    process: Process | None = None  # None: the whole job, or the rest of it


class Executed(Value, frozen=True):
    """A program that a job's command started, as in a script."""

    argv: tuple[bytes, ...]
    cwd: bytes
    env: dict[bytes, bytes]  # only the variables that choose software


class Trace(Value, frozen=True):
    """What the recorder saw. Each part is in order of time and bounded in length."""

    snapshots: tuple[Snapshot, ...] = ()
    ends: tuple[ProcessEnd, ...] = ()
    samples: tuple[tuple[Snapshot, ...], ...] = ()  # rounds, each over the whole tree
    untraced: tuple[Untraced, ...] = ()
    stopped: tuple[Snapshot, ...] = ()  # of torchrun's workers, as it stopped them
    files: tuple[str, ...] = ()  # the last that processes were seen to write before ending well
    executed: tuple[Executed, ...] = ()  # until the step's inventory is made of them
    in_mpi: dict[int, float] = {}  # until it is moved to the step's usage
    expected_failures: int = 0  # stands for `ends` in a job that is `ok`

    @property
    def complaints(self) -> int:
        """How many processes wrote something and failed."""
        return self.expected_failures + sum(bool(x.written or x.is_piped) for x in self.ends)

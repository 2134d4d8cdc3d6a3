"""What the readers found in a job's output or in a log. Rules use these, and never the text."""

from enum import StrEnum

from jobwise.model.base import Value
from jobwise.model.failure.causes import Cause
from jobwise.model.failure.trace import Frame
from jobwise.model.job.progress import Progress

SCHEDULERS = ("Slurm", "HTCondor", "PBS", "Maui", "Grid Engine", "LSF")
STATED = "text"  # the source of a passage that the general reader found
NOT_FINITE, VERSION, WARNING = "not-finite", "version", "warning"  # the sources of some details


class Role(StrEnum):
    """What a clue can say about the job's end."""

    VERDICT = "verdict"  # a scheduler's or the kernel's reason, which explains all else
    REASON = "reason"  # the process that said it ended for that reason
    CONSEQUENCE = "consequence"  # as a reason, but it also follows when something else has failed
    ERROR = "error"  # programs say it and go on
    HINT = "hint"  # it may be the reason, if the job is known to have failed
    CLOSING = "closing"  # how a failure ended, whatever began it
    SIGNAL = "signal"  # a process died of `signal`
    STATUS = "status"  # the whole job ended with `status` or `signal`
    SUCCESS = "success"  # the work was finished
    RESTART = "restart"  # the job was started afresh
    NOISE = "noise"  # alarming words that mean nothing
    PROGRESS = "progress"  # a counter, with the groups `done` and `total`
    STACK = "stack"  # `frames`
    DETAIL = "detail"  # a fault's address, the job's id, its program, or its last lines


FAILURES = (
    *(Role.VERDICT, Role.REASON, Role.CONSEQUENCE, Role.ERROR, Role.HINT),
    *(Role.CLOSING, Role.STATUS),
)


class Trait(StrEnum):
    """A particular that some rule needs to know."""

    LABELLED = "labelled"  # the program itself calls it an error
    DIRECT = "direct"  # it opens with its complaint, as a program's last words do
    ASIDE = "aside"  # it is a warning, information, source or closing words
    ROUTINE = "routine"  # a healthy run printed it too
    FINAL = "final"  # the run has failed, though the program goes on to end as usual
    USUAL = "usual"  # the cause holds unless the passage's own words name another
    UNCLASSED = "unclassed"  # general words gave its cause, or suggest another
    CAUGHT = "caught"  # the program caught the exception and printed it, so it may have gone on
    DEATH = "death"  # it only says that a process died of `signal`
    CRASH = "crash"  # a fault's signal: the rules for crashes give the cause
    QUOTA = "quota"  # the disk is full for this user only
    SHARED_MEMORY = "shared-memory"  # the disk is /dev/shm
    FILE_OR_COMMAND = "file-or-command"  # bash has the same words for either being missing
    OR_ITS_INTERPRETER = "or-its-interpreter"  # so has dash for a script and its #! line
    NOT_A_PROGRAM = "not-a-program"  # the file itself cannot run, whatever its #! line
    FROM_A_SHELL = "from-a-shell"  # a shell's own complaint, and no program's
    UNORDERED = "unordered"  # Hydra lists failed and killed ranks in any order
    COLLECTIVE = "collective"  # said by a library of collective operations
    DATA_LOADER = "data-loader"  # the death of PyTorch's loader `pid`
    READS_STDIN = "reads-stdin"  # standard input ran out
    HARDWARE = "hardware"  # no program's mistake can cause it


class Line(Value, frozen=True):
    number: int  # 0: not known
    text: str


class Clue(Value, frozen=True):
    """What some words mean if they are the reason for a failure. The ranker says if they are."""

    cause: Cause
    source: str  # the format: "loader", "shell", "python", "strerror", ...
    quote: tuple[str, ...]  # the words that were recognised
    role: Role = Role.REASON
    meaning: str | None = None  # a clause, with {who}; None: the rules have words for the cause
    advice: str | None = None
    signature: str | None = None  # its id
    passage: tuple[Line, ...] = ()  # the quote, with the lines that belong to it
    traits: tuple[Trait, ...] = ()
    subject: str | None = None  # the library, command, file, limit or exception that it is about
    detail: str | None = None
    speaker: str | None = None  # the program that names itself at the start of the line
    statuses: tuple[int, ...] = ()  # what that tool exits with after saying this; empty: unknown
    signal: int | None = None  # or the signal that it raises
    pid: int | None = None
    rank: int | None = None
    node: str | None = None
    status: int | None = None  # an exit status that it reports
    address: int | None = None  # of a fault
    code: int | None = None  # si_code
    stack_pointer: int | None = None
    frames: tuple[Frame, ...] = ()
    displacements: tuple[int | None, ...] = ()  # for each frame, the 0x70 of `function+0x70`
    lines_after: int = 0  # in its stream, without closing words
    work_after: int = 0  # of those lines, the ones that tell of no trouble
    excused: bool = False  # worded as a warning, followed by word of going on, or in a healthy run
    outlived: bool = False  # the text goes on to tell of finished work
    score: float = 0  # how much a passage looks like a stated reason
    repeats: int = 1  # times that it was said, up to numbers
    position: int = 0  # in characters, which orders the clues of one file
    until: int = 0  # the position of its last character
    file: str | None = None
    line: int = 0
    job: str | None = None  # in a log of many jobs


class Log(Value, frozen=True):
    """What was read from the logs of jobs that jobwise did not watch."""

    files: tuple[str, ...]
    clues: tuple[Clue, ...] = ()  # by file, then by position
    jobs: tuple[str, ...] = ()  # every job that the files are about, if they say
    notes: tuple[str, ...] = ()  # how the files were read
    title: str | None = None  # in place of "Job 12", such as a workflow's step
    secrets: tuple[str, ...] = ()  # that any line gives away, to be hidden in whatever is shown
    progress: Progress | None = None

"""`Diagnosis`: what the rules conclude from `Evidence`. Its strings hold users' text unescaped."""

from typing import Literal

from jobwise.model.base import Value
from jobwise.model.failure.trace import Frame
from jobwise.model.job.context import Difference
from jobwise.model.job.progress import Progress

# certain: recorded, or said by the tool that failed and borne out by the exit status.
# likely: the best reading of indirect evidence. possible: worth checking, and no more.
Confidence = Literal["certain", "likely", "possible"]


class Suggestion(Value, frozen=True):
    """A command to type next."""

    command: str
    purpose: str


class StackGroup(Value, frozen=True):
    """Ranks, processes or threads that were at the same place."""

    who: str  # "ranks 0, 2-3"
    where: str  # "in MPI_Recv at halo.c:52"
    count: int = 1
    frames: tuple[Frame, ...] = ()


class UsageReport(Value, frozen=True):
    """What the job used, beside what it asked for."""

    elapsed: float | None = None
    time_limit: float | None = None
    cpu_seconds: float | None = None
    cpus: int | None = None
    peak_memory: int | None = None
    memory_limit: int | None = None
    gpu_peak_memory: int | None = None
    gpu_use: float | None = None  # per cent


class Diagnosis(Value, frozen=True):
    cause: str
    summary: str  # one sentence that stands alone
    confidence: Confidence = "certain"
    signal: int | None = None
    rank: int | None = None
    node: str | None = None
    frames: tuple[Frame, ...] = ()
    evidence: tuple[str, ...] = ()  # the recorded facts behind the cause
    advice: tuple[str, ...] = ()
    also: tuple["Diagnosis", ...] = ()
    place: str | None = None  # such as "halo.c:88"
    message: str | None = None  # the program's words that gave the cause, with no file or line
    job: str | None = None  # the id, or a record's folder
    python_frames: tuple[Frame, ...] = ()  # the Python calls that led into `frames`
    quotes: tuple[str, ...] = ()  # the job's own words, a line each
    passages: tuple[tuple[str, ...], ...] = ()  # more of them that may matter, the best first
    signature: str | None = None  # the id of the one that gave the cause
    notes: tuple[str, ...] = ()  # what else a reader should know at once
    suggestions: tuple[Suggestion, ...] = ()
    stacks: tuple[StackGroup, ...] = ()
    differences: tuple[Difference, ...] = ()
    difference_lines: tuple[str, ...] = ()  # the same, with those alike gathered on one line
    usage: UsageReport | None = None
    progress: Progress | None = None
    hardware: str | None = None  # the fault, if it is one that no program can cause
    bad_nodes: tuple[str, ...] = ()  # and cards
    # Where many jobs are explained, `also` has one example of each group, with these set.
    count: int | None = None
    indices: tuple[int, ...] = ()
    jobs: tuple[str, ...] = ()
    shared: tuple[str, ...] = ()  # sentences
    rerun: str | None = None

    @property
    def groups(self) -> tuple["Diagnosis", ...]:
        return tuple(other for other in self.also if other.count is not None)

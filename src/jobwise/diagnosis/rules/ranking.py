"""Which of a log's messages is the root of the failure, and which only followed or meant nothing.

There is no record to hold a log against. So messages compete by weight, and those of one weight
by their order in the text; what a job can survive counts only near a failure or near the end.
"""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from jobwise.diagnosis.readers.page import FAR
from jobwise.diagnosis.readers.signals import in_status
from jobwise.diagnosis.rules import words
from jobwise.diagnosis.rules.clues import NO_GPU
from jobwise.model.causes import Cause
from jobwise.model.clues import SCHEDULERS, Clue, Role

FAULTS = (words.SIGSEGV, words.SIGBUS, words.SIGFPE, words.SIGILL, words.SIGXCPU, words.SIGXFSZ)
NEAR = 12  # lines
_LONG_AFTER = 100  # lines, after which a failure is another matter
_WEIGHTS = (Role.VERDICT, Role.REASON, Role.CONSEQUENCE, Role.ERROR, Role.CLOSING, Role.STATUS)
# Endings that say ever less. Any cause that is not here says more than all of them.
_VAGUE = (
    *(
        Cause.MPI_ERROR,
        Cause.MPI_ABORT,
        Cause.MPI_NO_FINALIZE,
        Cause.ABORTED,
        Cause.KILLED,
        Cause.NETWORK_FAILURE,
    ),
    *(Cause.UNCAUGHT_EXCEPTION, Cause.NONZERO_EXIT, Cause.UNKNOWN, Cause.WAITING),
)
_DATA_FILE = re.compile(r"\w\.(?!(?:sh|py|pl|R|x|exe?|out|bin)$)[A-Za-z]\w{0,5}$")
_CAN_GO_ON = ("python", "cuda", "mpi", "network", "runtime", "valgrind")


def signal_of(clue: Clue) -> int | None:
    """The signal that the message names, or that its exit status stands for."""
    if clue.source in ("glibc", "c++"):
        return None  # they go on to raise SIGABRT, but do not say so
    return clue.signal or in_status(clue.status or 0)


def is_death(clue: Clue) -> bool:
    plain = clue.role == Role.SIGNAL or clue.cause == Cause.NONZERO_EXIT
    return plain and signal_of(clue) is not None


def ranked(clues: Sequence[Clue]) -> list[Clue]:
    """The messages that may be the cause, the likeliest first."""
    said = [
        _classed(m) for m in _of_last_run(clues) if m.role in (*_WEIGHTS, Role.SIGNAL, Role.SUCCESS)
    ]
    succeeded = any(clue.role == Role.SUCCESS for clue in said)
    said = [clue for clue in said if clue.role != Role.SUCCESS and not clue.excused]
    failures = [clue for clue in said if not _survivable(clue)]
    succeeded = succeeded and not failures
    order = {id(clue): place for place, clue in enumerate(said)}
    counted = [m for m in said if not _survivable(m) or _borne_out(m, said, failures, succeeded)]
    keys = {id(m): (*_key(m, counted), order[id(m)]) for m in counted[:2000]}
    return sorted(counted[:2000], key=lambda clue: keys[id(clue)])


def _of_last_run(clues: Sequence[Clue]) -> Sequence[Clue]:
    """What a scheduler said of a run no longer counts once a later run has an outcome."""
    outcomes = [n for n, m in enumerate(clues) if m.source in SCHEDULERS and m.role != Role.RESTART]
    restarts = [n for n in range(max(outcomes, default=0)) if clues[n].role == Role.RESTART]
    if not restarts:
        return clues
    last = clues[restarts[-1]]
    return [
        clue for place, clue in enumerate(clues) if place > restarts[-1] or clue.file != last.file
    ]


def _classed(clue: Clue) -> Clue:
    if is_death(clue):
        number = signal_of(clue)
        if number in FAULTS:
            return replace(clue, role=Role.REASON, cause="crash", signal=number)
        cause = Cause.ABORTED if number in (words.SIGABRT, words.SIGTRAP) else Cause.KILLED
        return replace(clue, role=Role.CLOSING, cause=cause, signal=number)
    is_data = _DATA_FILE.search(clue.subject or "") or " cd: " in clue.quote[0]
    if clue.source == "shell" and _file_or_command(clue) and is_data:
        return replace(clue, cause=Cause.MISSING_FILE)
    return clue


def _survivable(clue: Clue) -> bool:
    stops = clue.cause in (Cause.MPI_ABORT, Cause.MPI_ERROR, Cause.MPI_NO_FINALIZE) or clue.signal
    return clue.role == Role.ERROR or (clue.source in _CAN_GO_ON and not stops)


def _borne_out(clue: Clue, said: Sequence[Clue], failures: Sequence[Clue], succeeded: bool) -> bool:
    vague = clue.source in ("strerror", "network")
    if succeeded:
        return clue.lines_after <= (0 if vague else 2) and not clue.outlived
    lines = [m.line - clue.line for m in failures[:200] if m.file == clue.file]
    if any(-NEAR <= gap <= NEAR for gap in lines):
        return not (clue.outlived and vague)
    # A script says that it has finished whatever became of its commands, unless work lies between.
    if clue.outlived and (vague or clue.lines_after > 1 or not clue.statuses):
        return False
    if clue.role == Role.ERROR:
        return clue.lines_after <= (NEAR if vague else 2 * NEAR)
    later = (m.line - clue.line for m in said[:2000] if m.file == clue.file)
    return clue.lines_after < FAR or any(0 < gap <= _LONG_AFTER for gap in later)


def _key(clue: Clue, others: Sequence[Clue]) -> tuple[float, float]:
    weight: float = _WEIGHTS.index(clue.role)
    cause = clue.cause
    if cause == "crash":
        # A scheduler's line about the end may be printed above the output that explains it.
        return weight, clue.source in SCHEDULERS or clue.status is not None
    if cause in NO_GPU and not clue.frames and any(m.cause == "crash" for m in others):
        return weight, 2  # ignoring the error is what crashed it
    if clue.role == Role.ERROR:
        if cause == Cause.DISK_FULL or (
            cause == Cause.OUT_OF_MEMORY and _just_before(clue, others)
        ):
            return 1, 0
        if clue.source in ("strerror", "network", "python") or _file_or_command(clue):
            return (4, 4.5) if _killed_later(clue, others) else (weight, 1 + _age(clue))
        return (4, 4.5) if _killed_later(clue, others) else (weight, 0)
    if clue.role in (Role.CLOSING, Role.STATUS):
        if cause == Cause.KILLED and any(_left_first(other, clue) for other in others):
            return 5, len(_VAGUE)
        return weight, _VAGUE.index(cause) if cause in _VAGUE else -1
    return weight, 0


def _file_or_command(clue: Clue) -> bool:
    """bash has the same words for a missing input and for a missing command's path."""
    return clue.cause == Cause.COMMAND_NOT_FOUND and "No such" in clue.quote[0]


def _age(error: Clue) -> float:
    """Of the errors that any program may print, the last run of them is the likeliest."""
    return error.lines_after // 6 / FAR


def _just_before(error: Clue, others: Sequence[Clue]) -> bool:
    return any(m.cause == "crash" and 0 <= m.line - error.line <= 3 for m in others)


def _killed_later(error: Clue, others: Sequence[Clue]) -> bool:
    """No error makes somebody else kill the job, unless a launcher is cleaning up after it."""
    killed = (
        m for m in others if m.cause == Cause.KILLED and m.source not in ("launcher", "ifort")
    )
    return error.cause != Cause.OUT_OF_MEMORY and error.lines_after > 3 and any(killed)


def _left_first(other: Clue, killed: Clue) -> bool:
    """Once a rank has failed, its launcher kills the rest. Hydra lists them in any order."""
    failed = other.cause == Cause.NONZERO_EXIT and other.role == Role.CLOSING
    return failed and (other.position < killed.position or "= " in killed.quote[0])

"""The ranker: which clue is the root of a failure, for recorded jobs and logs alike.

A witness says which clues count, and how surely. `Tier` alone says in what order.
"""

from collections.abc import Callable, Sequence
from enum import IntEnum, auto
from typing import NamedTuple

from jobwise.diagnosis.rules.output.clues import NO_GPU
from jobwise.model.failure.causes import Cause
from jobwise.model.failure.clues import SCHEDULERS, STATED, Clue, Role, Trait
from jobwise.model.failure.diagnosis import Confidence

Witness = Callable[[Clue], Confidence | None]
MOST_RANKED = 2000
_ONE_EVENT, _RECOVERED = 3, 12  # lines of work


class Tier(IntEnum):
    """A clue's place in the ranking. docs/failures/logs.md prints this table."""

    VERDICT = auto()  # a scheduler's or the kernel's, that memory ran out or a node failed
    FAILURE = auto()  # a crash, a known fatal message or a limit
    REPORTED_CRASH = auto()  # a scheduler may print that above the output which explains it
    IGNORED_GPU_ERROR = auto()  # ignoring it is what crashed the program
    STATED_AS_FATAL = auto()
    CONSEQUENCE = auto()  # a failed network, launch or transfer, or a cancellation
    ERROR = auto()  # that a program could have survived
    HINT = auto()  # a complaint just before the closing words
    CLOSING = auto()  # MPI_Abort, abort(), a kill
    ERROR_BESIDE_A_KILL = auto()  # no error makes somebody else kill the job
    WRAPPER = auto()  # a lost connection, or another process's exception or exit status
    STATUS = auto()
    CLEAN_UP = auto()  # the launcher killed the other ranks


class Candidate(NamedTuple):
    clue: Clue
    confidence: Confidence
    row: Tier


# Ways to end that say ever less. Any cause that is not here says more than all of them.
_ENDS = (Cause.MPI_ERROR, Cause.MPI_ABORT, Cause.MPI_NO_FINALIZE, Cause.ABORTED, Cause.KILLED)
_PASSED_ON = (
    *(Cause.NETWORK_FAILURE, Cause.UNCAUGHT_EXCEPTION, Cause.APPLICATION_ERROR),
    *(Cause.NONZERO_EXIT, Cause.UNKNOWN, Cause.WAITING),
)
_STOPPED = (Cause.CANCELLED, Cause.TIME_LIMIT, Cause.PREEMPTED)
_VAGUENESS = {cause: place for place, cause in enumerate((*_ENDS, *_PASSED_ON), 1)}
_ROWS = {Role.VERDICT: Tier.VERDICT, Role.CONSEQUENCE: Tier.CONSEQUENCE, Role.HINT: Tier.HINT}


def ranked(clues: Sequence[Clue], witness: Witness) -> list[Candidate]:
    """The clues, the likeliest root first. Ties go to the first in `clues`, as in the text."""
    counted = [(clue, sure) for clue in clues if (sure := witness(clue))][:MOST_RANKED]
    others = [clue for clue, _ in counted]
    return sorted((Candidate(clue, sure, _row(clue, others)) for clue, sure in counted), key=_order)


def _order(candidate: Candidate) -> tuple[int, ...]:
    clue, row = candidate.clue, candidate.row
    if row in (Tier.ERROR, Tier.HINT, Tier.ERROR_BESIDE_A_KILL):
        # The job recovered from those that work follows.
        lateness = (clue.work_after // _ONE_EVENT).bit_length()
        return row, lateness, is_in_passing(clue), Trait.USUAL in clue.traits
    if row == Tier.FAILURE:
        return row, clue.work_after > _RECOVERED and not (clue.signal or clue.source in SCHEDULERS)
    if row in (Tier.CLOSING, Tier.WRAPPER, Tier.STATUS):
        return row, _VAGUENESS.get(clue.cause, 0)
    return (row,)


def is_in_passing(error: Clue) -> bool:
    """Whether the clue is only an errno, which any program may print in passing."""
    return error.source in ("strerror", "network") and Trait.LABELLED not in error.traits


def _row(clue: Clue, others: Sequence[Clue]) -> Tier:
    match clue.role:
        case Role.REASON | Role.CONSEQUENCE if _ran_on_until_stopped(clue, others):
            return Tier.ERROR
        case Role.REASON:
            return _row_of_reason(clue, others)
        case Role.ERROR | Role.HINT if _is_beside_a_kill(clue, others):
            return Tier.ERROR_BESIDE_A_KILL
        case Role.ERROR:
            return Tier.FAILURE if _is_never_survived(clue, others) else Tier.ERROR
        case Role.CLOSING | Role.STATUS if _is_clean_up(clue, others) or _was_cut_off(clue, others):
            return Tier.CLEAN_UP
        case Role.STATUS if (clue.cause, clue.source) == (Cause.CANCELLED, "python"):
            return Tier.CONSEQUENCE  # Ctrl-C, as any other cancellation
        case Role.CLOSING:
            return Tier.WRAPPER if clue.cause in _PASSED_ON else Tier.CLOSING
    return _ROWS.get(clue.role, Tier.STATUS)


def _row_of_reason(clue: Clue, others: Sequence[Clue]) -> Tier:
    if clue.source == STATED:
        return Tier.STATED_AS_FATAL
    if Trait.CRASH in clue.traits and (clue.source in SCHEDULERS or clue.status is not None):
        return Tier.REPORTED_CRASH
    if clue.cause in NO_GPU and not clue.frames and any(Trait.CRASH in x.traits for x in others):
        return Tier.IGNORED_GPU_ERROR
    return Tier.FAILURE


def _ran_on_until_stopped(exception: Clue, others: Sequence[Clue]) -> bool:
    """The program printed it, and no process exited before the scheduler ended the job."""
    if Trait.CAUGHT not in exception.traits:
        return False
    causes = {x.cause for x in others}
    was_stopped = any(x.source in SCHEDULERS and x.cause in _STOPPED for x in others)
    return was_stopped and not causes & {Cause.NONZERO_EXIT, Cause.MPI_ABORT, Cause.ABORTED}


def _is_never_survived(error: Clue, others: Sequence[Clue]) -> bool:
    crashes = (other for other in others if Trait.CRASH in other.traits)
    if error.cause == Cause.OUT_OF_MEMORY:
        return any(0 <= crash.line - error.line <= _ONE_EVENT for crash in crashes)
    return error.cause == Cause.DISK_FULL


def _is_beside_a_kill(error: Clue, others: Sequence[Clue]) -> bool:
    """By anybody but a launcher that is cleaning up after it."""
    kills = (x for x in others if x.cause == Cause.KILLED and x.source not in ("launcher", "ifort"))
    survivable = error.cause not in (Cause.OUT_OF_MEMORY, Cause.DISK_FULL)
    is_apart = error.lines_after > 3 or error.role == Role.HINT
    return survivable and any(is_apart or _precedes(kill, error) for kill in kills)


def _precedes(kill: Clue, error: Clue) -> bool:
    """A script goes on after a kill, and misses what that command would have made."""
    return kill.source == "shell" and kill.file == error.file and kill.position < error.position


def _was_cut_off(abort: Clue, others: Sequence[Clue]) -> bool:
    """MPI itself aborts a rank whose connection has closed."""
    return abort.cause == Cause.MPI_ABORT and any(
        (x.cause, x.source, x.rank) == (Cause.NETWORK_FAILURE, "mpi", abort.rank)
        and x.position < abort.position
        for x in others
    )


def _is_clean_up(killed: Clue, others: Sequence[Clue]) -> bool:
    failed = (x for x in others if x.cause == Cause.NONZERO_EXIT and x.role == Role.CLOSING)
    return killed.cause == Cause.KILLED and any(
        rank.position < killed.position or Trait.UNORDERED in killed.traits for rank in failed
    )

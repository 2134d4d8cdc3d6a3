"""How sure a cause from text alone is.

It is more than `possible` only if a known message states it, the log ends with it, and nothing
else in the log offers another. docs/failures/logs.md has the same three tests as a table.
"""

from collections.abc import Sequence

from jobwise.diagnosis.rules.case import ONLY_THE_END
from jobwise.model.failure.causes import Cause
from jobwise.model.failure.clues import SCHEDULERS, STATED, Clue, Role, Trait
from jobwise.model.failure.diagnosis import Confidence

NEAR, FAR = 12, 40  # lines of work
SCRIPTS_END = 4  # lines that a script prints whatever became of its commands
_ANOTHER_RUN = 100  # lines of work, more than any scheduler's report has
# The program had a reason, in words that we have not classed or have not seen.
_GAVE_UP = (Cause.NONZERO_EXIT, Cause.MPI_ABORT, Cause.ABORTED, Cause.APPLICATION_ERROR)
_NAMES_NOTHING = (*ONLY_THE_END, Cause.APPLICATION_ERROR)
_STOPPED = (Cause.CANCELLED, Cause.TIME_LIMIT, Cause.PREEMPTED)


def confidence_in(clue: Clue, others: Sequence[Clue]) -> Confidence:
    """`others` are all the job's signs of failure, whether or not they count."""
    if clue.role == Role.VERDICT:
        return "certain"
    if not (_states_its_cause(clue) and _ends_the_log(clue)):
        return "possible"
    if any(_is_a_rival(other, clue) for other in others):
        return "possible"
    is_indirect = Trait.CAUGHT in clue.traits or (clue.status and clue.signal)
    is_distant = Trait.FINAL in clue.traits and clue.work_after >= FAR
    return "likely" if is_indirect or is_distant or clue.role == Role.ERROR else "certain"


def _states_its_cause(clue: Clue) -> bool:
    if clue.cause in _GAVE_UP or clue.source == STATED or Trait.UNCLASSED in clue.traits:
        return False
    if clue.source in SCHEDULERS:
        return True
    if clue.cause == Cause.UNCAUGHT_EXCEPTION and _passes_on(clue):
        return False
    if clue.role == Role.ERROR:
        return bool(clue.statuses) and Trait.FILE_OR_COMMAND not in clue.traits
    if clue.role == Role.CLOSING:
        return clue.cause in ONLY_THE_END
    return clue.role != Role.CONSEQUENCE


def _passes_on(exception: Clue) -> bool:
    """It tells of another process's failure, whose own words are not here."""
    return exception.role == Role.STATUS or Trait.DATA_LOADER in exception.traits


def _ends_the_log(clue: Clue) -> bool:
    if Trait.FINAL in clue.traits:
        return True
    if clue.source in SCHEDULERS:
        return clue.work_after < _ANOTHER_RUN or clue.role == Role.STATUS
    if clue.role == Role.ERROR:
        return clue.work_after == 0 and not clue.outlived
    return clue.work_after <= (SCRIPTS_END if clue.outlived else FAR if clue.signal else NEAR)


def _is_a_rival(other: Clue, clue: Clue) -> bool:
    """Whether a reader of the log might well take `other` for the cause instead."""
    if other.cause == clue.cause or _is_part_of(other, clue):
        return False
    gap = abs(other.work_after - clue.work_after) if other.file == clue.file else other.work_after
    is_earlier = other.file != clue.file or other.position < clue.position
    if other.cause in _NAMES_NOTHING or other.role in (Role.CLOSING, Role.STATUS):
        return False
    if clue.source in SCHEDULERS:
        return other.role == Role.REASON and is_earlier and gap <= SCRIPTS_END
    if other.source in SCHEDULERS and other.cause in _STOPPED:
        return not clue.signal  # no process is known to have ended before the job was stopped
    if other.role == Role.REASON and other.source != STATED:
        return is_earlier or gap > SCRIPTS_END or not other.signal
    if clue.cause == Cause.UNCAUGHT_EXCEPTION:
        return gap <= FAR
    return is_earlier and gap <= NEAR


def _is_part_of(other: Clue, clue: Clue) -> bool:
    """Two readings of one message, such as an error and the call that it names."""
    is_within = other.file == clue.file and any(x.number == other.line for x in clue.passage)
    return is_within and clue.cause != Cause.UNCAUGHT_EXCEPTION and Trait.DEATH not in clue.traits

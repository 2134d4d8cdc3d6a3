"""Which clues count when there is only text: what a job can survive must be near its end."""

from collections.abc import Sequence

from jobwise.diagnosis.rules.case import ONLY_THE_END
from jobwise.diagnosis.rules.ranking import MOST_RANKED, is_in_passing
from jobwise.model.failure.causes import Cause
from jobwise.model.failure.clues import FAILURES, SCHEDULERS, STATED, Clue, Role, Trait
from jobwise.model.failure.diagnosis import Confidence

NEAR, FAR = 12, 40  # lines of work
_LONG_AFTER = 100  # lines, after which a failure is another matter
_SCRIPTS_END = 4  # lines that a script prints whatever became of its commands
_CAN_GO_ON = (
    *("python", "cuda", "mpi", "network", "runtime", "valgrind", "program", "strerror"),
    STATED,
)
_ENDS_MPI = (Cause.MPI_ABORT, Cause.MPI_ERROR, Cause.MPI_NO_FINALIZE)
_SAYS_ONLY_HOW = (Cause.UNCAUGHT_EXCEPTION, Cause.NONZERO_EXIT)
# Causes whose words seldom mean anything else.
_PLAIN = (
    Cause.NOT_CONVERGED,
    Cause.NUMERICAL_INSTABILITY,
    Cause.LICENSE_UNAVAILABLE,
    Cause.OUT_OF_MEMORY,
)


class TextWitness:
    def __init__(self, clues: Sequence[Clue]) -> None:
        said = [clue for clue in clues if clue.role in FAILURES and not clue.excused]
        self._said = [clue for clue in said if clue.role != Role.HINT][:MOST_RANKED]
        self._failures = [clue for clue in self._said if not _is_survivable(clue)][:200]
        self._exited_well = not self._failures and any(
            clue.role == Role.SUCCESS and clue.status == 0 for clue in clues
        )

    def __call__(self, clue: Clue) -> Confidence | None:
        if clue.role not in FAILURES or clue.excused:
            return None
        if clue.role == Role.HINT:
            return "possible" if self._leads_to_the_end(clue) else None
        if _is_survivable(clue) and not self._was_not_survived(clue):
            return None
        return self._confidence(clue)

    def _was_not_survived(self, clue: Clue) -> bool:
        in_passing = is_in_passing(clue)
        if self._exited_well:
            return clue.lines_after <= (0 if in_passing else 2) and not clue.outlived
        if any(abs(other.line - clue.line) <= NEAR for other in self._of_file(clue)):
            return not (clue.outlived and in_passing)
        if clue.outlived and (in_passing or clue.work_after > _SCRIPTS_END):
            return False
        if clue.role in (Role.ERROR, Role.CLOSING):
            return clue.work_after <= (NEAR if in_passing or clue.source == STATED else 2 * NEAR)
        later = (x.line - clue.line for x in self._said if x.file == clue.file)
        reach = NEAR if Trait.CAUGHT in clue.traits else FAR
        return clue.work_after < reach or any(0 < gap <= _LONG_AFTER for gap in later)

    def _leads_to_the_end(self, hint: Clue) -> bool:
        """A mere complaint is a reason only where a program gave up straight after it."""
        if Trait.ASIDE in hint.traits or self._exited_well:
            return False
        said = (x for x in self._said if x.file == hint.file and x.cause != Cause.KILLED)
        ends = [x for x in said if x.role in (Role.CLOSING, Role.STATUS) and self(x)]
        reach = 0 if hint.cause == Cause.APPLICATION_ERROR else _SCRIPTS_END
        if any(
            hint.work_after - end.work_after <= reach for end in ends if end.until >= hint.position
        ):
            return True
        return Trait.DIRECT in hint.traits and hint.work_after <= 1 and not hint.outlived

    def _has_a_rival(self, clue: Clue) -> bool:
        """Another failure, which work sets apart from this one, or which ended a later run."""
        reasons = (x for x in self._said if x.role == Role.REASON and x.source != STATED)
        return any(
            other.cause != clue.cause
            and other.file == clue.file
            and (abs(other.work_after - clue.work_after) > _SCRIPTS_END or _is_a_rerun(clue, other))
            for other in reasons
        )

    def _may_hide_a_cause(self, clue: Clue) -> bool:
        """It says only how the job ended, and an error near it names a cause."""
        return clue.cause in _SAYS_ONLY_HOW and any(
            other.file == clue.file
            and other.cause not in (*_SAYS_ONLY_HOW, *ONLY_THE_END, Cause.APPLICATION_ERROR)
            and abs(other.work_after - clue.work_after) <= FAR
            for other in self._said
        )

    def _of_file(self, clue: Clue) -> list[Clue]:
        return [other for other in self._failures if other.file == clue.file]

    def _confidence(self, clue: Clue) -> Confidence:
        is_alone = all(other.cause == clue.cause for other in self._said)
        if clue.source == STATED:
            is_last = clue.work_after <= 1 and not clue.outlived
            return "likely" if is_last and clue.cause in _PLAIN else "possible"
        if self._may_hide_a_cause(clue):
            return "possible"
        if Trait.FINAL in clue.traits:
            return "certain" if clue.work_after < FAR else "likely"
        if clue.role == Role.ERROR:
            is_last = clue.work_after == 0 and not clue.outlived
            is_clear = clue.statuses and Trait.FILE_OR_COMMAND not in clue.traits
            return "likely" if is_last and is_clear else "possible"
        if clue.role == Role.CLOSING and clue.cause not in ONLY_THE_END:
            return "possible" if is_alone or clue.cause == Cause.APPLICATION_ERROR else "likely"
        if clue.role == Role.REASON and clue.source not in SCHEDULERS and self._has_a_rival(clue):
            return "possible"
        if _is_survivable(clue) and clue.work_after > NEAR:
            return "possible"
        is_indirect = Trait.CAUGHT in clue.traits or (clue.status and clue.signal)
        return "likely" if is_indirect else "certain"


def _is_a_rerun(first: Clue, later: Clue) -> bool:
    """One script has died twice, as in a file that `nohup` appends to."""
    if not (first.frames and later.frames) or first.position > later.position:
        return False
    is_python = first.source == later.source == "python" and first.rank is None
    return is_python and first.frames[-1].file == later.frames[-1].file


def _is_survivable(clue: Clue) -> bool:
    stops = clue.cause in _ENDS_MPI or clue.signal or Trait.FINAL in clue.traits
    return clue.role == Role.ERROR or (clue.source in _CAN_GO_ON and not stops)

"""Which clues count when there is only text: there must be a sign that the run ended by them."""

from collections.abc import Sequence

from jobwise.diagnosis.rules.output.sureness import FAR, NEAR, SCRIPTS_END, confidence_in
from jobwise.diagnosis.rules.ranking import MOST_RANKED, is_in_passing
from jobwise.model.failure.causes import Cause
from jobwise.model.failure.clues import FAILURES, SCHEDULERS, STATED, Clue, Role, Trait
from jobwise.model.failure.diagnosis import Confidence

_LONG_AFTER = 100  # lines, after which a failure is another matter
_LAST_WORDS = 3  # lines of work: the rest of a message, or output that was flushed on the way out
_CAN_GO_ON = (
    *("python", "cuda", "mpi", "network", "runtime", "valgrind", "program", "strerror"),
    STATED,
)
_ENDS_MPI = (Cause.MPI_ABORT, Cause.MPI_ERROR, Cause.MPI_NO_FINALIZE)
_TIDY_UP = ("rm", "rmdir", "slurmstepd")  # their complaints follow good runs too


class TextWitness:
    def __init__(self, clues: Sequence[Clue]) -> None:
        said = [clue for clue in clues if clue.role in FAILURES and not clue.excused]
        self._said = [clue for clue in said if clue.role != Role.HINT][:MOST_RANKED]
        self._failures = [clue for clue in self._said if not _is_survivable(clue)][:200]
        self._exited_well = not self._failures and any(
            clue.role == Role.SUCCESS and clue.status == 0 for clue in clues
        )
        self._has_another_reason = any(x.cause != Cause.NONZERO_EXIT for x in self._failures)
        self._has_ended_badly = bool(self._failures) or any(
            clue.role != Role.ERROR and clue.source != STATED and clue.work_after <= NEAR
            for clue in self._said
        )

    def __call__(self, clue: Clue) -> Confidence | None:
        if clue.role not in FAILURES or clue.excused:
            return None
        if _tidies_up(clue) and self._has_another_reason:
            return None
        if clue.cause == Cause.ENVIRONMENT_SETUP and self._ran_until_killed(clue):
            return None
        if clue.role == Role.HINT:
            return "possible" if self._leads_to_the_end(clue) else None
        if _is_survivable(clue) and not self._was_not_survived(clue):
            return None
        return confidence_in(clue, self._said)

    def _ran_until_killed(self, setup: Clue) -> bool:
        """The program started all the same, and no module makes anybody kill it."""
        later = [x for x in self._said if x.file == setup.file and x.position > setup.position]
        causes = {x.cause for x in later} - {Cause.ENVIRONMENT_SETUP, Cause.NONZERO_EXIT}
        return causes == {Cause.KILLED}

    def _was_not_survived(self, clue: Clue) -> bool:
        in_passing = is_in_passing(clue)
        if self._exited_well:
            return clue.lines_after <= (0 if in_passing else 2) and not clue.outlived
        if any(_is_beside(clue, x) for x in self._failures if x.file == clue.file):
            return not (clue.outlived and in_passing)
        if clue.outlived and (in_passing or clue.work_after > SCRIPTS_END):
            return False
        if not self._has_ended_badly:
            return _is_the_last_word(clue)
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
        reach = 0 if hint.cause == Cause.APPLICATION_ERROR else SCRIPTS_END
        if any(
            hint.work_after - end.work_after <= reach for end in ends if end.until >= hint.position
        ):
            return True
        is_plain = Trait.DIRECT in hint.traits or hint.cause == Cause.NOT_CONVERGED
        return is_plain and hint.work_after <= 1 and not hint.outlived


def _is_beside(clue: Clue, failure: Clue) -> bool:
    """A fatal error may be followed by a long dump, which is no work."""
    is_next = failure.line > clue.line and clue.work_after - failure.work_after <= 1
    is_fatal = clue.role == Role.REASON and clue.work_after < FAR
    return abs(failure.line - clue.line) <= NEAR or (is_fatal and is_next)


def _tidies_up(clue: Clue) -> bool:
    is_general = clue.source in (STATED, "strerror")
    return is_general and (clue.speaker or "").partition("-")[0] in _TIDY_UP


def _is_the_last_word(clue: Clue) -> bool:
    """Nothing else says that the job failed, so only its place at the end can."""
    is_general = clue.source in (STATED, "strerror")
    if _tidies_up(clue):
        return False
    if clue.outlived:  # by the one line that a script prints whatever happened
        return clue.work_after <= 1
    if clue.role not in (Role.ERROR, Role.CLOSING):
        return clue.work_after < (NEAR if is_general or Trait.CAUGHT in clue.traits else FAR)
    if not is_general:
        return clue.work_after <= NEAR
    is_slight = clue.repeats > 2 or Trait.ASIDE in clue.traits
    return clue.work_after <= (_LAST_WORDS - 1 if is_slight else _LAST_WORDS)


def _is_survivable(clue: Clue) -> bool:
    if clue.role == Role.ERROR:
        return True
    if clue.cause in _ENDS_MPI or clue.signal or Trait.FINAL in clue.traits:
        return False
    if (clue.source, clue.cause) == ("runtime", Cause.UNCAUGHT_EXCEPTION) and clue.subject:
        return False  # the runtime names the exception that ended the main thread: a crash
    is_a_message = clue.role in (Role.REASON, Role.CONSEQUENCE) and clue.source not in SCHEDULERS
    was_left_behind = clue.work_after > (NEAR if clue.outlived else _LONG_AFTER)
    return clue.source in _CAN_GO_ON or (is_a_message and was_left_behind)

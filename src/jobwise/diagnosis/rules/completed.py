"""A job that completed, and whose output says that it failed all the same."""

from jobwise.diagnosis.rules.case import Case, Finding
from jobwise.diagnosis.rules.clues import explain_clue
from jobwise.diagnosis.rules.quoting import quoted
from jobwise.diagnosis.rules.text_witness import NEAR
from jobwise.model.causes import Cause
from jobwise.model.clues import NOT_FINITE, SCHEDULERS, STATED, Clue, Role, Trait

_EXPECT = "`--expect TEXT` makes a job fail unless its output has the words of a good end."


def note_stated_failure(case: Case, finding: Finding) -> None:
    """The cause stays as it is, since no process bears the words out."""
    if said := next((clue for clue in case.clues if _is_fatal(case, clue)), None):
        other = explain_clue(case, said, "it")
        clause = "its output tells of a failure"
    elif said := next((clue for clue in case.clues if clue.source == NOT_FINITE), None):
        other = Finding(Cause.NUMERICAL_INSTABILITY, "its values turned to NaN or infinity")
        clause = other.clause
    else:
        return
    other.confidence, finding.quotes = "possible", quoted(said)
    finding.also.append(other)
    finding.advice += other.advice[:1]
    if finding.cause == Cause.OK:
        finding.clause = clause
        finding.advice += ["Check its results before you use them.", _EXPECT]


def _is_fatal(case: Case, clue: Clue) -> bool:
    if clue.excused or clue.source in SCHEDULERS or clue.role not in (Role.REASON, Role.ERROR):
        return False
    if (
        clue.signal or clue.statuses or clue.source == "sanitizer"
    ) and not case.step.trace.untraced:
        return False  # its process would have ended that way, and the recorder saw none that did
    if Trait.FINAL in clue.traits or clue.cause == Cause.NOT_CONVERGED:
        return clue.role == Role.REASON or clue.work_after <= NEAR
    if case.step.trace.complaints:
        return False  # the words may be those of a failure that the script expected
    is_stated = clue.source in (STATED, "program", "cuda") or Trait.LABELLED in clue.traits
    if clue.role == Role.ERROR:  # any program logs some and goes on
        return is_stated and clue.cause != Cause.APPLICATION_ERROR and clue.work_after <= 1
    return is_stated and clue.work_after <= NEAR

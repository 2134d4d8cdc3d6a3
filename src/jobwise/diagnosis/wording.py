"""A rule's finding as the `Diagnosis` that users get."""

from jobwise.diagnosis.rules.case import Finding
from jobwise.model.failure.causes import Cause
from jobwise.model.failure.diagnosis import Diagnosis

_CAUSE_NAMES: dict[str, str] = {
    Cause.NONZERO_EXIT: "non-zero exit",
    Cause.NULL_DEREFERENCE: "null dereference",
    Cause.UNKNOWN: "of unknown cause",
}


def cause_name(cause: str) -> str:
    return _CAUSE_NAMES.get(cause, cause.replace("-", " "))


def as_diagnosis(finding: Finding, summary: str) -> Diagnosis:
    return Diagnosis(
        cause=finding.cause.value,
        summary=summary,
        confidence=finding.confidence,
        signal=finding.signal,
        rank=finding.rank,
        node=finding.node or None,
        frames=finding.frames,
        evidence=tuple(finding.evidence),
        advice=tuple(finding.advice),
        also=tuple(as_diagnosis(other, _sentence(other)) for other in finding.also),
        place=finding.place,
        python_frames=finding.python_frames,
        quotes=tuple(finding.quotes),
        passages=tuple(finding.passages),
        signature=finding.signature,
        notes=tuple(finding.notes),
        stacks=finding.stacks,
    )


def _sentence(finding: Finding) -> str:
    clause = finding.clause
    if finding.cause == Cause.CANCELLED:
        clause = f"it was cancelled {clause}".rstrip()
    # A program's name keeps its case.
    if clause.startswith(("it ", "its ", "the ", "a ", "rank", "there ")):
        clause = clause[0].upper() + clause[1:]
    return clause + "."

"""The explanation of one job from its logs."""

from msgspec.structs import replace

from jobwise.diagnosis.rules import words
from jobwise.diagnosis.rules.case import as_diagnosis
from jobwise.diagnosis.rules.output.logged import judge_log
from jobwise.diagnosis.rules.stopped.progress import say_how_far
from jobwise.model.failure.causes import Cause
from jobwise.model.failure.clues import Log
from jobwise.model.failure.diagnosis import Diagnosis
from jobwise.model.failure.evidence import Evidence

_NO_END = "The log does not say how"
_CRASHES = (
    Cause.INVALID_MEMORY_ACCESS,
    Cause.NULL_DEREFERENCE,
    Cause.BUS_ERROR,
    Cause.ARITHMETIC_ERROR,
)
_RECORD_IT = (
    "To learn how and where it ends, put `jobwise record --` before the program in the job's "
    "script."
)
_RUNNING = " is running."


def diagnose_log(evidence: Evidence, log: Log) -> Diagnosis:
    told, ticket = _judged(evidence, log), evidence.ticket
    return replace(told, notes=(*told.notes, *(ticket.notes if ticket else ()), *log.notes))


def _judged(evidence: Evidence, log: Log) -> Diagnosis:
    finding, job = judge_log(evidence, log.clues), next(iter(log.jobs), None)
    title = log.title or (f"Job {job}" if job else "The job")
    if (ticket := evidence.ticket) and job:
        name = f" ({words.shortened(evidence.name, 40)})" if evidence.name else ""
        title = f"{ticket.scheduler} job {ticket.job}{name}"
        if job in ticket.running:
            so_far = () if finding.cause in (Cause.OK, Cause.UNKNOWN) else tuple(finding.quotes)
            notes = (f"It is at {log.progress.text}.",) if log.progress else ()
            told = Diagnosis(Cause.OK, title + _RUNNING, job=job, quotes=so_far, notes=notes)
            return replace(told, progress=log.progress)
        if job in ticket.waiting and finding.cause != Cause.UNSATISFIABLE_REQUEST:
            reason = f"{ticket.scheduler} says {ticket.waiting[job]!r}"
            return Diagnosis(Cause.WAITING, f"{title} is waiting: {reason}.", job=job)
    state = {Cause.OK: "completed", Cause.WAITING: "is waiting", Cause.CANCELLED: "was cancelled"}
    state |= {Cause.UNSATISFIABLE_REQUEST: "cannot start", Cause.LOST_EXIT_STATUS: "is lost"}
    summary = (
        f"{title} {state.get(finding.cause, 'failed')}{finding.clause and ': '}{finding.clause}."
    )
    if finding.cause == Cause.UNKNOWN and not finding.clause:
        which = title if ticket else title[0].lower() + title[1:]
        summary = f"{_NO_END} {which} ended: no failure was recognised, and no success."
    if finding.cause in (Cause.KILLED, Cause.LOST_EXIT_STATUS, Cause.HANG) or (
        finding.signal and not finding.frames and finding.cause in _CRASHES
    ):
        finding.advice.append(_RECORD_IT)
    if finding.cause == Cause.TIME_LIMIT and log.progress:
        finding.advice.clear()
        say_how_far(
            finding, log.progress, evidence.attempts[-1].seconds if evidence.attempts else None
        )
    progress = None if finding.cause == Cause.OK else log.progress
    return replace(as_diagnosis(finding, summary), job=job, progress=progress)


def state_of(diagnosis: Diagnosis) -> str:
    """The state of a log's job, or "unknown" if the log tells of no end."""
    if diagnosis.summary.startswith(_NO_END):
        return "unknown"
    if diagnosis.cause == Cause.OK:
        return "running" if diagnosis.summary.endswith(_RUNNING) else "completed"
    states: dict[str, str] = {Cause.WAITING: "pending", Cause.CANCELLED: "cancelled"}
    return states.get(diagnosis.cause, "failed")

"""The explanation of logs: of the one job that they tell of, or of many, by cause."""

from collections import Counter

from msgspec.structs import replace

from jobwise.diagnosis.rules import words
from jobwise.diagnosis.rules.case import as_diagnosis, cause_name
from jobwise.diagnosis.rules.output.logged import judge_log
from jobwise.model.failure.causes import Cause
from jobwise.model.failure.clues import Clue, Log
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
_FINE = (Cause.OK, Cause.WAITING)


def diagnose_log(evidence: Evidence, log: Log) -> Diagnosis:
    by_job: dict[str | None, list[Clue]] = {}
    for clue in log.clues:
        by_job.setdefault(clue.job, []).append(clue)
    ticket = evidence.ticket
    for task in log.jobs if ticket else ():
        by_job.setdefault(task, [])
    found = [_one(evidence, job, said) for job, said in by_job.items()]
    found = found or [_one(evidence, next(iter(log.jobs), None), [])]
    told = found[0] if len(found) == 1 else _many(found)
    return replace(told, notes=(*told.notes, *(ticket.notes if ticket else ()), *log.notes))


def _one(evidence: Evidence, job: str | None, clues: list[Clue]) -> Diagnosis:
    finding = judge_log(evidence, clues)
    title = f"Job {job}" if job else "The job"
    if (ticket := evidence.ticket) and job:
        name = f" ({words.shortened(evidence.name, 40)})" if evidence.name else ""
        alone = evidence.log and len(evidence.log.jobs) == 1
        title = f"{ticket.scheduler} job {ticket.job if alone else job}{name}"
        if job in ticket.running:
            so_far = () if finding.cause in (Cause.OK, Cause.UNKNOWN) else tuple(finding.quotes)
            return Diagnosis(Cause.OK, title + _RUNNING, job=job, quotes=so_far)
        if job in ticket.waiting and finding.cause != Cause.UNSATISFIABLE_REQUEST:
            reason = f"{ticket.scheduler} says {ticket.waiting[job]!r}"
            return Diagnosis(Cause.WAITING, f"{title} is waiting: {reason}.", job=job)
    state = {Cause.OK: "completed", Cause.WAITING: "is waiting", Cause.CANCELLED: "was cancelled"}
    state |= {Cause.UNSATISFIABLE_REQUEST: "cannot start", Cause.LOST_EXIT_STATUS: "is lost"}
    summary = (
        f"{title} {state.get(finding.cause, 'failed')}{finding.clause and ': '}{finding.clause}."
    )
    if finding.cause == Cause.UNKNOWN and not finding.clause:
        which = f"job {job}" if job else "the job"
        summary = f"{_NO_END} {which} ended: no failure was recognised, and no success."
    if finding.cause in (Cause.KILLED, Cause.LOST_EXIT_STATUS, Cause.HANG) or (
        finding.signal and not finding.frames and finding.cause in _CRASHES
    ):
        finding.advice.append(_RECORD_IT)
    return replace(as_diagnosis(finding, summary), job=job)


def _many(jobs: list[Diagnosis]) -> Diagnosis:
    """`2 of 40 jobs failed: 1 time limit (812), 1 out of memory (815).`"""
    silent = [job for job in jobs if job.summary.startswith(_NO_END)]
    failed = [j for j in jobs if j.cause not in _FINE and not j.summary.startswith(_NO_END)]
    counts = Counter(job.cause for job in jobs if job.cause in _FINE)
    running = sum(job.cause == Cause.OK and job.summary.endswith(_RUNNING) for job in jobs)
    others = {
        "completed": counts[Cause.OK] - running,
        "running": running,
        "waiting": counts[Cause.WAITING],
        "with no end in the log": len(silent),
    }
    rest = [f"{count:,} {what}" for what, count in others.items() if count > 0]
    if not failed:
        cause = Cause.OK if counts[Cause.OK] else Cause.WAITING if counts else Cause.UNKNOWN
        return Diagnosis(cause, f"None of {len(jobs):,} jobs failed: {words.listed(rest)}.")
    by_cause: dict[str, list[Diagnosis]] = {}
    for job in failed:
        by_cause.setdefault(job.cause, []).append(job)
    groups = sorted(
        by_cause.values(), key=lambda g: (g[0].cause in (Cause.CANCELLED, Cause.UNKNOWN), -len(g))
    )
    parts = [
        f"{len(group):,} {cause_name(group[0].cause)} "
        f"({', '.join(job.job or '?' for job in group[:3])}{', ...' if group[3:] else ''})"
        for group in groups
    ]
    return replace(
        groups[0][0],
        summary=f"{len(failed):,} of {len(jobs):,} jobs failed: {', '.join(parts)}.",
        job=None,
        advice=(),
        also=tuple(replace(group[0], count=len(group)) for group in groups),
        notes=(f"The others: {words.listed(rest)}.",) if rest else (),
    )

"""`diagnose`: the one way from evidence to an explanation.

It is pure, and quick enough to run for every task. Rules say what happened; this module words
the summary and adds what belongs to the job as a whole.
"""

import shlex
from collections.abc import Iterator
from itertools import groupby

import msgspec

from jobwise.diagnosis.differences import differences, summarise
from jobwise.diagnosis.log_engine import diagnose_log
from jobwise.diagnosis.readers.output import Knowledge, read_files, read_output
from jobwise.diagnosis.rules.case import Case, Finding, as_diagnosis, cause_name
from jobwise.diagnosis.rules.gpu_facts import add_gpu_facts, wants_a_card
from jobwise.diagnosis.rules.output.quoting import add_passages
from jobwise.diagnosis.rules.parallel.merging import merged
from jobwise.diagnosis.rules.parallel.mpi_facts import under_set_up
from jobwise.diagnosis.rules.parallel.nodes import with_failed_slots
from jobwise.diagnosis.rules.stopped import endings
from jobwise.diagnosis.rules.stopped.sites import judge_at_site
from jobwise.diagnosis.rules.verdict import judge
from jobwise.diagnosis.rules.waiting import waiting
from jobwise.diagnosis.rules.words import listed, shortened
from jobwise.diagnosis.signatures.library import built_in
from jobwise.model.failure.causes import Cause
from jobwise.model.failure.diagnosis import Diagnosis, Suggestion, UsageReport
from jobwise.model.failure.evidence import (
    Evidence,
    total_usage,
)
from jobwise.model.job.context import Difference
from jobwise.model.job.spec import Resources
from jobwise.model.ranges import in_ranges
from jobwise.model.text import first_few
from jobwise.model.units import format_duration

# Causes that a difference between the shell and the job cannot explain.
_NOT_THE_CONTEXT = frozenset(
    {
        Cause.OK,
        Cause.WAITING,
        Cause.CANCELLED,
        Cause.KILLED,
        Cause.TIME_LIMIT,
        Cause.LOST_EXIT_STATUS,
        Cause.NODE_FAILURE,
    }
)
MAX_VALUE_LENGTH = 60
MOST_ATTEMPTS_TOLD = 4


def diagnose(evidence: Evidence, knowledge: Knowledge | None = None) -> Diagnosis:
    """Explains the evidence. By default, with the built-in signatures and no healthy run."""
    if evidence.log is not None and not evidence.steps:
        return diagnose_log(evidence, evidence.log)
    job = evidence.job or evidence.folder
    title = title_of(evidence.job, evidence.name or evidence.command)
    if ticket := evidence.ticket:
        title = f"{ticket.scheduler} job {title_of(ticket.job, evidence.name).removeprefix('Job ')}"
    if evidence.pid:
        title = f"Process {title_of(str(evidence.pid), evidence.name).removeprefix('Job ')}"
    if not evidence.steps:
        return _not_started(evidence, title)
    step = merged(evidence.steps)
    knowledge = knowledge or Knowledge(built_in())
    case = Case(evidence, step, read_output(step.output, knowledge), read_files(step, knowledge))
    finding = under_set_up(case, judge_at_site(case, step.verdict) if step.verdict else judge(case))
    finding = with_failed_slots(case, finding)
    gpus = case.resources.gpus or case.resources.gpus_per_rank
    add_gpu_facts(case.named(finding.node), finding, gpus)
    if not (finding.passages or evidence.is_dag) and finding.cause not in (
        Cause.OK,
        Cause.CANCELLED,
    ):
        add_passages(finding, (), case.clues)
    finding.notes[:0] = (*evidence.remarks, *task_notes(evidence), *_other_attempts(evidence))
    if changed := evidence.steps[0].changed_programs:
        finding.notes.insert(0, f"{listed(changed)} changed after the job was submitted.")
    finding.notes += evidence.ticket.notes if evidence.ticket else ()
    summary = _summary(title, case, finding)
    context = case.named(finding.node).step.context
    found: tuple[Difference, ...] = ()
    if (
        evidence.submitter
        and context
        and not evidence.is_dag
        and finding.cause not in _NOT_THE_CONTEXT
    ):
        found = differences(evidence.submitter, context, gpu=wants_a_card(case, finding, gpus))
    return msgspec.structs.replace(
        as_diagnosis(finding, summary),
        job=job,
        differences=found,
        difference_lines=tuple(summarise([each for each in found if _matters(each, finding)])),
        suggestions=_comparison(evidence, finding)
        + _suggestions(
            job,
            finding,
            found if len(evidence.steps) == 1 else (),
            bundled=bool(context and context.censored),
        ),
        usage=_usage(case),
        progress=step.progress,
    )


def title_of(job: str | None, name: str | None) -> str:
    label = f" ({shortened(name, 40)})" if name else ""
    return f"Job {job}{label}" if job else f"The job{label}"


def _not_started(evidence: Evidence, title: str) -> Diagnosis:
    if evidence.cancelled:
        finding = endings.cancelled(evidence.cancelled)
        summary = f"{title} never started: it was cancelled {finding.clause}".rstrip() + "."
    elif evidence.waiting:
        asked = evidence.resources or Resources()
        finding = waiting(evidence.waiting, asked, evidence.job or "ID")
        summary = waiting_summary(title, finding)
    else:
        finding = Finding(Cause.UNKNOWN, "", "possible")
        summary = f"{title} left no record of how it ended."
    finding.notes += (*evidence.remarks, *_other_attempts(evidence))
    return msgspec.structs.replace(as_diagnosis(finding, summary), job=evidence.job)


def waiting_summary(title: str, finding: Finding) -> str:
    state = "is waiting" if finding.cause == Cause.WAITING else "can never start"
    return f"{title} {state}: {finding.clause}."


def _summary(title: str, case: Case, finding: Finding) -> str:
    step, clause = case.step, finding.clause
    elapsed = case.elapsed
    took = "" if elapsed is None else format_duration(elapsed)
    after = took and f" after {took}"
    if finding.cause == Cause.CANCELLED:
        return f"{title} was cancelled{clause and ' '}{clause}{after and ','}{after}."
    if case.running:
        state = f"has been running for {took}" if took else "is running"
        joint = ": " if finding.cause == Cause.OK else ", but "
    elif case.succeeded:
        state = "completed" + (took and f" in {took}")
        joint = ", but "
    elif step.launch_failure or (step.verdict and step.started_at is None):
        state, joint = "could not start", ": "
    elif any(part.lost is not None for part in case.evidence.steps):
        state, joint = "is lost", ": "
    elif step.stop and step.stop.grace is not None:
        state, joint = f"was stopped{after}", ": "
    elif step.stop and step.stop.reason == "cancelled":
        state, joint = f"was cancelled{after}", ", but before that "
    else:
        state, joint = f"failed{after}", ": "
    return f"{title} {state}{clause and joint}{clause}."


def _usage(case: Case) -> UsageReport | None:
    evidence, step, asked = case.evidence, case.step, case.evidence.resources
    if step.launch_failure:
        return None
    return UsageReport(
        elapsed=case.elapsed,
        time_limit=asked.time_limit if asked else None,
        cpu_seconds=step.usage.cpu_seconds,
        cpus=asked.total_cpus if asked and evidence.job else None,
        peak_memory=step.usage.peak_memory or None,
        memory_limit=asked.memory if asked else None,
        gpu_peak_memory=total_usage(evidence.steps).gpu_peak_memory,
        gpu_use=total_usage(evidence.steps).gpu_use,
    )


def _suggestions(
    job: str | None, finding: Finding, found: tuple[Difference, ...], *, bundled: bool
) -> tuple[Suggestion, ...]:
    if job is None or bundled:  # nothing is run or opened on a bundle's word
        return ()
    name, suggestions = shlex.quote(job), []
    if found:
        which = "that difference is" if len(found) == 1 else "those differences are"
        suggestions.append(Suggestion(f"jobwise bisect {name}", f"test whether {which} the cause"))
    if finding.has_core:
        suggestions.append(Suggestion(f"jobwise debug {name}", "open the snapshot in gdb"))
    return tuple(suggestions)


def _comparison(evidence: Evidence, finding: Finding) -> tuple[Suggestion, ...]:
    job, good = evidence.job or "", evidence.good_run
    if finding.cause in (Cause.OK, Cause.CANCELLED) or (
        evidence.submitter and evidence.submitter.censored
    ):
        return ()
    if any(one.state == "completed" for one in evidence.attempts[: evidence.attempt - 1]):
        return (Suggestion(f"jobwise diff {job}", "see what has changed since it completed"),)
    if good and good.job.partition(".")[0] != job.partition(".")[0]:
        purpose = f"see what has changed since job {good.job} completed"
        return (Suggestion(f"jobwise diff {good.job} {job}", purpose),)
    return ()


def _matters(difference: Difference, finding: Finding) -> bool:
    """A library that is known to be missing leaves only the question of where it is looked for."""
    if finding.cause == Cause.MISSING_LIBRARY and finding.confidence == "certain":
        return difference.name == "LD_LIBRARY_PATH" or difference.kind in ("system", "directory")
    return difference.name != finding.place


def task_notes(evidence: Evidence) -> tuple[str, ...]:
    settings = [setting_text(name, value) for name, value in evidence.parameters.items()]
    return (f"This task has {listed(settings, most=12)}.",) if settings else ()


def setting_text(name: str, value: str) -> str:
    return f"{name}{' ' if ' ' in name else '='}{shortened(value, MAX_VALUE_LENGTH)}"


def _other_attempts(evidence: Evidence) -> Iterator[str]:
    """`Attempts 1 and 2 failed on n1: out of memory.` for each run of attempts that ended alike."""
    numbered = (pair for pair in enumerate(evidence.attempts, 1) if pair[0] != evidence.attempt)
    runs = [
        list(run) for _, run in groupby(numbered, lambda x: (x[1].state, x[1].cause, x[1].nodes))
    ]
    if not runs:
        return
    parts = []
    for run in runs[-MOST_ATTEMPTS_TOLD:]:
        one, numbers = run[0][1], in_ranges(number for number, _ in run)
        how = one.state if one.cause in (None, Cause.OK) else cause_name(one.cause or "")
        where = f" on {first_few(one.nodes, 2)}" if any(one.nodes) else ""
        parts.append(f"{numbers}: {how}{where}")
    spent = format_duration(sum(one.seconds for one in evidence.attempts))
    which = f"This is attempt {evidence.attempt}" if evidence.steps else "It has run before"
    yield f"{which}; all took {spent}. The others were {'; '.join(parts)}."

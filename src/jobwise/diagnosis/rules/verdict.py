"""Weighs all findings about one job, and puts the root before its consequences."""

import os

from jobwise.diagnosis.rules import setup, words
from jobwise.diagnosis.rules.case import Case, Finding
from jobwise.diagnosis.rules.dags import of_dag
from jobwise.diagnosis.rules.output import exits, own_words
from jobwise.diagnosis.rules.parallel import left_waiting, nodes, ranks, torchrun
from jobwise.diagnosis.rules.parallel.loaders import is_about_a_loader, under_dead_loader
from jobwise.diagnosis.rules.parallel.merging import SKEW
from jobwise.diagnosis.rules.signals.crashes import crashes
from jobwise.diagnosis.rules.stopped import endings, progress
from jobwise.diagnosis.rules.stopped.hangs import activity
from jobwise.diagnosis.rules.stopped.limits import (
    LIMITS_THAT_MATTER,
    blame_process_limit,
    limit_name,
    limit_value,
)
from jobwise.model.failure.causes import Cause
from jobwise.model.units import format_duration

_SETUID_STARTER = "/starter-suid"  # of Apptainer and Singularity
_ROUND_SETUID = (
    "To record inside the container, start it without setuid, by `apptainer exec --userns` or "
    "`--env APPTAINER_USERNS=1`; or install jobwise in the image, and use `jobwise record` there."
)


def judge(case: Case) -> Finding:
    if failure := case.step.launch_failure:
        return setup.launch_failed(case, failure)
    if of_nodes := of_dag(case):
        return of_nodes
    faults, ending = _faults(case), _ending(case)
    if faults and not (ending and ending.cause == Cause.OUT_OF_MEMORY):
        finding = faults[0]
        finding.also += faults[1:]
        _relate(case, finding, ending)
    else:
        finding = left_waiting.under_first_failure(case, ending or _outcome(case))
        finding.also += faults
    finding = own_words.with_hidden_failure(case, finding)
    if finding.cause in (Cause.OK, Cause.EXPECTATION_UNMET) and not case.running:
        exits.note_stated_failure(case, finding)
    finding = nodes.under_other_nodes(case, finding)
    ranks.add_consequence(case, finding)
    left_waiting.mention_earlier_end(case, finding)
    ranks.doubt_if_unrecorded(case, finding)
    if follow := ranks.followers(case, finding):
        finding.notes.append(follow)
    if case.stalled and case.step.stop:
        finding.notes.append(
            f"jobwise ended the job {case.step.stop.detail}."
            if case.step.stop.detail
            else "mpirun was still hanging well after that, so jobwise ended the job."
        )
    endings.mention_warning(case, finding)
    _add_circumstances(case.named(finding.node), finding)
    return finding


def _faults(case: Case) -> list[Finding]:
    """Deaths that are a failure wherever in the job they happen, in order."""
    bereft = ranks.lost_a_peer(case)  # a transport may abort over that
    faults = [x for x in crashes(case) if not (x.signal == words.SIGABRT and x.rank in bereft)]
    faults += filter(None, (endings.killed_for_memory(case, step) for step in case.evidence.steps))
    # Between nodes the clocks cannot order a near tie, and an abort is how a rank loses its peer.
    doubt = SKEW if len(case.evidence.steps) > 1 else 0
    faults.sort(key=lambda fault: (fault.at or 0) + (doubt if fault.signal == words.SIGABRT else 0))
    faults = [fault for fault in faults if (fault.at or 0) <= case.interrupted_at]
    if (with_loader := under_dead_loader(case, faults)) is not faults:
        return with_loader
    if worker := torchrun.root_failure(case, faults):
        return [worker, *faults]
    # A rank that crashes because another has gone did not start the trouble.
    first = ranks.first_failed_rank(case)
    if faults and first and first.exit_code and (case.step.exit_code or case.stalled):
        another = faults[0].rank not in (None, first.process.rank)
        margin = doubt if first.process.node != faults[0].node else 0
        if another and first.at + margin < (faults[0].at or 0):
            faults.insert(0, exits.exited(case))
    return faults or list(filter(None, [exits.hidden_sanitizer_report(case)]))


def _ending(case: Case) -> Finding | None:
    """How something else cut the job short, if it did."""
    step = case.step
    if step.lost is not None:
        return endings.lost(case)
    if warned := endings.after_warning(case):
        return warned
    if step.stop is None and step.exit_code == 0 and not case.succeeded:
        return endings.not_whole(case)
    if step.stop is None:
        if case.succeeded or case.running or not (told := endings.told_to_stop(case)):
            return None
        told.stacks = activity(case).groups
        return told
    if case.stalled:
        return None
    if step.stop.reason == "cancelled":
        return endings.cancelled(step.stop)
    if step.stop.reason == "memory-limit":
        return endings.over_memory_limit(case)
    if step.stop.reason == "hang":
        return progress.stopped_as_stuck(case)
    return progress.time_limit(case)


def _outcome(case: Case) -> Finding:
    if case.running:
        return progress.still_running(case)
    if case.stalled and not ranks.first_failed_rank(case) and not exits.mpi_gave_up(case):
        if left := ranks.first_to_leave(case):
            return ranks.no_finalize(case, left, "mpirun went on waiting for the other ranks")
        if case.step.stop and case.step.stop.detail:
            return Finding(Cause.UNKNOWN, f"it was stopped {case.step.stop.detail}", "possible")
        return Finding(Cause.HANG, "mpirun hung after a rank had ended", "likely")
    if case.succeeded:
        if failed := ranks.overlooked(case):
            return exits.explained(case, failed)
        # MPICH sometimes exits 0 after it has killed the ranks that one left waiting.
        return ranks.left_early(case) or Finding(Cause.OK, "", node=case.step.node)
    if not exits.mpi_gave_up(case) and (killed := ranks.silent_abort(case) or endings.killed(case)):
        return killed
    if case.step.exit_code is None and not case.stalled:
        return Finding(Cause.UNKNOWN, "the record does not say how it ended", "possible")
    return own_words.exited(case)


def _relate(case: Case, fault: Finding, ending: Finding | None) -> None:
    """Say how a fault, which the job may have outlived, bears on the job's end."""
    step = case.step
    if ending:
        fault.also.append(ending)
        if fault.at and step.started_at and step.stop:
            when = format_duration(max(fault.at - step.started_at, 0))
            fault.notes.append(f"That was {when} into the run; the rest of the job went on.")
    elif case.running:
        fault.stacks = activity(case).groups
    elif case.succeeded:
        fault.notes.append(own_words.EXIT_0_NOTE)
        fault.advice.append(own_words.SET_E)
    elif (
        fault.at and fault.rank is None and step.exit_code not in (None, 128 + (fault.signal or 0))
    ):
        later = exits.exited(case)
        if later.cause not in (
            fault.cause,
            Cause.NONZERO_EXIT,
            Cause.APPLICATION_ERROR,
        ) and not is_about_a_loader(case, later):
            fault.also.append(later)
        fault.notes.append(f"The job's own exit status was {step.exit_code}.")


def _add_circumstances(case: Case, finding: Finding) -> None:
    step = case.step
    if step.leftovers:
        names = words.listed(sorted(set(step.leftovers)))
        finding.notes.append(f"Still running when the command ended: {names}.")
        if finding.cause == Cause.OK:
            finding.advice.append(
                "If their work matters, end the script with `wait`"
                + ("." if case.evidence.job else ", or use `jobwise record --wait-all`.")
            )
    if (lost := step.lost_output) and finding.place != lost.path:
        finding.notes.append(f"Output to {lost.path} was lost: {os.strerror(lost.errno)}.")
    if step.process_limit:
        blame_process_limit(case, finding, step.process_limit)
    if finding.cause in (Cause.OK, Cause.CANCELLED):
        return
    for name, (wanted, granted) in step.refused_limits.items():
        if name in LIMITS_THAT_MATTER:
            finding.notes.append(
                f"Your shell's limit on {limit_name(name)} is {limit_value(name, wanted)}, but "
                f"{step.node} could grant only {limit_value(name, granted)}."
            )
    if not finding.frames and (
        finding.signal or finding.cause in (Cause.NONZERO_EXIT, Cause.TIME_LIMIT)
    ):
        for part in step.trace.untraced[:2]:
            who = words.program(part.process) if part.process else "It"
            finding.notes.append(f"{who} ran untraced because {part.reason}, so there is no stack.")
            if part.process and (part.process.executable or "").endswith(_SETUID_STARTER):
                finding.advice.append(_ROUND_SETUID)

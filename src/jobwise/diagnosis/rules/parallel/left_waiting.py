"""A job that only waited, or failed second-hand, after one of its processes had failed."""

import re
from posixpath import basename

from jobwise.diagnosis.rules import words
from jobwise.diagnosis.rules.case import Case, Finding
from jobwise.diagnosis.rules.output import exits
from jobwise.diagnosis.rules.output.clues import explain_clue
from jobwise.diagnosis.rules.output.sureness import NEAR
from jobwise.diagnosis.rules.parallel import ranks
from jobwise.diagnosis.rules.stopped import endings
from jobwise.diagnosis.rules.stopped.hangs import activity
from jobwise.model.failure.causes import Cause
from jobwise.model.failure.clues import Role, Trait
from jobwise.model.failure.frames import mpi_call
from jobwise.model.failure.trace import Process

_PYTHON = re.compile(r"python[\d.]*")
_LOST_A_WORKER = ("BrokenProcessPool", "TerminatedWorkerError", "ProcessExitedException")
_ABORT_ON_EXCEPTION = "`python -m mpi4py SCRIPT` ends every rank when one of them raises."


def under_first_failure(case: Case, finding: Finding) -> Finding:
    """Puts the first failure ahead of `finding`, which tells how the job ended or stands."""
    has_waited = finding.cause in (Cause.HANG, Cause.TIME_LIMIT) or case.running
    if has_waited and activity(case).doing == "computing" and not _finalizing(case):
        return finding
    lost_one = any(clue.subject in _LOST_A_WORKER for clue in case.clues)
    root = _killed_worker(case) if has_waited or lost_one else None
    if root is None and has_waited:
        root = _ended_rank(case)
    if root is None and has_waited and (finding.cause == Cause.HANG or _finalizing(case)):
        root = _stated(case)
    if root is None:
        return finding
    if has_waited:
        if " waiting " not in root.clause:
            root.clause += ", and the rest of the job was left waiting"
        root.stacks = finding.stacks
    if case.running and case.evidence.job:
        root.advice.append(f"End it with `jobwise cancel {case.evidence.job}`.")
    elif not case.running:
        finding.advice = []
        root.also.append(finding)
    return root


def mention_earlier_end(case: Case, finding: Finding) -> None:
    """A rank may give up in silence over a lost peer. The record shows only who ended first."""
    if (end := ranks.gone_before(case, finding.rank)) is None:
        return
    if end.signal:
        earlier = endings.victim(case, end, words.who(end.process, case.step.node))
    else:
        earlier = ranks.no_finalize(case, end, f"rank {finding.rank} was still running")
    earlier.clause = f"before that, {earlier.clause}"
    finding.also = [earlier, *(x for x in finding.also if x.cause != Cause.MPI_NO_FINALIZE)]
    if not finding.is_explained:
        finding.confidence = "possible"
        finding.notes.append(f"It may only have given up because rank {earlier.rank} had gone.")
        finding.advice[:0] = earlier.advice


def _ranks_in_mpi(case: Case) -> list[tuple[Process, str | None]]:
    """Each rank of the last sample, with the call that it is in."""
    last = [s for one in case.step.trace.samples[-1:] for s in one if s.process.rank is not None]
    calls = ((s.process, mpi_call(s.stacks[0].frames) if s.stacks else None) for s in last)
    return [(process, call[1] if call else None) for process, call in calls]


def _finalizing(case: Case) -> list[Process]:
    """The ranks that have given up while others have not."""
    calls = _ranks_in_mpi(case)
    found = [process for process, call in calls if call == "MPI_Finalize"]
    return found if len(found) < len(calls) else []


def _ended_rank(case: Case) -> Finding | None:
    """srun lets the others wait for a rank that has gone, as MPICH's mpirun does in MPI_Init."""
    calls = {call for _, call in _ranks_in_mpi(case)} - {None}
    seen = activity(case)
    is_stuck = seen.doing == "mpi-deadlock" and not seen.could_be_trading
    is_starting = bool(calls) and calls <= {"MPI_Init", "MPI_Init_thread"}
    if not (is_stuck or is_starting) or (end := ranks.waited_for(case)) is None:
        return None
    if end.signal:
        return endings.victim(case, end, words.who(end.process, case.step.node))
    if end.exit_code:
        return exits.explained(case, end)
    if "MPI_Finalize" in calls:
        return None  # it may well have got through that call before them
    sequel = "the other ranks went on waiting in MPI"
    return ranks.no_finalize(case, end, sequel, is_shown=is_starting)


def _stated(case: Case) -> Finding | None:
    for clue in case.clues:
        is_fatal = clue.role == Role.REASON and Trait.CAUGHT not in clue.traits and not clue.excused
        if is_fatal and clue.work_after <= NEAR and Trait.ROUTINE not in clue.traits:
            left = next(iter(_finalizing(case)), None)
            finding = explain_clue(case, clue, words.who(left, case.step.node) if left else "it")
            finding.confidence = "likely"
            if left:
                finding.rank, finding.node = left.rank, left.node or case.step.node
                if clue.source == "python":
                    finding.advice.append(_ABORT_ON_EXCEPTION)
            return finding
    return None


def _killed_worker(case: Case) -> Finding | None:
    """Of `multiprocessing` or the like. A pool stops its own workers with SIGTERM."""
    trace = case.step.trace
    known = case.processes | {s.process.pid: s.process for last in trace.samples for s in last}
    for end in trace.ends:
        program, parent = end.process.executable or "", known.get(end.process.parent or 0)
        is_a_worker = (
            _PYTHON.fullmatch(basename(program)) and parent and parent.executable == program
        )
        if is_a_worker and end.signal and end.at < case.interrupted_at:
            sender = end.signal.sender
            if end.signal.sent_from != "jobwise" and not (
                sender and sender.pid == end.process.parent
            ):
                finding = endings.victim(
                    case, end, f"a worker of {words.who(parent, case.step.node)}"
                )
                finding.confidence = "likely"
                return finding
    return None

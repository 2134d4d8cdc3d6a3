"""Which rank of an MPI job failed first, and which were only stopped by the launcher.

Open MPI stops the others with SIGTERM, whose sender we see. MPICH uses SIGKILL, which names no
sender, and does so fast enough for their ends to be seen before the one that caused them.
"""

from jobwise.diagnosis.rules import words
from jobwise.diagnosis.rules.case import Case, Finding
from jobwise.diagnosis.rules.parallel import torchrun
from jobwise.diagnosis.rules.parallel.merging import SKEW
from jobwise.model.failure.causes import Cause
from jobwise.model.failure.clues import Clue, Role
from jobwise.model.failure.trace import ProcessEnd

CLEAN_UP = 3.0  # seconds in which a launcher stops the other ranks
REORDERED = 0.5
_AFTER_A_KILL = (None, words.SIGKILL, 128 + words.SIGKILL, 255)  # statuses of launchers
_PEER_GONE = (Cause.MPI_ERROR, Cause.NETWORK_FAILURE)


def _rank_ends(case: Case) -> list[ProcessEnd]:
    """A rank's own children inherit its number, and may fail harmlessly: they are left out."""
    ends = [end for end in case.step.trace.ends if end.process.rank is not None]
    ends = [end for end in ends if not end.process.is_worker]
    pids = {end.process.pid for end in ends}
    return [end for end in ends if end.process.parent not in pids and end.at < case.interrupted_at]


def _number(end: ProcessEnd) -> int | None:
    return end.signal.number if end.signal else None


def tells_of_a_lost_peer(said: Clue) -> bool:
    """Whether the words are about a lost peer, as a failed MPI call's are unless misused."""
    is_unexplained = said.cause == Cause.MPI_ERROR and said.role == Role.CLOSING
    return is_unexplained or said.cause == Cause.NETWORK_FAILURE


def lost_a_peer(case: Case) -> set[int]:
    """Ranks that gave up over a closed connection, after another had ended by itself."""
    ends = _rank_ends(case)
    cut_off = {said.rank for said in case.latest_clues if tells_of_a_lost_peer(said)}
    went = [
        end.at
        for end in ends
        if end.process.rank not in cut_off and (end.signal is None or _failed(end, ends))
    ]
    return {
        rank
        for end in ends
        if (rank := end.process.rank) is not None and rank in cut_off
        if went and min(went) <= end.at + SKEW
    }


def first_failed_rank(case: Case) -> ProcessEnd | None:
    """The first rank that failed by itself, or was killed by other than the launcher."""
    if not (ends := _rank_ends(case)):
        return torchrun.first_failed(case)
    bereft = lost_a_peer(case)
    failed = [end for end in ends if _failed(end, ends) and end.process.rank not in bereft]
    if not failed:
        return None
    # Between nodes the clocks cannot order a near tie. A rank that only complains of a failed MPI
    # call, or aborts, has then probably lost its peer.
    first = failed[0]
    tied = [e for e in failed if e.process.node != first.process.node and e.at - first.at <= SKEW]
    complained = {said.rank for said in case.latest_clues if said.cause in _PEER_GONE}
    return min(
        [first, *tied],
        key=lambda e: (e.process.rank in complained, _number(e) in (None, words.SIGABRT)),
    )


def _failed(end: ProcessEnd, ends: list[ProcessEnd]) -> bool:
    if end.signal is None:
        return bool(end.exit_code)
    if end.signal.number != words.SIGKILL:
        return not words.is_launcher(end.signal.sender)
    for other in ends:
        # The launcher's SIGTERM comes before its SIGKILL, never after.
        by_launcher = other.signal and words.is_launcher(other.signal.sender)
        earliest = 0 if by_launcher else -REORDERED
        if _number(other) != words.SIGKILL and earliest <= end.at - other.at <= CLEAN_UP:
            return False
    return True


def first_to_leave(case: Case) -> ProcessEnd | None:
    return next((end for end in _rank_ends(case) if end.exit_code == 0), None)


def left_early(case: Case) -> Finding | None:
    """The finding when a rank exited with status 0, and the launcher then stopped the rest."""
    ends = _rank_ends(case)
    bereft = lost_a_peer(case)
    stopped = next((end for end in ends if end.signal or end.process.rank in bereft), None)
    if stopped is None or first_failed_rank(case):
        return None
    before = [e for e in ends if e.exit_code == 0 and -REORDERED <= stopped.at - e.at <= CLEAN_UP]
    return no_finalize(case, before[0], "then stopped") if before else None


def no_finalize(case: Case, end: ProcessEnd, response: str) -> Finding:
    rank = end.process
    return Finding(
        Cause.MPI_NO_FINALIZE,
        f"{words.who(rank, case.step.node)} exited without calling MPI_Finalize",
        "likely",
        at=end.at,
        rank=rank.rank,
        node=rank.node or case.step.node,
        evidence=[f"It exited with status 0, and mpirun {response} the ranks that remained."],
        advice=["Look for an early exit or return: every rank must reach MPI_Finalize."],
    )


def silent_abort(case: Case) -> Finding | None:
    """The finding when MPICH's mpirun exits with an abort's code, and drops its message."""
    ends, status = _rank_ends(case), case.step.exit_code
    if status in _AFTER_A_KILL or {_number(end) for end in ends} != {words.SIGKILL}:
        return None
    launchers = (end for end in case.step.trace.ends if words.is_launcher(end.process))
    if not any(end.exit_code == status for end in launchers):
        return None
    return Finding(
        Cause.MPI_ABORT,
        "a rank called MPI_Abort, or one of its MPI calls failed",
        "likely",
        evidence=[f"mpirun killed every rank and exited with status {status}, as it does then."],
        notes=["The message that names the rank is not in the output: MPICH sometimes drops it."],
        advice=["Look for its reason at the end of the output, or run the job again."],
    )


def followers(case: Case, first: Finding) -> str | None:
    ends = _rank_ends(case)
    launcher = "mpirun" if ends else "torchrun"
    stopped = {
        end.process.rank
        for end in ends or torchrun.worker_ends(case)
        if end.process.rank is not None and end.process.rank != first.rank
        if end.signal and end.signal.number in (words.SIGTERM, words.SIGKILL)
        if end.signal.sent_from in (None, "job")
    }
    if first.rank is None or not stopped:
        return None
    verb = "was" if len(stopped) == 1 else "were"
    return f"{words.ranks(stopped).capitalize()} {verb} stopped by {launcher} afterwards."

"""Which rank of an MPI job failed first, and which were only stopped by the launcher.

Open MPI stops the others with SIGTERM, whose sender we see. MPICH uses SIGKILL, which names no
sender, and does so fast enough for their ends to be seen before the one that caused them.
"""

from jobwise.diagnosis.rules import words
from jobwise.diagnosis.rules.case import Case, Finding
from jobwise.model.trace import ProcessEnd

CLEAN_UP = 3.0  # seconds in which a launcher stops the other ranks
REORDERED = 0.5


def _rank_ends(case: Case) -> list[ProcessEnd]:
    """A rank's own children inherit its number, and may fail harmlessly: they are left out."""
    ends = [end for end in case.step.trace.ends if end.process.rank is not None]
    pids = {end.process.pid for end in ends}
    return [end for end in ends if end.process.parent not in pids and end.at < case.interrupted_at]


def _number(end: ProcessEnd) -> int | None:
    return end.signal.number if end.signal else None


def first_failed_rank(case: Case) -> ProcessEnd | None:
    """The first that failed by itself, or was killed by something other than the launcher."""
    ends = _rank_ends(case)
    reasons = [end.at for end in ends if _number(end) != words.SIGKILL]
    for end in ends:
        if end.signal is None:
            if end.exit_code:
                return end
        elif end.signal.number != words.SIGKILL:
            if not words.is_launcher(end.signal.sender):
                return end
        elif not any(-REORDERED <= end.at - at <= CLEAN_UP for at in reasons):
            return end
    return None


def left_early(case: Case) -> Finding | None:
    """A rank exited with status 0, and the launcher at once stopped the others."""
    ends = _rank_ends(case)
    stopped = next((end for end in ends if end.signal), None)
    if stopped is None or first_failed_rank(case):
        return None
    before = [e for e in ends if e.exit_code == 0 and -REORDERED <= stopped.at - e.at <= CLEAN_UP]
    if not before:
        return None
    rank = before[0].process
    return Finding(
        "mpi-no-finalize",
        f"{words.who(rank, case.step.node)} exited without calling MPI_Finalize",
        "likely",
        at=before[0].at,
        rank=rank.rank,
        node=case.step.node,
        evidence=["It exited with status 0, and mpirun then stopped the ranks that remained."],
        advice=["Look for an early exit or return: every rank must reach MPI_Finalize."],
    )


def followers(case: Case, first: Finding) -> str | None:
    stopped = {
        end.process.rank
        for end in _rank_ends(case)
        if end.process.rank is not None and end.process.rank != first.rank
        if end.signal and end.signal.number in (words.SIGTERM, words.SIGKILL)
        if end.signal.sent_from in (None, "job")
    }
    if first.rank is None or not stopped:
        return None
    verb = "was" if len(stopped) == 1 else "were"
    return f"{words.ranks(stopped).capitalize()} {verb} stopped by mpirun afterwards."

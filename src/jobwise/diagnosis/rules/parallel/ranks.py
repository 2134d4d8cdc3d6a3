"""Which rank of an MPI job failed first, and which were only stopped by the launcher.

Open MPI stops the others with SIGTERM, whose sender we see. MPICH uses SIGKILL, which names no
sender, and does so fast enough for their ends to be seen before the one that caused them.
"""

from typing import NamedTuple

from jobwise.diagnosis.rules import words
from jobwise.diagnosis.rules.case import Case, Finding
from jobwise.diagnosis.rules.output.quoting import add_passages, quoted
from jobwise.diagnosis.rules.parallel import torchrun
from jobwise.diagnosis.rules.parallel.merging import SKEW, real_pid
from jobwise.model.failure.causes import Cause
from jobwise.model.failure.clues import Clue, Role
from jobwise.model.failure.trace import ProcessEnd, Signal

CLEAN_UP = 3.0  # seconds in which a launcher stops the other ranks
REORDERED = 0.5
_AFTER_A_KILL = (None, words.SIGKILL, 128 + words.SIGKILL, 255)  # statuses of launchers
_PEER_GONE = (Cause.MPI_ERROR, Cause.NETWORK_FAILURE)
_GIVING_UP = (Cause.MPI_ABORT, Cause.NONZERO_EXIT, Cause.ABORTED)
_MOST_RANKS = 1 << 20  # their number comes from a variable


class PeerLoss(NamedTuple):
    """Words about a lost peer, which the end of another rank explains."""

    said: Clue
    rank: int | None  # that said them
    peer: ProcessEnd


def _rank_ends(case: Case) -> list[ProcessEnd]:
    """A rank's own children inherit its number, and may fail harmlessly: they are left out."""
    ends = [end for end in case.step.trace.ends if end.process.rank is not None]
    ends = [end for end in ends if not end.process.is_worker]
    pids = {end.process.pid for end in ends}
    own = (end for end in ends if not end.is_descendant and end.process.parent not in pids)
    return [end for end in own if end.at < case.interrupted_at]


def _finished(end: ProcessEnd, other: ProcessEnd) -> bool:
    """Whether a rank is known to have ended in good order, and to have owed `other` nothing."""
    return end.exit_code == 0 and (end.mpi == "finalized" or end.mpi == other.mpi == "unused")


def _was_killed_alone(end: ProcessEnd) -> bool:
    return end.signal == Signal(words.SIGKILL, sent_from="outside")


def _under_srun(case: Case) -> tuple[ProcessEnd, list[ProcessEnd]] | None:
    """The srun that failed last, and its ranks' ends. Each has a recorder, which Slurm may kill."""
    srun = next((e for e in case.step.trace.ends[::-1] if words.is_launcher(e.process)), None)
    if srun is None or words.program(srun.process) != "srun":
        return None
    ends = [end for end in _rank_ends(case) if end.at >= (srun.began or 0)]
    return None if any(end.process.launcher for end in ends) else (srun, ends)


def _went_before(end: ProcessEnd, other: ProcessEnd) -> bool:
    """Whether a rank ended while `other` ran. Only on one node is the order of two exits exact."""
    doubt = SKEW if end.signal or end.process.node != other.process.node else 0
    return (other.began or 0) - SKEW <= end.at <= other.at + doubt


def _number(end: ProcessEnd) -> int | None:
    return end.signal.number if end.signal else None


def tells_of_a_lost_peer(said: Clue) -> bool:
    """Whether the words are about a lost peer, as a failed MPI call's are unless misused."""
    is_unexplained = said.cause == Cause.MPI_ERROR and said.role == Role.CLOSING
    return is_unexplained or said.cause == Cause.NETWORK_FAILURE


def found_a_peer_gone(said: Clue) -> bool:
    """Whether the words show that the peer had ended, and not only that it was out of reach."""
    return (said.cause, said.source) == (Cause.NETWORK_FAILURE, "mpi")


def rank_that_said(case: Case, said: Clue) -> int | None:
    """A transport knows no ranks, and gives its process's number."""
    if said.rank is not None or said.pid is None:
        return said.rank
    ranks = {one.rank for one in case.processes.values() if real_pid(one) == said.pid} - {None}
    return ranks.pop() if len(ranks) == 1 else None


def peer_losses(case: Case) -> list[PeerLoss]:
    return _complaints_of_a_loss(case) or _aborts_after_a_loss(case)


def _aborts_after_a_loss(case: Case) -> list[PeerLoss]:
    """Slurm answers an abort by killing every recorder, so an end on record came before it."""
    aborts = [x for x in case.clues if x.cause == Cause.MPI_ABORT or tells_of_a_lost_peer(x)]
    if not (aborts := [x for x in aborts if x.rank is not None]) or not (step := _under_srun(case)):
        return []
    (srun, ends), aborted = step, {said.rank for said in aborts}
    own = next((end for end in ends if end.process.rank in aborted), srun)
    for end in ends:
        has_failed = (end.exit_code or _was_killed_alone(end)) and not end.was_interrupted
        if has_failed and end.at < own.at:
            return [PeerLoss(said, said.rank, end) for said in aborts]
    return []


def _complaints_of_a_loss(case: Case) -> list[PeerLoss]:
    complaints = [
        (said, rank_that_said(case, said))
        for said in case.clues
        if tells_of_a_lost_peer(said) and (said.rank, said.pid) != (None, None)
    ]
    if not complaints:
        return []
    ends, cut_off = _rank_ends(case), {rank for _, rank in complaints}
    late = _found_a_peer_gone(case)
    went = [
        end
        for end in ends
        if end.process.rank not in cut_off and not end.was_interrupted
        if end.signal is None or _failed(end, ends, late)
    ]
    in_mpi = {rank for said, rank in complaints if said.cause == Cause.MPI_ERROR}
    has_aborted = case.step.exit_code not in _AFTER_A_KILL

    def was_lost(end: ProcessEnd, own: ProcessEnd, rank: int | None) -> bool:
        if not _went_before(end, own) or _finished(end, own):
            return False
        if rank in late:
            return True
        if end.exit_code == 0:  # a connection can fail long after a rank has done its part
            return end.mpi == "unfinalized" or rank in in_mpi
        # MPICH answers an abort by killing every rank, in any order.
        with_it = _number(end) == _number(own) == words.SIGKILL and own.at - end.at < REORDERED
        return not (with_it and has_aborted)

    own_ends = {end.process.rank: end for end in ends}
    # When a rank aborts, Slurm kills its recorder too. Its launcher's time then stands for its own.
    launcher = next((e for e in case.step.trace.ends[::-1] if words.is_launcher(e.process)), None)
    losses = []
    for said, rank in complaints:
        own = own_ends.get(rank) or (launcher if late else None)
        if peer := next((end for end in went if own and was_lost(end, own, rank)), None):
            losses.append(PeerLoss(said, rank, peer))
    return losses


def lost_a_peer(case: Case) -> set[int]:
    """Ranks that gave up over a closed connection, after another had ended by itself."""
    return {loss.rank for loss in peer_losses(case) if loss.rank is not None}


def _found_a_peer_gone(case: Case) -> set[int | None]:
    return {rank_that_said(case, said) for said in case.clues if found_a_peer_gone(said)}


def first_failed_rank(case: Case) -> ProcessEnd | None:
    """The first rank that failed by itself, or was killed by other than the launcher."""
    if not (ends := _rank_ends(case)):
        return torchrun.first_failed(case)
    bereft, late = lost_a_peer(case), _found_a_peer_gone(case)
    failed = [end for end in ends if _failed(end, ends, late) and end.process.rank not in bereft]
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


def _failed(end: ProcessEnd, ends: list[ProcessEnd], late: set[int | None]) -> bool:
    """`late` has the ranks that found a peer gone, which cannot have caused the first end."""
    if end.signal is None:
        return bool(end.exit_code)
    if end.signal.number != words.SIGKILL:
        return not words.is_launcher(end.signal.sender)
    if _was_killed_alone(end):
        return True
    for other in ends:
        if _finished(other, end) or (end is ends[0] and other.process.rank in late):
            continue
        # The launcher's SIGTERM comes before its SIGKILL, never after.
        by_launcher = other.signal and words.is_launcher(other.signal.sender)
        earliest = 0 if by_launcher else -REORDERED
        if _number(other) != words.SIGKILL and earliest <= end.at - other.at <= CLEAN_UP:
            return False
    return True


def first_to_leave(case: Case) -> ProcessEnd | None:
    left = (end for end in _rank_ends(case) if end.exit_code == 0 and end.mpi != "finalized")
    return next(left, None)


def left_early(case: Case) -> Finding | None:
    """The finding when a rank exited with status 0, and the rest then failed or were stopped."""
    if first_failed_rank(case):
        return None
    if loss := next((loss for loss in peer_losses(case) if loss.peer.exit_code == 0), None):
        calls = (said.subject or "" for said in case.clues if said.cause == Cause.MPI_ERROR)
        is_starting = any(call.removeprefix("MPI_").startswith("Init") for call in calls)
        sequel = "another rank then failed to reach it"
        return no_finalize(case, loss.peer, sequel, is_shown=is_starting)
    ends = _rank_ends(case)
    if (stopped := next((end for end in ends if end.signal), None)) is None:
        return None
    before = [e for e in ends if e.exit_code == 0 and -REORDERED <= stopped.at - e.at <= CLEAN_UP]
    before = [end for end in before if not (_finished(end, stopped) or end.was_interrupted)]
    if not before:
        return None
    left = min(before, key=lambda end: end.mpi is None)
    # MPICH's clean-up looks like any other SIGKILL, unless mpirun goes on to exit 0.
    if _number(stopped) != words.SIGKILL or case.step.exit_code == 0 or _is_known(case, left):
        return no_finalize(case, left, "mpirun then stopped the ranks that remained", is_shown=True)
    killed = words.ranks(e.process.rank or 0 for e in ends if _number(e) == words.SIGKILL)
    finding = no_finalize(case, left, f"SIGKILL then ended {killed}")
    finding.cause, finding.signal = Cause.KILLED, words.SIGKILL
    finding.notes.append("If not, mpirun sent that signal to clean up. If so, something else did.")
    finding.advice.append("Look for a `kill -9`, a hard `ulimit -t`, or a watchdog or scheduler.")
    return finding


def overlooked(case: Case) -> ProcessEnd | None:
    """The rank whose failure MPICH's mpirun did not pass on, as another had left before it."""
    first, left = first_failed_rank(case), first_to_leave(case)
    if not (first and left and first.exit_code and (first.began or 0) <= left.at <= first.at):
        return None
    passed_on = any(words.is_launcher(end.process) for end in case.step.trace.ends)
    return first if first.process.launcher == "hydra" and not passed_on else None


def waited_for(case: Case) -> ProcessEnd | None:
    """The first rank to end of the launch whose other ranks were still there in the last sample."""
    last = [s.process for one in case.step.trace.samples[-1:] for s in one]
    waiting = {process.rank for process in last} - {None}
    programs = {(one.executable, one.world) for one in last if one.rank is not None}
    ends = [x for x in _rank_ends(case) if (x.process.executable, x.process.world) in programs]
    # A rank that is still there can only have ended in an earlier launch.
    earlier = max((end.at for end in ends if end.process.rank in waiting), default=0)
    later = (end for end in ends if (end.began or end.at) > earlier)
    return next((end for end in later if (end.exit_code, end.mpi) != (0, "finalized")), None)


def _is_known(case: Case, end: ProcessEnd) -> bool:
    """Whether the recorder, or else the launcher, tells how far a rank had got with MPI."""
    return bool(end.mpi) or any(said.cause == Cause.MPI_NO_FINALIZE for said in case.clues)


def no_finalize(case: Case, end: ProcessEnd, sequel: str, *, is_shown: bool = False) -> Finding:
    """`is_shown`: by the sequel, even if the recorder could not read the rank's state."""
    rank, who = end.process, words.who(end.process, case.step.node)
    advice = ["Look for an early exit or return: every rank must reach MPI_Finalize."]
    if not (is_shown or _is_known(case, end)):
        clause = f"{who} exited with status 0, and {sequel}"
        notes = [f"The record does not show whether rank {rank.rank} had called MPI_Finalize."]
        return Finding(
            Cause.MPI_NO_FINALIZE, clause, "possible", at=end.at, notes=notes, advice=advice
        )
    return Finding(
        Cause.MPI_NO_FINALIZE,
        f"{who} exited without calling MPI_Finalize",
        "likely",
        at=end.at,
        rank=rank.rank,
        node=rank.node or case.step.node,
        evidence=[f"It exited with status 0, and {sequel}."],
        advice=advice,
    )


def silent_abort(case: Case) -> Finding | None:
    """The finding when MPICH's mpirun exits with an abort's code, and drops its message."""
    ends, status = _rank_ends(case), case.step.exit_code
    if status in _AFTER_A_KILL or {_number(end) for end in ends} != {words.SIGKILL}:
        return None
    if any(map(_was_killed_alone, ends)):
        return None
    if any(found_a_peer_gone(loss.said) for loss in peer_losses(case)):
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


def add_consequence(case: Case, first: Finding) -> None:
    """Adds what the other ranks made of the end of the rank that `first` is about."""
    losses = [
        x for x in peer_losses(case) if x.peer.process.rank == first.rank or x.peer.at == first.at
    ]
    if not losses:
        return
    said, numbers = losses[0].said, {loss.rank for loss in losses if loss.rank is not None}
    who = words.ranks(numbers) if numbers else "a rank that remained"
    clause = f"{who} then failed to reach rank {losses[0].peer.process.rank}"
    if said.cause == Cause.MPI_ABORT:
        clause = f"{who} then called MPI_Abort"
    first.also = [x for x in first.also if (x.cause, x.confidence) != (said.cause, "possible")]
    first.also.append(Finding(said.cause, clause, "likely", quotes=quoted(said)))
    if not any(line in passage for line in quoted(said) for passage in first.passages):
        add_passages(first, [said], case.clues)


def doubt_if_unrecorded(case: Case, finding: Finding) -> None:
    """A rank that gives up with no reason of its own may only follow one that left no record."""
    said = (clue for clue in case.clues if clue.rank == finding.rank)
    is_cut_off = finding.cause in _PEER_GONE and any(map(tells_of_a_lost_peer, said))
    has_given_up = is_cut_off or finding.cause in _GIVING_UP
    if finding.rank is None or not has_given_up or not (step := _under_srun(case)):
        return
    recorded = {end.process.rank: end for end in step[1]}
    own = recorded.get(finding.rank)
    if own and own.mpi in ("finalized", "unused"):
        return
    if own and _aborts_after_a_loss(case):
        finding.confidence = "likely"  # Slurm's kill does not reach every node at once
        return
    world = max((end.process.world or 0 for end in recorded.values()), default=0)
    missing = [n for n in range(min(world, _MOST_RANKS)) if n not in recorded and n != finding.rank]
    if missing or not recorded:
        who = words.ranks(missing) if missing else "any rank"
        finding.confidence = "possible"
        finding.notes.append(
            f"There is no record of {who}: Slurm's SIGKILL ends a rank's recorder too. "
            f"Rank {finding.rank} may only have given up because another had gone."
        )


def gone_before(case: Case, rank: int | None) -> ProcessEnd | None:
    """The rank that had ended in the midst of MPI when this one exited with an error or aborted."""
    srun, ends = _under_srun(case) or (None, _rank_ends(case))
    own = next((end for end in reversed(ends) if end.process.rank == rank), srun)
    if rank is None or not own:
        return None
    if own.mpi == "finalized" or not (own.exit_code or _number(own) == words.SIGABRT):
        return None
    for end in ends:
        # A kill at the same instant is mpirun's answer to an abort.
        has_gone = end.exit_code == 0 or (_number(end) == words.SIGKILL and end.at < own.at - SKEW)
        is_early = end.mpi == "unfinalized" and not end.was_interrupted
        if has_gone and is_early and _went_before(end, own):
            return end
    return None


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
    stopped -= lost_a_peer(case)
    if earlier := gone_before(case, first.rank):
        stopped -= {earlier.process.rank}
    if first.rank is None or not stopped:
        return None
    verb = "was" if len(stopped) == 1 else "were"
    return f"{words.ranks(stopped).capitalize()} {verb} stopped by {launcher} afterwards."

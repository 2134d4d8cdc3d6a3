"""Jobs that ran out of time or are still running: slow, asleep or stuck."""

import re

from jobwise.diagnosis.rules import words
from jobwise.diagnosis.rules.case import Case, Finding
from jobwise.diagnosis.rules.stopped.hangs import LONG_IDLE, Activity, activity, idle_for
from jobwise.model.failure.causes import Cause
from jobwise.model.failure.frames import location, own_frame
from jobwise.model.job.progress import Progress, time_left_text
from jobwise.model.units import format_duration

MARGIN = 1.2  # on the time that it seems to need
LONG_WAIT = 300  # seconds without CPU, after which waiting for input counts as a hang
_DOING = {
    "computing": "computing",
    "communicating": "exchanging MPI messages",
    "sleeping": "sleeping or waiting",
    "input": "waiting for input or output",
    "disk": "waiting for a disk or a file server",
}


def time_limit(case: Case) -> Finding:
    limit, seen = case.resources.time_limit, activity(case)
    finding = Finding(Cause.TIME_LIMIT, f"it reached {case.its_time_limit}", node=case.step.node)
    if hang := _hang(case, seen, long_wait=min(LONG_WAIT, (limit or LONG_WAIT) / 2)):
        hang.clause += f", and reached {case.its_time_limit}"
        return hang
    finding.stacks = seen.groups
    if seen.doing in _DOING:
        finding.clause += f" while still {_DOING[seen.doing]}"
    _mention_idleness(case, finding)
    if progress := case.step.progress:
        say_how_far(finding, progress, limit or case.elapsed)
    else:
        longer = f", such as `--time {words.time_option(2 * limit)}`" if limit else ""
        finding.advice.append(f"Give it longer{longer}, unless it should have finished by then.")
    return finding


def say_how_far(finding: Finding, progress: Progress, ran_for: float | None) -> None:
    """For a job that ran out of time."""
    left, so_far = progress.remaining, f"It had got to {progress.text}"
    finding.notes.append(so_far + (f", with about {time_left_text(left)} to go." if left else "."))
    factor = progress.total / max(progress.done, 1)
    if ran_for and (left is not None or progress.done > 1):
        needed = MARGIN * (ran_for * factor if left is None else ran_for + left)
        finding.advice.append(f"At that pace `--time {words.time_option(needed)}` would do.")
    elif left is not None:
        finding.advice.append(f"At that pace it needs {time_left_text(MARGIN * left)} more.")
    else:
        finding.advice.append(f"At that pace it needs about {factor:.1f} times as long.")


def stopped_as_stuck(case: Case) -> Finding:
    seen = activity(case)
    finding = _hang(case, seen, 0) or Finding(Cause.HANG, "it hung", "likely", stacks=seen.groups)
    patience = case.step.stop.detail if case.step.stop else None
    finding.notes.append(f"jobwise stopped it when it had been stuck for {patience}.")
    return finding


def still_running(case: Case) -> Finding:
    seen = activity(case)
    if hang := _hang(case, seen, LONG_WAIT):
        job = case.evidence.job
        if job:
            hang.advice.append(f"It is still running: end it with `jobwise cancel {job}`.")
        return hang
    finding = Finding(Cause.OK, f"it is {_DOING[seen.doing]}" if seen.doing in _DOING else "")
    finding.stacks, finding.node = seen.groups, case.step.node
    _mention_idleness(case, finding)
    if progress := case.step.progress:
        _say_how_it_goes(case, finding, progress)
    return finding


def _say_how_it_goes(case: Case, finding: Finding, progress: Progress) -> None:
    left, limit = progress.remaining, case.resources.time_limit
    to_go = "" if left is None else f", with about {time_left_text(left)} to go"
    finding.notes.append(f"It is at {progress.text}{to_go}.")
    if left and limit and (needed := (case.elapsed or 0) + left) > limit:
        finding.notes.append(f"At that pace it will not finish within {case.its_time_limit}.")
        longer = f"--time {words.time_option(MARGIN * needed)}"
        finding.advice.append(
            f"Give it longer with `jobwise update {case.evidence.job} {longer}`."
            if case.evidence.job and not case.evidence.ticket and not case.evidence.is_at_site
            else f"It would need `{longer}`."
        )


def _mention_idleness(case: Case, finding: Finding) -> None:
    if (idle := idle_for(case)) >= LONG_IDLE:
        finding.notes.append(f"It used no CPU in the last {format_duration(idle)}.")


def _hang(case: Case, seen: Activity, long_wait: float) -> Finding | None:
    is_long = case.is_stuck or idle_for(case) >= long_wait
    if seen.doing == "mpi-deadlock":
        library = "MPI" if any(" MPI_" in group.where for group in seen.groups) else "NCCL"
        clause = f"it hung with its ranks waiting for each other in {library}"
        advice = (
            "Check that each receive has its send, and that every rank reaches each collective."
        )
    elif seen.doing == "deadlock":
        clause = "it hung with every thread waiting for a lock or for another thread"
        advice = "Check that locks are always taken in one order, and released on every path."
    elif seen.doing == "disk" and is_long:
        clause = "it hung waiting for a disk or a file server"
        advice = "Check the file systems that it uses on that node, as with `df` and `dmesg`."
    elif seen.doing == "input" and is_long:
        clause = "it hung waiting for input or output"
        advice = "Check what should be at the other end of the pipe, socket or file that it awaits."
    else:
        return None
    finding = Finding(Cause.HANG, clause, "likely", node=case.step.node, stacks=seen.groups)
    if seen.could_be_trading:
        finding.confidence = "possible"
        finding.clause = clause.replace("it hung", "it may have hung")
        finding.notes.append(
            "Ranks that do little but trade messages look the same: see whether its output grew."
        )
    finding.advice.append(advice)
    finding.evidence.append("; ".join(f"{g.who} {g.where}" for g in seen.groups[:8]) + ".")
    finding.evidence.append(f"None of them moved in {len(case.step.trace.samples)} samples.")
    _mention_idleness(case, finding)
    if (stuck_for := case.step.stuck_for) and not (case.step.stop and case.step.stop.detail):
        finding.notes.append(f"It has not moved for {format_duration(stuck_for)}.")
    if progress := case.step.progress:
        finding.notes.append(f"It had got to {progress.text}.")
    ended = (end.process for end in case.step.trace.ends if not end.is_descendant)
    gone = [process.rank for process in ended if process.rank is not None]
    waiting = {s.process.rank for snapshots in case.step.trace.samples[-1:] for s in snapshots}
    if gone := [rank for rank in gone if rank not in waiting]:
        finding.notes.append(f"{words.ranks(gone).capitalize()} had already ended.")
    # The odd one out is the likeliest to be at fault.
    finding.frames = seen.groups[-1].frames
    if alone := re.fullmatch(r"rank (\d+)", seen.groups[-1].who):
        finding.rank, finding.node = int(alone[1]), case.node_of(int(alone[1]))
    lead = own_frame(finding.frames)
    finding.place = location(lead) if lead else None
    return finding

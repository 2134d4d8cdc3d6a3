"""The workers of torchrun: which failed first, and which only noticed.

The order of their ends does not tell. A worker closes its connections well before it exits, so
its peers can fail sooner, and torchrun then stops the very worker that began it.
"""

import re
from collections.abc import Iterable

from jobwise.diagnosis.readers.output import last_lines
from jobwise.diagnosis.readers.page import Page
from jobwise.diagnosis.rules import words
from jobwise.diagnosis.rules.case import Case, Finding
from jobwise.diagnosis.rules.output.clues import explain_clue
from jobwise.model.failure.causes import Cause
from jobwise.model.failure.clues import Clue, Role, Trait
from jobwise.model.failure.diagnosis import StackGroup
from jobwise.model.failure.frames import location, own_frame
from jobwise.model.failure.trace import Frame, ProcessEnd

_LOST_CONTACT = ("DistBackendError", "DistNetworkError", "DistStoreError")
_TORCH_LOG = re.compile(r"^\[?[IWE]\d{4} \d\d:.*", re.MULTILINE)
_TORCHRUNS_REPORT = re.compile(r"^[WE]\d{4} .{0,200}elastic/multiprocessing/api\.py", re.MULTILINE)


def worker_ends(case: Case) -> list[ProcessEnd]:
    """The ends of the workers, without children such as data loaders that inherit the rank."""
    ends = [end for end in case.step.trace.ends if end.process.is_worker]
    ranks = {end.process.pid: end.process.rank for end in ends}
    return [end for end in ends if ranks.get(end.process.parent or 0) != end.process.rank]


def first_failed(case: Case) -> ProcessEnd | None:
    """The first worker that failed for a reason of its own."""
    raised, noticed = _ranks(_exceptions(case)), _ranks(_complaints(case))
    ends = worker_ends(case)
    for end in ends:
        if end.process.rank in raised and end.exit_code != 0:
            return end
        if end.process.rank in noticed or end.at >= case.interrupted_at:
            continue
        if end.exit_code or (end.signal and not _was_stopped(end, ends)):
            return end
    return None


def root_failure(case: Case, crashes: list[Finding]) -> Finding | None:
    """The first worker's failure, unless a crash or a kill came before it."""
    if case.succeeded or case.running:
        return None
    first, exceptions = first_failed(case), _exceptions(case)
    prefixed = [said for said in exceptions if said.rank is not None]
    if not worker_ends(case):  # perhaps they ran untraced
        gave_up = any(said.subject == "ChildFailedError" for said in case.latest_clues)
        return _raised(case, prefixed[0], prefixed[0].rank) if gave_up and prefixed else None
    has_raised = first is not None and first.process.rank in _ranks(prefixed)
    earlier = [crash for crash in crashes if first is None or (crash.at or 0) <= first.at]
    if any(crash.signal != words.SIGABRT for crash in earlier):
        return None
    if first is None:
        return None if crashes or case.step.stop else _left_waiting(case)
    if has_raised:
        finding = _raised(case, prefixed[0], prefixed[0].rank)
        alike = _ranks(s for s in prefixed if s.quote[-1:] == prefixed[0].quote[-1:])
        if others := alike - {finding.rank or 0}:
            finding.notes.append(f"The same happened in {words.ranks(others)}.")
    elif first.signal:
        return None
    elif first.exit_code == 1 and (plain := [said for said in exceptions if said.rank is None]):
        # PyTorch marks a traceback with its rank only once the workers have met.
        finding = _raised(case, plain[-1], first.process.rank)
        finding.confidence = "likely"
    else:
        finding = _exited(case, first)
    finding.at = first.at
    if noticed := _ranks(_complaints(case)) - {finding.rank or 0}:
        finding.notes.append(f"The errors of {words.ranks(noticed)} only followed from that.")
    return finding


def _said(case: Case) -> list[Clue]:
    """Tracebacks, in the order of the output. torchrun's own has the weight of a mere status."""
    found = (said for said in case.latest_clues if said.source == "python" and said.frames)
    kept = (said for said in found if said.role != Role.STATUS and not said.excused)
    return sorted(kept, key=lambda said: -said.lines_after)


def _is_complaint(said: Clue) -> bool:
    """A worker's own download can lose its connection too, which is a failure of its own."""
    is_lost = said.cause == Cause.NETWORK_FAILURE and Trait.COLLECTIVE in said.traits
    return is_lost or said.cause == Cause.HANG or said.subject in _LOST_CONTACT


def _exceptions(case: Case) -> list[Clue]:
    return [said for said in _said(case) if not _is_complaint(said)]


def _complaints(case: Case) -> list[Clue]:
    return [said for said in _said(case) if _is_complaint(said)]


def _ranks(clues: Iterable[Clue]) -> set[int]:
    return {said.rank for said in clues if said.rank is not None}


def _was_stopped(end: ProcessEnd, ends: list[ProcessEnd]) -> bool:
    """By torchrun, whose SIGKILL names no sender, and comes only after another has failed."""
    assert end.signal is not None
    if end.signal.number == words.SIGKILL:
        return any(other.exit_code and other.at < end.at - 1 for other in ends)
    sender = end.signal.sender
    return end.signal.sent_from == "jobwise" or bool(sender and sender.pid == end.process.parent)


def _raised(case: Case, said: Clue, rank: int | None) -> Finding:
    node = case.node_of(rank or 0)
    finding = explain_clue(case.named(node), said, words.rank_on(rank or 0, node))
    finding.rank, finding.node = rank, node
    return finding


def _exited(case: Case, end: ProcessEnd) -> Finding:
    finding = Finding(
        Cause.NONZERO_EXIT,
        f"{words.who(end.process, case.step.node)} exited with status {end.exit_code}",
        rank=end.process.rank,
        node=end.process.node or case.step.node,
        place=f"status {end.exit_code}",
        quotes=_last_words(case),
    )
    if end.exit_code == 1:  # Python's for any exception, and its traceback may be too far back
        finding.confidence = "likely"
    else:
        finding.notes.append("Nothing crashed: that status was the program's own choice.")
    if job := case.evidence.job:
        finding.advice.append(f"Look for its reason with `jobwise logs {job}`.")
    return finding


def _last_words(case: Case) -> list[str]:
    """What the workers wrote before torchrun's long report, such as argparse's complaint."""
    lines = []
    for output in case.step.output:
        if report := _TORCHRUNS_REPORT.search(output.tail):
            lines += last_lines(Page.of(_TORCH_LOG.sub("", output.tail[: report.start()])))
    # Every worker says the same. Of each line we keep the last, so that the end stays the end.
    return [words.shortened(line) for line in dict.fromkeys(reversed(lines))][::-1]


def _left_waiting(case: Case) -> Finding | None:
    """No worker failed by itself, but some gave up on the others."""
    ends = worker_ends(case)
    failed = next((end for end in ends if end.exit_code), None)
    if failed is None or not (complaints := _complaints(case)):
        return None
    said = complaints[0]
    finding = _raised(case, said, failed.process.rank if said.rank is None else said.rank)
    finding.at, finding.stacks = failed.at, _whereabouts(case, _ranks(complaints))
    if left := [end for end in ends if end.exit_code == 0 and said.cause != Cause.HANG]:
        waiting, gone = words.rank_on(finding.rank or 0, None), left[0].process
        finding.cause, finding.confidence = Cause.UNCAUGHT_EXCEPTION, "likely"
        finding.clause = (
            f"{words.who(gone, case.step.node)} finished while {waiting} still expected it in a "
            "collective operation"
        )
        finding.rank, finding.node = gone.rank, gone.node or case.step.node
        finding.advice = [
            "Each rank must make the same collective calls: look for an early exit, or for ranks "
            "with different numbers of batches."
        ]
    return finding


def _whereabouts(case: Case, waiting: set[int]) -> tuple[StackGroup, ...]:
    """Of the workers that did not turn up, as torchrun stopped them."""
    places: dict[str, tuple[list[int], tuple[Frame, ...]]] = {}
    for snapshot in (one for step in case.evidence.steps for one in step.trace.stopped):
        rank = snapshot.process.rank
        frames = next((s.python_frames for s in snapshot.stacks if s.python_frames), ())
        if rank is not None and rank not in waiting and (lead := own_frame(frames)):
            places.setdefault(f"in {lead.function} at {location(lead)}", ([], frames))[0].append(
                rank
            )
    return tuple(
        StackGroup(words.ranks(ranks), f"meanwhile {where}", len(ranks), frames)
        for where, (ranks, frames) in places.items()
    )

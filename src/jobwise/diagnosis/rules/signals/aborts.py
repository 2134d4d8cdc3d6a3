"""Why a process called abort: from glibc's last words, the stack and the output."""

from jobwise.diagnosis.readers.output import read_line
from jobwise.diagnosis.rules import words
from jobwise.diagnosis.rules.case import Case, Finding
from jobwise.diagnosis.rules.output.clues import explain_clue
from jobwise.diagnosis.rules.output.quoting import last_lines
from jobwise.diagnosis.rules.signals.faults import SANITIZE, frames_of, in_allocator
from jobwise.model.failure.causes import Cause
from jobwise.model.failure.clues import Clue, Role
from jobwise.model.failure.frames import mpi_call
from jobwise.model.failure.trace import Signal, Snapshot

_THROWING = ("__cxa_throw", "__cxa_rethrow", "std::terminate", "__cxa_call_terminate")


def aborted(case: Case, snapshot: Snapshot, signal: Signal, who: str) -> Finding:
    last_words = (snapshot.abort_message or "").strip()
    if last_words and (clue := read_line(last_words)):
        return explain_clue(case, clue, who, snapshot)
    frames = frames_of(snapshot)
    names = [frame.function or "" for frame in frames]
    by_stack = None
    if any(name.startswith(_THROWING) for name in names):
        by_stack = Finding(Cause.UNCAUGHT_EXCEPTION, f"{who} did not catch a C++ exception")
        by_stack.advice.append("Correct what raised it at that place, or catch it.")
    elif any("__assert_fail" in name for name in names):
        by_stack = Finding(Cause.ASSERTION_FAILED, f"{who} failed an assertion")
    elif in_allocator(frames[:10]):
        by_stack = Finding(Cause.HEAP_CORRUPTION, f"{who} damaged its heap or freed a bad pointer")
        by_stack.advice.append(SANITIZE)
    for clue in case.latest_clues:
        if _explains(clue, by_stack, has_stack=bool(frames)):
            finding = explain_clue(case, clue, who, snapshot)
            finding.confidence = "certain" if by_stack else "likely"
            return finding
    if by_stack:
        return by_stack
    if (call := mpi_call(frames)) and call[1] == "MPI_Abort":
        return Finding(Cause.MPI_ABORT, f"{who} called MPI_Abort", quotes=last_lines(case.clues))
    called = any("abort" in name for name in names)
    return Finding(
        Cause.ABORTED,
        f"{who} called abort()" if called else f"{who} was aborted (SIGABRT)",
        quotes=[words.shortened(last_words)] if last_words else last_lines(case.clues),
        advice=["It gave up on purpose: look at the check before that call, and at its output."],
    )


def _explains(clue: Clue, by_stack: Finding | None, *, has_stack: bool) -> bool:
    """The output is shared, so a message there may be another process's, or only talk."""
    if clue.source == "sanitizer":
        return True
    if by_stack is None and clue.source in ("cuda", "network", "program") and not clue.excused:
        return clue.role in (Role.REASON, Role.CONSEQUENCE) and clue.lines_after <= 3
    if clue.signal != words.SIGABRT:
        return False
    if by_stack is not None:
        is_cpp = by_stack.cause == Cause.UNCAUGHT_EXCEPTION
        return clue.source == "c++" if is_cpp else clue.cause == by_stack.cause
    return clue.lines_after <= (0 if has_stack else 3)

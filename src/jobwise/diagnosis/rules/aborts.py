"""Why a process called abort: from glibc's last words, the stack and the output."""

from jobwise.diagnosis.readers.formats import read_line
from jobwise.diagnosis.rules import faults, words
from jobwise.diagnosis.rules.case import Case, Finding
from jobwise.diagnosis.rules.messages import explain_message
from jobwise.model.frames import mpi_call
from jobwise.model.messages import Message
from jobwise.model.trace import Signal, Snapshot

_THROWING = ("__cxa_throw", "__cxa_rethrow", "std::terminate", "__cxa_call_terminate")


def aborted(case: Case, snapshot: Snapshot, signal: Signal, who: str) -> Finding:
    last_words = (snapshot.abort_message or "").strip()
    if last_words and (message := read_line(last_words)):
        return explain_message(case, message, who, snapshot)
    frames = faults.frames_of(snapshot)
    names = [frame.function or "" for frame in frames]
    by_stack = None
    if any(name.startswith(_THROWING) for name in names):
        by_stack = Finding("uncaught-exception", f"{who} did not catch a C++ exception")
        by_stack.advice.append("Correct what raised it at that place, or catch it.")
    elif any("__assert_fail" in name for name in names):
        by_stack = Finding("assertion-failed", f"{who} failed an assertion")
    elif faults.in_allocator(frames[:10]):
        by_stack = Finding("heap-corruption", f"{who} damaged its heap or freed a bad pointer")
        by_stack.advice.append(faults.SANITIZE)
    for message in case.messages:
        if _explains(message, by_stack, has_stack=bool(frames)):
            finding = explain_message(case, message, who, snapshot)
            finding.confidence = "certain" if by_stack else "likely"
            return finding
    if by_stack:
        return by_stack
    if (call := mpi_call(frames)) and call[1] == "MPI_Abort":
        return Finding("mpi-abort", f"{who} called MPI_Abort", quotes=list(case.last_lines))
    called = any("abort" in name for name in names)
    return Finding(
        "aborted",
        f"{who} called abort()" if called else f"{who} was aborted (SIGABRT)",
        quotes=[
            words.shortened(line) for line in ([last_words] if last_words else case.last_lines)
        ],
        advice=["It gave up on purpose: look at the check before that call, and at its output."],
    )


def _explains(message: Message, by_stack: Finding | None, *, has_stack: bool) -> bool:
    """The output is shared, so a message there may be another process's, or only talk."""
    if message.source == "sanitizer":
        return True
    if by_stack is None and message.source in ("cuda", "network") and not message.excused:
        return message.weight in ("fatal", "secondary") and message.lines_after <= 3
    if message.signal != words.SIGABRT:
        return False
    if by_stack is not None:
        is_cpp = by_stack.cause == "uncaught-exception"
        return message.source == "c++" if is_cpp else message.cause == by_stack.cause
    return message.lines_after <= (0 if has_stack else 3)

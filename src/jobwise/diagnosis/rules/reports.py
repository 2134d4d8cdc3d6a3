"""Which of a log's messages is the root of the failure, and which only followed or meant nothing.

There is no record to hold a log against. So messages compete by weight, and those of one weight
by their order in the text; what a job can survive counts only near a failure or near the end.
"""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from jobwise.diagnosis.readers.page import FAR
from jobwise.diagnosis.readers.phrases import SCHEDULERS
from jobwise.diagnosis.readers.signals import in_status
from jobwise.diagnosis.rules import words
from jobwise.diagnosis.rules.messages import NO_GPU
from jobwise.model.messages import Message

FAULTS = (words.SIGSEGV, words.SIGBUS, words.SIGFPE, words.SIGILL, words.SIGXCPU, words.SIGXFSZ)
NEAR = 12  # lines
_LONG_AFTER = 100  # lines, after which a failure is another matter
_WEIGHTS = ("verdict", "fatal", "secondary", "error", "symptom", "status")
# Endings that say ever less. Any cause that is not here says more than all of them.
_VAGUE = (
    *("mpi-error", "mpi-abort", "mpi-no-finalize", "aborted", "killed", "network-failure"),
    *("uncaught-exception", "nonzero-exit", "unknown", "waiting"),
)
_DATA_FILE = re.compile(r"\w\.(?!(?:sh|py|pl|R|x|exe?|out|bin)$)[A-Za-z]\w{0,5}$")
_CAN_GO_ON = ("python", "cuda", "mpi", "network", "runtime", "valgrind")


def signal_of(message: Message) -> int | None:
    """The signal that the message names, or that its exit status stands for."""
    if message.source in ("glibc", "c++"):
        return None  # they go on to raise SIGABRT, but do not say so
    return message.signal or in_status(message.status or 0)


def is_death(message: Message) -> bool:
    plain = message.weight == "signal" or message.cause == "nonzero-exit"
    return plain and signal_of(message) is not None


def ranked(messages: Sequence[Message]) -> list[Message]:
    """The messages that may be the cause, the likeliest first."""
    said = [_classed(m) for m in _of_last_run(messages) if m.weight in (*_WEIGHTS, "signal")]
    succeeded = any(message.status == 0 for message in said)
    said = [message for message in said if message.status != 0 and not message.excused]
    failures = [message for message in said if not _survivable(message)]
    succeeded = succeeded and not failures
    order = {id(message): place for place, message in enumerate(said)}
    counted = [m for m in said if not _survivable(m) or _borne_out(m, said, failures, succeeded)]
    keys = {id(m): (*_key(m, counted), order[id(m)]) for m in counted[:2000]}
    return sorted(counted[:2000], key=lambda message: keys[id(message)])


def _of_last_run(messages: Sequence[Message]) -> Sequence[Message]:
    """What a scheduler said of a run no longer counts once a later run has an outcome."""
    outcomes = [
        n for n, m in enumerate(messages) if m.source in SCHEDULERS and m.weight != "restart"
    ]
    restarts = [n for n in range(max(outcomes, default=0)) if messages[n].weight == "restart"]
    if not restarts:
        return messages
    last = messages[restarts[-1]]
    return [
        message
        for place, message in enumerate(messages)
        if place > restarts[-1] or message.file != last.file
    ]


def _classed(message: Message) -> Message:
    if is_death(message):
        number = signal_of(message)
        if number in FAULTS:
            return replace(message, weight="fatal", cause="crash", signal=number)
        cause = "aborted" if number in (words.SIGABRT, words.SIGTRAP) else "killed"
        return replace(message, weight="symptom", cause=cause, signal=number)
    is_data = _DATA_FILE.search(message.subject or "") or " cd: " in message.quote[0]
    if message.source == "shell" and _file_or_command(message) and is_data:
        return replace(message, cause="missing-file")
    return message


def _survivable(message: Message) -> bool:
    stops = message.cause in ("mpi-abort", "mpi-error", "mpi-no-finalize") or message.signal
    return message.weight == "error" or (message.source in _CAN_GO_ON and not stops)


def _borne_out(
    message: Message, said: Sequence[Message], failures: Sequence[Message], succeeded: bool
) -> bool:
    vague = message.source in ("strerror", "network")
    if succeeded:
        return message.lines_after <= (0 if vague else 2) and not message.outlived
    lines = [m.line - message.line for m in failures[:200] if m.file == message.file]
    if any(-NEAR <= gap <= NEAR for gap in lines):
        return not (message.outlived and vague)
    # A script says that it has finished whatever became of its commands, unless work lies between.
    if message.outlived and (vague or message.lines_after > 1 or not message.statuses):
        return False
    if message.weight == "error":
        return message.lines_after <= (NEAR if vague else 2 * NEAR)
    later = (m.line - message.line for m in said[:2000] if m.file == message.file)
    return message.lines_after < FAR or any(0 < gap <= _LONG_AFTER for gap in later)


def _key(message: Message, others: Sequence[Message]) -> tuple[float, float]:
    weight: float = _WEIGHTS.index(message.weight)
    cause = message.cause
    if cause == "crash":
        # A scheduler's line about the end may be printed above the output that explains it.
        return weight, message.source in SCHEDULERS or message.status is not None
    if cause in NO_GPU and not message.frames and any(m.cause == "crash" for m in others):
        return weight, 2  # ignoring the error is what crashed it
    if message.weight == "error":
        if cause == "disk-full" or (cause == "out-of-memory" and _just_before(message, others)):
            return 1, 0
        if message.source in ("strerror", "network", "python") or _file_or_command(message):
            return (4, 4.5) if _killed_later(message, others) else (weight, 1 + _age(message))
        return (4, 4.5) if _killed_later(message, others) else (weight, 0)
    if message.weight in ("symptom", "status"):
        if cause == "killed" and any(_left_first(other, message) for other in others):
            return 5, len(_VAGUE)
        return weight, _VAGUE.index(cause) if cause in _VAGUE else -1
    return weight, 0


def _file_or_command(message: Message) -> bool:
    """bash has the same words for a missing input and for a missing command's path."""
    return message.cause == "command-not-found" and "No such" in message.quote[0]


def _age(error: Message) -> float:
    """Of the errors that any program may print, the last run of them is the likeliest."""
    return error.lines_after // 6 / FAR


def _just_before(error: Message, others: Sequence[Message]) -> bool:
    return any(m.cause == "crash" and 0 <= m.line - error.line <= 3 for m in others)


def _killed_later(error: Message, others: Sequence[Message]) -> bool:
    """No error makes somebody else kill the job, unless a launcher is cleaning up after it."""
    killed = (m for m in others if m.cause == "killed" and m.source not in ("launcher", "ifort"))
    return error.cause != "out-of-memory" and error.lines_after > 3 and any(killed)


def _left_first(other: Message, killed: Message) -> bool:
    """Once a rank has failed, its launcher kills the rest. Hydra lists them in any order."""
    failed = other.cause == "nonzero-exit" and other.weight == "symptom"
    return failed and (other.position < killed.position or "= " in killed.quote[0])

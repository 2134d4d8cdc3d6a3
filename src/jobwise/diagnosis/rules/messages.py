"""Turns a tool's message into a finding, on the assumption that it is the failure's reason."""

import re

from msgspec.structs import replace

from jobwise.diagnosis.rules import setup, words
from jobwise.diagnosis.rules.case import Case, Finding
from jobwise.diagnosis.rules.faults import SANITIZE
from jobwise.diagnosis.rules.limits import allocation_failed, limit_reached
from jobwise.model.frames import location, own_frame
from jobwise.model.messages import Message
from jobwise.model.trace import Frame, Snapshot

NO_GPU = ("gpu-unavailable", "gpu-driver-mismatch")
_IN_MODULE = re.compile(r"^__(\w+?)_MOD_")
_NO_INPUT = "A job's standard input is empty: give it a file, as in `sh -c 'program < input'`."
_LANGUAGES = {"python": "Python", "r": "R", "perl": "Perl"}


def explain_message(
    case: Case, message: Message, who: str, snapshot: Snapshot | None = None
) -> Finding:
    if message.meaning:
        values = {"who": who, "subject": message.subject, "detail": message.detail}
        clause = re.sub(r"\{(who|subject|detail)\}", lambda m: values[m[1]] or "", message.meaning)
        finding = Finding(message.cause, clause, advice=[message.advice] if message.advice else [])
    elif message.source == "sanitizer":
        finding = _sanitizer(message, who)
    else:
        finding = _setup(case, message, who) or _failure(case, message, who, snapshot)
    finding.quotes = [words.shortened(line, 300) for line in message.quote]
    finding.frames, finding.signal = _as_recorded(case, message.frames), message.signal
    finding.rank, finding.node = message.rank, case.step.node
    lead = own_frame(message.frames) or next(iter(message.frames), None)
    finding.place = (lead and location(lead)) or finding.place
    return finding


def without_gpu(quotes: list[str]) -> Finding:
    """Before a crash. CUDA has the same words for a driver that is too old and for none at all."""
    return Finding(
        "gpu-unavailable",
        "it could not use a GPU, and probably went on with what the failed CUDA call left unset",
        "likely",
        quotes=[words.shortened(line, 300) for line in quotes],
        advice=["Check the result of each CUDA call, and ask for a GPU."],
    )


def _as_recorded(case: Case, frames: tuple[Frame, ...]) -> tuple[Frame, ...]:
    """The recorder names a Fortran procedure `module::name`. A log's names stay as they are."""
    if case.evidence.log:
        return frames
    return tuple(
        replace(frame, function=frame.function and _IN_MODULE.sub(r"\1::", frame.function))
        for frame in frames
    )


def _setup(case: Case, message: Message, who: str) -> Finding | None:
    subject, line = message.subject, message.quote[-1]
    match message.cause:
        case "missing-library" if subject:
            return setup.missing_library(case, who, subject)
        case "library-mismatch" if subject:
            return setup.library_mismatch(case, who, subject, message.detail or "")
        case "missing-module" if subject:
            return setup.missing_module(case, _LANGUAGES.get(message.source, who), subject)
        case "environment-setup":
            return setup.setup_failed(message.source, subject)
        case "command-not-found":
            finding = setup.command_not_found(case, subject)
            if "/" in (subject or "") and line.endswith(": not found"):
                finding.advice.append(
                    "If the file is there, its #! line names something that is not."
                )
            return finding
        case "bad-interpreter" if "required file not found" in line:
            clause = f"{subject} names an interpreter or loader that this machine lacks"
            advice = f"Check its #! line, also for Windows line ends: `head -1 {subject} | cat -A`."
            return Finding("bad-interpreter", clause, place=subject, advice=[advice])
        case "bad-interpreter" if "Exec format" in line or "binary file" in line:
            return setup.bad_interpreter(subject, None)
        case "bad-interpreter":
            return setup.bad_interpreter(None, subject)
        case "permission-denied" if subject and message.source in (
            "shell",
            "mpi",
            "Slurm",
            "HTCondor",
        ):
            return setup.not_executable(subject)
        case "permission-denied":
            return setup.permission_denied(case, who, subject)
        case "missing-file":
            return setup.missing_file(case, who, subject)
        case "disk-full" if any("</torch_" in q or "shared memory" in q for q in message.quote):
            return setup.shared_memory_full(who)
        case "disk-full":
            return setup.disk_full(case, who, subject, quota="quota" in line)
    return None


def _failure(case: Case, message: Message, who: str, snapshot: Snapshot | None) -> Finding:
    subject, detail = message.subject, words.shortened(message.detail or "", 80)
    finding = Finding(message.cause, f"{who} stopped with an error")
    match message.cause:
        case "out-of-memory":
            return allocation_failed(case, who, snapshot)
        case "resource-limit" if subject:
            return limit_reached(case, subject, who, snapshot)
        case "uncaught-exception":
            finding.clause = f"{who} did not catch the exception {subject}"
            finding.advice.append("Correct what raised it at that place, or catch it.")
            if subject == "EOFError" and "reading a line" in detail:
                finding.advice = [_NO_INPUT]
        case "assertion-failed":
            what = f" `{words.shortened(subject, 80)}`" if subject else ""
            finding.clause = f"{who} failed {'the' if what else 'an'} assertion{what}"
            finding.advice.append("Find out which input or earlier step broke that assumption.")
        case "heap-corruption":
            twice = "double free detected" in message.quote[0]
            what = (
                "freed the same memory twice"
                if twice
                else "damaged its heap or freed a bad pointer"
            )
            finding.clause = f"{who} {what}"
            finding.notes.append("This is where it was noticed; the mistake may have come earlier.")
            finding.advice.append(SANITIZE)
        case "invalid-memory-access" if message.source == "gfortran":
            finding.clause = f"{who} used an array index that is out of bounds"
            finding.advice.append("Correct the index, or the size of the array.")
        case "invalid-memory-access":
            where = " on the stack" if subject == "stack smashing" else ""
            finding.clause = f"{who} wrote past the end of a buffer{where}"
            finding.advice.append(SANITIZE)
        case "stack-overflow":
            finding.clause = f"{who} went over Python's limit on recursion"
            finding.advice.append("Check that the recursion ends, or call sys.setrecursionlimit.")
        case "illegal-instruction":
            finding.clause = (
                f"{subject} was built for a newer CPU than {case.step.node or 'the node'} has"
            )
            finding.advice.append("Rebuild it on this node, or with a lower `-march`.")
        case "mpi-abort":
            finding.clause = f"{who} called MPI_Abort"
            finding.advice.append(
                "It gave up by itself: look for its reason in the output before that."
            )
        case "mpi-error":
            call = f"MPI_{(subject or '').removeprefix('MPI_')}"
            finding.clause, finding.place = f"a call of {call} failed in {who}", call
            finding.advice.append("Check that call's ranks, counts and types on both sides.")
        case "nonzero-exit":
            finding.clause = f"{who} stopped with a Fortran runtime error: {detail}"
            finding.advice.append("Check the statement at that place, and the data that it reads.")
            if "End of file" in detail and "(unit = 5," in message.quote[0]:
                finding.advice = [_NO_INPUT]
    return finding


def _sanitizer(message: Message, who: str) -> Finding:
    what = {
        "null-dereference": "a null dereference",
        "arithmetic-error": "an arithmetic error",
    }.get(message.cause, "a segmentation fault" if message.detail == "SEGV" else message.detail)
    return Finding(
        message.cause,
        f"{message.subject} found {what} in {who}",
        advice=["Read its full report in the output: it says where the memory came from."],
    )

"""Turns a clue into a finding, on the assumption that it is the failure's reason."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from jobwise.diagnosis.rules import setup, words
from jobwise.diagnosis.rules.case import Case, Finding
from jobwise.diagnosis.rules.output.quoting import quoted
from jobwise.diagnosis.rules.signals.faults import SANITIZE
from jobwise.diagnosis.rules.stopped.limits import allocation_failed, limit_reached
from jobwise.diagnosis.site_endings import ENDINGS
from jobwise.model.failure.causes import Cause
from jobwise.model.failure.clues import SCHEDULERS, STATED, Clue, Trait
from jobwise.model.failure.frames import location, own_frame
from jobwise.model.failure.trace import Frame, Snapshot

NO_GPU = (Cause.GPU_UNAVAILABLE, Cause.GPU_DRIVER_MISMATCH)
_DECORATION = re.compile(r"^(?:[\W_]+ |[*!|]+)|(?: [^\w\s)\]'\"]+|[*!|]+)$")
_IN_MODULE = re.compile(r"^__(\w+?)_MOD_")
_NO_INPUT = "A job's standard input is empty: give it a file, as in `sh -c 'program < input'`."
_STARTS_PROGRAMS = ("shell", "mpi", "Slurm", "HTCondor")
_FOLLOW_FROM_SETUP = (
    *(Cause.COMMAND_NOT_FOUND, Cause.MISSING_MODULE),
    *(Cause.MISSING_LIBRARY, Cause.LIBRARY_MISMATCH),
)
_STATED = {
    Cause.BAD_INPUT: "rejected its input",
    Cause.NOT_CONVERGED: "did not converge",
    Cause.NUMERICAL_INSTABILITY: "became numerically unstable",
    Cause.LICENSE_UNAVAILABLE: "could not get a licence",
    Cause.CORRUPT_FILE: "met a file that is damaged or cut short",
    Cause.MISSING_FILE: "could not find or open a file",
    Cause.MISSING_MODULE: "could not find a package",
    Cause.PERMISSION_DENIED: "was refused access",
    Cause.OUT_OF_MEMORY: "ran out of memory",
    Cause.ASSERTION_FAILED: "failed an assertion",
    Cause.TIME_LIMIT: "reached a time limit",
    Cause.DISK_FULL: "had no room to write",
    Cause.CANCELLED: "was interrupted",
    Cause.GPU_UNAVAILABLE: "found no GPU",
}
_FOR_ANY_FAILURE = ("CalledProcessError", "RuntimeError", "Exception")
_LANGUAGES = {"python": "Python", "r": "R", "perl": "Perl"}


def explain_clue(case: Case, clue: Clue, who: str, snapshot: Snapshot | None = None) -> Finding:
    if clue.source in SCHEDULERS and (ending := ENDINGS.get(clue.cause)):
        meaning = clue.meaning or ending.clause.format(clue.source)
        clue = replace(clue, meaning=meaning, advice=clue.advice or ending.advice)
    if clue.meaning:
        finding = Finding(clue.cause, _filled(clue.meaning, clue, who))
    elif clue.source == "sanitizer":
        finding = _sanitizer(clue, who)
    elif clue.source == STATED or (clue.source == "program" and not clue.subject):
        finding = _in_its_own_words(case, clue, who)
    else:
        finding = _setup(case, clue, who) or _failure(case, clue, who, snapshot)
    if clue.advice:
        finding.advice = [_filled(clue.advice, clue, who)]
    finding.quotes, finding.signature = quoted(clue), clue.signature
    finding.message = message_of(clue)
    if Trait.HARDWARE in clue.traits:  # named by us, as others will see it in `nodes`
        finding.hardware = f"a hardware fault ({clue.signature})"
    if clue.repeats > 2:
        finding.evidence.append(f"That was said {clue.repeats:,} times, up to its numbers.")
    finding.frames, finding.signal = _as_recorded(case, clue.frames), clue.signal
    finding.rank, finding.node = clue.rank, case.step.node
    lead = own_frame(clue.frames) or next(iter(clue.frames), None)
    finding.place = (lead and location(lead)) or finding.place
    return finding


def message_of(clue: Clue) -> str | None:
    """A scheduler has many ways to say the same, so its words tell no two failures apart."""
    if clue.source in SCHEDULERS or not clue.quote:
        return None
    line = clue.quote[-1]
    return line if (clue.detail or "") in line else f"{line} {clue.detail}"


def without_gpu(clue: Clue) -> Finding:
    """The finding for a missing GPU. CUDA words a missing and an old driver alike."""
    return Finding(
        Cause.GPU_UNAVAILABLE,
        "it could not use a GPU, and probably went on with what the failed CUDA call left unset",
        "likely",
        quotes=quoted(clue),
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


def _filled(template: str, clue: Clue, who: str) -> str:
    values = {"who": who, "subject": clue.subject, "detail": clue.detail}
    return re.sub(r"\{(who|subject|detail)\}", lambda name: values[name[1]] or "", template)


def _in_its_own_words(case: Case, clue: Clue, who: str) -> Finding:
    what = _STATED.get(clue.cause, "stopped with an error")
    said = _DECORATION.sub("", clue.detail or clue.quote[0])
    said = words.shortened(said.rstrip(".:"), 110)
    finding = Finding(clue.cause, f'{who} {what}: "{said}"')
    if clue.cause == Cause.CANCELLED and not case.evidence.log:
        finding.clause = f'with the words "{said}"'  # after "was cancelled"
    if clue.cause == Cause.OUT_OF_MEMORY and clue.source == STATED:
        finding.advice = allocation_failed(case, who).advice
    return finding


def _setup(case: Case, clue: Clue, who: str) -> Finding | None:  # noqa: C901
    subject = clue.subject
    match clue.cause:
        case Cause.MISSING_LIBRARY if subject:
            return setup.missing_library(case, who, subject)
        case Cause.LIBRARY_MISMATCH if subject:
            return setup.library_mismatch(case, who, subject, clue.detail or "")
        case Cause.MISSING_MODULE if subject:
            return setup.missing_module(case, _LANGUAGES.get(clue.source, who), subject)
        case Cause.ENVIRONMENT_SETUP:
            return setup.setup_failed(clue.source, subject)
        case Cause.COMMAND_NOT_FOUND:
            finding = setup.command_not_found(case, subject)
            if "/" in (subject or "") and Trait.OR_ITS_INTERPRETER in clue.traits:
                finding.advice.append(
                    "If the file is there, its #! line names something that is not."
                )
            return finding
        case Cause.BAD_INTERPRETER if Trait.NOT_A_PROGRAM in clue.traits:
            return setup.bad_interpreter(subject, None)
        case Cause.BAD_INTERPRETER:
            return setup.bad_interpreter(None, subject)
        case Cause.PERMISSION_DENIED if subject and clue.source in _STARTS_PROGRAMS:
            return setup.not_executable(subject)
        case Cause.PERMISSION_DENIED:
            return setup.permission_denied(case, who, subject)
        case Cause.MISSING_FILE:
            return setup.missing_file(case, who, subject)
        case Cause.DISK_FULL if Trait.SHARED_MEMORY in clue.traits:
            return setup.shared_memory_full(who)
        case Cause.DISK_FULL:
            return setup.disk_full(case, who, subject, quota=Trait.QUOTA in clue.traits)
    return None


def under_its_root(case: Case, finding: Finding, clues: Sequence[Clue]) -> Finding:
    """Puts a failed `module load` or `conda activate` ahead of what was then missing."""
    if finding.cause not in _FOLLOW_FROM_SETUP and not finding.is_a_syntax_error:
        return finding
    for clue in clues:
        if clue.cause not in (Cause.ENVIRONMENT_SETUP, Cause.COMMAND_NOT_FOUND) or clue.excused:
            continue
        root = explain_clue(case, clue, "it")
        if root.cause == Cause.ENVIRONMENT_SETUP:
            root.clause += f", and then {finding.clause}"
            root.confidence, root.rank, root.at = "likely", finding.rank, finding.at
            root.quotes = list(dict.fromkeys([*root.quotes[:2], *finding.quotes]))
            root.evidence = finding.evidence
            root.also.append(finding)
            return root
    return finding


def _failure(case: Case, clue: Clue, who: str, snapshot: Snapshot | None) -> Finding:  # noqa: C901
    subject, detail = clue.subject, words.shortened(clue.detail or "", 80)
    finding = Finding(clue.cause, f"{who} {_STATED.get(clue.cause, 'stopped with an error')}")
    if Trait.READS_STDIN in clue.traits:
        finding.advice.append(_NO_INPUT)
    match clue.cause:
        case Cause.OUT_OF_MEMORY:
            return allocation_failed(case, who, snapshot)
        case Cause.RESOURCE_LIMIT if subject:
            return limit_reached(case, subject, who, snapshot)
        case Cause.UNCAUGHT_EXCEPTION if subject:
            finding.clause = f"{who} did not catch the exception {subject}"
            finding.is_a_syntax_error = subject == "SyntaxError"
            finding.is_second_hand = subject in _FOR_ANY_FAILURE
        case Cause.ASSERTION_FAILED:
            what = f" `{words.shortened(subject, 80)}`" if subject else ""
            finding.clause = f"{who} failed {'the' if what else 'an'} assertion{what}"
            finding.advice.append("Find out which input or earlier step broke that assumption.")
        case Cause.HEAP_CORRUPTION:
            twice = clue.detail is not None
            what = (
                "freed the same memory twice"
                if twice
                else "damaged its heap or freed a bad pointer"
            )
            finding.clause = f"{who} {what}"
            finding.notes.append("This is where it was noticed; the mistake may have come earlier.")
            finding.advice.append(SANITIZE)
        case Cause.INVALID_MEMORY_ACCESS if clue.source == "gfortran":
            finding.clause = f"{who} used an array index that is out of bounds"
            finding.advice.append("Correct the index, or the size of the array.")
        case Cause.INVALID_MEMORY_ACCESS:
            where = " on the stack" if subject == "stack smashing" else ""
            finding.clause = f"{who} wrote past the end of a buffer{where}"
            finding.advice.append(SANITIZE)
        case Cause.STACK_OVERFLOW if clue.source == "python":
            finding.clause = f"{who} went over Python's limit on recursion"
            finding.advice.append("Check that the recursion ends, or call sys.setrecursionlimit.")
        case Cause.ILLEGAL_INSTRUCTION:
            finding.clause = (
                f"{subject} was built for a newer CPU than {case.step.node or 'the node'} has"
            )
            finding.advice.append("Rebuild it on this node, or with a lower `-march`.")
        case Cause.MPI_ABORT:
            finding.clause = f"{who} called MPI_Abort"
            finding.advice.append(
                "It gave up by itself: look for its reason in the output before that."
            )
        case Cause.MPI_ERROR:
            call = f"MPI_{(subject or '').removeprefix('MPI_')}"
            finding.clause, finding.place = f"a call of {call} failed in {who}", call
            finding.advice.append("Check that call's ranks, counts and types on both sides.")
        case _ if clue.source == "gfortran":
            finding.clause = f"{who} stopped with a Fortran runtime error: {detail}"
        case _ if detail:
            return _in_its_own_words(case, clue, who)
    return finding


def _sanitizer(clue: Clue, who: str) -> Finding:
    what = {
        Cause.NULL_DEREFERENCE: "a null dereference",
        Cause.ARITHMETIC_ERROR: "an arithmetic error",
    }.get(clue.cause, "a segmentation fault" if clue.detail == "SEGV" else clue.detail)
    return Finding(
        clue.cause,
        f"{clue.subject} found {what} in {who}",
        advice=["Read its full report in the output: it says where the memory came from."],
    )

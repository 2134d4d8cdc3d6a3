"""Fits the advice after a crash to its reader, who may not have the program's source."""

import re

from jobwise.diagnosis.rules import words
from jobwise.diagnosis.rules.case import Case, Finding
from jobwise.diagnosis.rules.output.quoting import quoted
from jobwise.model.failure.causes import Cause
from jobwise.model.failure.clues import NOT_FINITE, VERSION, WARNING
from jobwise.model.failure.frames import is_installed, is_own
from jobwise.model.failure.trace import Process

_VERSION_IN_PATH = re.compile(r"[/-](\d+\.\d[\w.]*)(?=[/-])")
_MENDED_IN_THE_SOURCE = (
    *(Cause.NULL_DEREFERENCE, Cause.INVALID_MEMORY_ACCESS, Cause.HEAP_CORRUPTION),
    *(Cause.ARITHMETIC_ERROR, Cause.ASSERTION_FAILED, Cause.UNCAUGHT_EXCEPTION, Cause.ABORTED),
)
_FOR_ITS_USERS = (
    "A packaged program often crashes on input that it does not expect: check the input, or try "
    "another version. If it persists, send this to the program's makers."
)
_FOR_ANYONE = (
    "Check its input, and try `ulimit -s unlimited`. "
    "If you compile it yourself, build it with `-g`."
)


def add_circumstances(case: Case, finding: Finding, process: Process) -> None:
    """Adds what a packaged program's users can go by, and what its makers will ask for."""
    if _FOR_ITS_USERS not in finding.advice:
        return
    ends = (end for end in case.step.trace.ends if end.process.pid == process.pid)
    own = [clue for end in ends for file in end.written for clue in case.clues_in.get(file, ())]
    clues, name = [*own, *case.clues], words.program(process).lower()
    said = [x for x in clues if x.source == NOT_FINITE][:1]
    said += [x for x in own or clues if x.source == WARNING][-2:]
    finding.quotes += quoted(*said)
    versions = [x.detail for x in clues if x.source == VERSION and name in (x.subject or "")]
    versions += _VERSION_IN_PATH.findall(process.executable or "")
    version = f", version {versions[0]}," if versions else ""
    if process.argv:
        finding.notes.append(f"{process.executable}{version} ran as: {words.command(process)}")


def fit_advice(finding: Finding, executable: str | None, *, is_recorded: bool) -> None:
    if finding.cause not in _MENDED_IN_THE_SOURCE:
        return
    own = [frame for frame in finding.frames if is_own(frame)]
    paths = [frame.module for frame in own if frame.module] or [executable or ""]
    if any(frame.source for frame in own):
        return
    if all(map(is_installed, paths)):
        finding.advice = [] if finding.python_frames else [_FOR_ITS_USERS]
    elif not is_recorded and not any(frame.line for frame in own):
        is_memory = finding.cause in (Cause.NULL_DEREFERENCE, Cause.INVALID_MEMORY_ACCESS)
        finding.advice = [_FOR_ANYONE] if is_memory else []

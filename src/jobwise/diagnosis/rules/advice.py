"""Fits the advice after a crash to its reader, who may not have the program's source."""

from jobwise.diagnosis.rules.case import Finding
from jobwise.model.causes import Cause
from jobwise.model.frames import is_own
from jobwise.model.programs import is_installed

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

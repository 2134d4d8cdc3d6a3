"""Writes a folder of stand-ins, and never over a file that is not one."""

import os
import stat
import tempfile

from jobwise.dialects.description import describe
from jobwise.dialects.source import shown
from jobwise.dialects.stand_ins import MARKER, SIGNATURE, folder_of
from jobwise.model.errors import InvalidRequest
from jobwise.model.job.jobfile import DIALECTS
from jobwise.model.job.spec import Dialect

COMMANDS = {dialect: describe(dialect).command_modules() for dialect in DIALECTS}
_ELSEWHERE = "Choose a new folder."


def install(folder: str, dialect: Dialect) -> list[str]:
    """Writes stand-ins. Dialects may share a folder, unless their commands' names clash."""
    if os.pathsep in folder:
        raise InvalidRequest(f"A folder with {os.pathsep} in its name cannot be on PATH.")
    try:
        os.makedirs(folder, exist_ok=True)
        others = [other for other in _dialects_in(folder) if other != dialect]
        _refuse_clashes(folder, dialect, others)
        files = folder_of(dialect) | {MARKER: "\n".join([*others, dialect, ""]).encode()}
        for name, text in files.items():
            _replace(os.path.join(folder, name), text, 0o644 if name == MARKER else 0o755)
    except OSError as error:
        reason = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise InvalidRequest(f"Cannot write into {shown(folder)}: {reason}.") from error
    return list(COMMANDS[dialect])


def _dialects_in(folder: str) -> list[Dialect]:
    listed = _start_of(os.path.join(folder, MARKER)).split()
    return [dialect for dialect in DIALECTS if dialect.encode() in listed]


def _refuse_clashes(folder: str, dialect: Dialect, others: list[Dialect]) -> None:
    for other in others:
        if shared := set(COMMANDS[other]) & set(COMMANDS[dialect]):
            message = (
                f"{shown(folder)} has the {', '.join(sorted(shared))} of {describe(other).title}."
            )
            raise InvalidRequest(message, _ELSEWHERE)
    # Sites pass over a folder with the marker, and would miss a real scheduler's commands in it.
    for name in dict.fromkeys(name for each in (dialect, *DIALECTS) for name in COMMANDS[each]):
        path = os.path.join(folder, name)
        if os.path.lexists(path) and SIGNATURE not in _start_of(path):
            raise InvalidRequest(f"{shown(path)} exists, and jobwise did not write it.", _ELSEWHERE)


def _start_of(path: str) -> bytes:
    if not os.path.lexists(path) or not stat.S_ISREG(os.lstat(path).st_mode):
        return b""
    with open(path, "rb") as file:
        return file.read(8192)


def _replace(path: str, text: bytes, mode: int) -> None:
    """At a stroke, since a client may be calling the old one."""
    with tempfile.NamedTemporaryFile(dir=os.path.dirname(path), delete=False) as file:
        file.write(text)
        os.fchmod(file.fileno(), mode)
    os.replace(file.name, path)

"""Which line of its parent's script started a process that has failed."""

import os
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from jobwise.model.programs import MAY_FAIL, is_installed
from jobwise.model.text import as_text
from jobwise.model.trace import Caller, FileTail
from jobwise.model.units import KIB
from jobwise.system import procfs
from jobwise.system.files import open_regular

if TYPE_CHECKING:
    from jobwise.context.scripts.calls import Call

# A longer one was generated, as `configure` is, and fails commands on purpose.
MAX_SCRIPT_SIZE = 64 * KIB
_SHELL, _PYTHON = re.compile(r"(?:ba|da|k|z)?sh"), re.compile(r"python[\d.]*")
_TAKES_A_VALUE = re.compile(r"[-+]\w*[oO]|-[WX]")
_NOT_RUN = re.compile(r".*: line (?P<line>\d+): (?P<name>[^:\n]+): .+")
_BASH_SCRIPT = 255  # the descriptor


class Script(NamedTuple):
    path: str | None  # None: given with -c
    lines: list[str]
    calls: "list[Call]"


def is_shell(program: str) -> bool:
    return bool(_SHELL.fullmatch(program))


@lru_cache(maxsize=16)
def _script_since(pid: int, command: bytes, *_started: bytes) -> Script | None:
    """What a shell or Python is running, unless that was installed with some package."""
    try:
        program = os.path.basename(os.readlink(f"/proc/{pid}/exe"))
    except OSError:
        return None
    is_python = bool(_PYTHON.fullmatch(program))
    if not (is_python or is_shell(program)):
        return None
    words = iter(map(os.fsdecode, command.split(b"\0")[1:]))
    for word in words:
        if re.fullmatch(r"-\w*c", word):
            return _parsed(None, next(words, "")[:MAX_SCRIPT_SIZE], is_python)
        if is_python and re.fullmatch(r"-\w*m", word):
            return None
        if _TAKES_A_VALUE.fullmatch(word):
            next(words, None)
        elif not word.startswith(("-", "+")):
            return _in_file(pid, word, is_python)
    return None


def _in_file(pid: int, name: str, is_python: bool) -> Script | None:
    # It may have left the directory that it started in.
    first = os.fsdecode(procfs.environment(pid).get(b"PWD", b"/"))
    for folder in (first, os.readlink(f"/proc/{pid}/cwd")):
        path = os.path.join(folder, name)
        is_users = path.startswith(f"{folder}/") or not is_installed(path)
        if is_users and (fd := open_regular(f"/proc/{pid}/root{path}")) is not None:
            with open(fd, "rb") as file:
                data = file.read(MAX_SCRIPT_SIZE + 1)
            shown = as_text(os.fsencode(os.path.normpath(path)))
            is_short = len(data) <= MAX_SCRIPT_SIZE
            return _parsed(shown, as_text(data), is_python) if is_short else None
    return None


@lru_cache(maxsize=16)
def _parsed(path: str | None, text: str, is_python: bool) -> Script:
    from jobwise.context.scripts import python, shell  # most jobs have no failure

    calls = (python.python_calls if is_python else shell.shell_calls)(text)
    return Script(path, text.split("\n"), calls)


def caller_of(parent: int, command: bytes, streams: Sequence[FileTail]) -> Caller | None:
    """`command` is empty if the process made no exec. `streams` have its last words."""
    from jobwise.context.scripts.calls import best_calls

    started = procfs.stat_fields(parent)[19:20]
    if not (script := _script_since(parent, procfs.read(parent, "cmdline"), *started)):
        return None
    calls, argv = script.calls, as_text(command).split("\0")[:-1][: procfs.MAX_ARGUMENTS]
    if not command:
        # bash forks before it looks for a command, and that child then names it.
        said = (_NOT_RUN.fullmatch(each.text.strip()) for each in streams)
        if not (named := next(filter(None, said), None)):
            return Caller(script.path, None, None, is_checked=False, is_subshell=True)
        calls = [call for call in calls if call.line == int(named["line"])]
        argv = [named["name"]]
    calls = best_calls(calls, argv, [each.path for each in streams])
    if len(calls) > 1 and (read := _read_so_far(parent)):
        calls = [call for call in calls if call.start < read][-1:] or calls
    if not calls:
        return None
    line = calls[0].line if len({call.line for call in calls}) == 1 else None
    source = script.lines[line - 1].strip()[:300] if line else None
    is_checked = any(
        call.is_checked or os.path.basename(call.words[0]) in MAY_FAIL for call in calls
    )
    return Caller(script.path, line, source, is_checked)


def _read_so_far(shell: int) -> int | None:
    """bash keeps its place in the script just after the command that it is running."""
    words = procfs.read(shell, f"fdinfo/{_BASH_SCRIPT}").split()
    return int(words[1]) if words else None

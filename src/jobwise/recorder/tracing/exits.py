"""What is noted of a process as it exits: if it failed, its last words and its script's line."""

import contextlib
import os
import re
import time
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from jobwise.model.failure.frames import MAY_FAIL, is_installed
from jobwise.model.failure.trace import Caller, FileTail, ProcessEnd
from jobwise.model.text import as_text
from jobwise.model.units import KIB
from jobwise.recorder.tracing import written
from jobwise.recorder.tracing.inspection import ThreadStatus, describe
from jobwise.system import procfs
from jobwise.system.files import open_regular

if TYPE_CHECKING:
    from jobwise.context.scripts.calls import ScriptCall

# A longer one was generated, as `configure` is, and fails commands on purpose.
MAX_SCRIPT_SIZE = 64 * KIB
_SHELL, _PYTHON = re.compile(r"(?:ba|da|k|z)?sh"), re.compile(r"python[\d.]*")
_TAKES_A_VALUE = re.compile(r"[-+]\w*[oO]|-[WX]")
_NOT_RUN = re.compile(r".*: line (?P<line>\d+): (?P<name>[^:\n]+): .+")
_BASH_SCRIPT = 255  # the descriptor


class Departures:
    def __init__(self, keeper: int) -> None:
        self._keeper = keeper
        self._search = written.ClosedFileSearch()

    def note(self, pid: int, tid: int, began: float) -> ProcessEnd:
        at = time.time()
        return ProcessEnd(
            describe(pid, tid), at, resident=ThreadStatus(tid).size(b"VmRSS"), began=began
        )

    def with_words(
        self, end: ProcessEnd, tid: int, command: bytes, stderr: str, seen_open: Iterable[str]
    ) -> ProcessEnd:
        process, count = end.process, written.bytes_written(tid)
        program = os.path.basename(process.executable or "")
        files = written.open_for_writing(tid) if count else {}
        stderr = written.error_stream(tid) or stderr
        streams = [files.get(1), stderr]
        tails = list(written.of_streams(tid, files, stderr, count))
        with contextlib.suppress(OSError):
            end = replace(end, caller=caller_of(process.parent or 0, command, tails))
        if not count:
            return end
        if program not in MAY_FAIL:
            others = dict.fromkeys(x for x in (*files.values(), *seen_open) if x not in streams)
            # A shell has its commands' files, and a launcher looks for those of all its ranks.
            if not is_shell(program):
                tails += written.of_files(tid, others, "open", count)
                if process.rank is None or process.parent == self._keeper:
                    changed = self._search.changed(tid, process.argv, end.began or end.at)
                    closed = (
                        x for x in changed if not (x in others or written.is_output(x, streams))
                    )
                    tails += written.of_files(tid, closed, "changed", count)
        return replace(end, written=tuple(tails), is_piped=written.is_channel(stderr))


class ParsedScript(NamedTuple):
    path: str | None  # None: given with -c
    lines: list[str]
    calls: "list[ScriptCall]"


def is_shell(program: str) -> bool:
    return bool(_SHELL.fullmatch(program))


@lru_cache(maxsize=16)
def _script_since(pid: int, command: bytes, *_started: bytes) -> ParsedScript | None:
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


def _in_file(pid: int, name: str, is_python: bool) -> ParsedScript | None:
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
def _parsed(path: str | None, text: str, is_python: bool) -> ParsedScript:
    from jobwise.context.scripts import python, shell  # most jobs have no failure

    calls = (python.python_calls if is_python else shell.shell_calls)(text)
    return ParsedScript(path, text.split("\n"), calls)


def caller_of(parent: int, command: bytes, streams: Sequence[FileTail]) -> Caller | None:
    """The line that started a process. `command` is empty if it made no exec."""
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

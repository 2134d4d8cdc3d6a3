"""Recognises what a script starts in the background to watch it, and that never ends by itself."""

import contextlib
import math
import os
import re

from jobwise.model.units import MIB, SECONDS
from jobwise.system import procfs
from jobwise.system.files import open_regular

_TOOL = re.compile(
    rb"(?:watch|top|htop|nvtop|vmstat|iostat|mpstat|pidstat|dstat|sar|tensorboard)(?: .*)?"
    rb"|tail(?: .*)? (?:-[a-z0-9]*[fF]|--follow).*|free(?: .*)? -[a-z]*s.*"
    rb"|nvidia-smi(?: .*)? (?:-l|--loop|dmon|pmon).*"
)
_SHELL = re.compile(rb"-?(?:ba|da|k|z)?sh")
_LOOP = re.compile(
    rb"\bwhile\s+(?:true|:|sleep\s+\S+?|\[\s+(?:1|true)\s+\])\s*[;\n]\s*do\b(.*?)\bdone\b", re.S
)
_WAY_OUT = re.compile(rb"\b(?:break|exit|return|exec|do)\b")  # an inner loop hides the rest


def among(parents: dict[int, int], cwd: bytes, known: set[int]) -> set[int]:
    """Those of a tree's processes, which `parents` lists from the top down."""
    commands = {pid: _command(pid) for pid in parents}
    found = known & parents.keys()
    for pid, parent in parents.items():
        if commands[pid][0] == b"sleep" and parent in parents and parent not in found:
            alike = [one for one in parents if commands[one] == commands[parent]]
            branches = sum(parents[one] not in alike for one in alike)
            if _loops_for_ever(_script(parent, commands[parent], cwd), commands[pid][-1], branches):
                found.add(parent)
        if parent in found or _TOOL.fullmatch(b" ".join(commands[pid])):
            found.add(pid)
    return found


def sleep_length(pid: int) -> float | None:
    """In seconds, if the process is the `sleep` command."""
    name, *words = _command(pid)
    if name != b"sleep":
        return None
    parts = [re.fullmatch(rb"(\d+\.?\d*|\.\d+)([smhd]?)", word) for word in words]
    return sum(
        float(part[1]) * SECONDS.get(part[2].decode(), 1) if part else math.inf for part in parts
    )


def _command(pid: int) -> list[bytes]:
    name, *words = procfs.read(pid, "cmdline").rstrip(b"\0").split(b"\0")
    return [os.path.basename(name), *words]


def _script(pid: int, command: list[bytes], cwd: bytes) -> bytes:
    """The text that a shell is running."""
    if not _SHELL.fullmatch(command[0]):
        return b""
    argument = next((word for word in command[1:] if not word.startswith(b"-")), b"")
    for folder in (cwd, b"/proc/%d/cwd" % pid):
        if (fd := open_regular(os.path.join(folder, argument))) is not None:
            with contextlib.suppress(OSError), open(fd, "rb") as file:
                return file.read(MIB)
    return argument


def _loops_for_ever(script: bytes, pause: bytes, branches: int) -> bool:
    """Whether a subshell that sleeps for `pause` can only be in a loop with no way out.

    It is if the script has no such sleep elsewhere, or as many such loops as subshells are left.
    """
    sleep = re.compile(rb"\bsleep\s+[\"']?(?:\$|%s(?![\w.]))" % re.escape(pause))
    loops = [loop[0] for loop in _LOOP.finditer(script) if not _WAY_OUT.search(loop[1])]
    inside = [count for loop in loops if (count := len(sleep.findall(loop)))]
    return bool(inside) and (sum(inside) == len(sleep.findall(script)) or len(inside) >= branches)

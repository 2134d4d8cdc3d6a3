"""Programs that a tracer would break, and how they are let go.

The decision is made at every exec, so it costs one stat for a program that was seen before.
"""

import contextlib
import os
import re
import stat
from collections.abc import Iterator
from typing import NamedTuple

from jobwise.recorder.syscalls.abi import Registers, Syscall
from jobwise.recorder.tracing.inspection import ThreadStatus
from jobwise.system import procfs
from jobwise.system.elf import BadElf, Elf

MAX_REMEMBERED = 4096
_CAP_SYS_PTRACE = 19
# These trace through a library or with raw system calls, which their own file does not show.
_TRACERS = frozenset({b"dlv", b"rr", b"py-spy", b"pin", b"pinbin", b"compute-sanitizer", b"criu"})
_LEAK_CHECKER = re.compile(rb"\0(?:lib(?:hw)?[al]san\.so|__(?:hw)?[al]san_init\0)")
_PRELOADED_LEAK_CHECKER = re.compile(rb"(?:^|\0)LD_PRELOAD=[^\0]*(?:lib|_rt\.)[al]san")
_NO_LEAK_CHECK = re.compile(rb"(?:^|\0)[AL]SAN_OPTIONS=[^\0]*detect_leaks=(?:0|false)")
_ROBUST_LIST_WORDS = 3


class Exemption(NamedTuple):
    reason: str  # completes "It ran untraced because ..."
    exec_again: bool = False


PRIVILEGED = Exemption("it is setuid or has file capabilities, which a tracer takes away", True)
UNREADABLE = Exemption("its file may be run but not read, and it may be setuid", True)
TRACES = Exemption("it traces processes itself, as a debugger does")
SANITIZED = Exemption("it is built with a sanitizer, whose leak check fails under a tracer")


class Exemptions:
    def __init__(self) -> None:
        self._keeps_privilege = ThreadStatus(os.getpid()).has_bit(b"CapEff", _CAP_SYS_PTRACE)
        self._known: dict[tuple[int, int, int], Exemption | None] = {}

    def decide(self, pid: int, environment: bytes) -> Exemption | None:
        path = f"/proc/{pid}/exe"
        try:
            status = os.stat(path)
        except PermissionError:
            return None if self._keeps_privilege else UNREADABLE
        key = (status.st_dev, status.st_ino, status.st_ctime_ns)  # chmod and setcap change ctime
        try:
            exemption = self._known[key]
        except KeyError:
            if len(self._known) >= MAX_REMEMBERED:
                self._known.clear()
            exemption = self._known[key] = self._examine(path, status)
        if exemption is None and b"LD_PRELOAD=" in environment:
            exemption = SANITIZED if _PRELOADED_LEAK_CHECKER.search(environment) else None
        if exemption is SANITIZED and _NO_LEAK_CHECK.search(environment):
            return None
        return exemption

    def _examine(self, path: str, status: os.stat_result) -> Exemption | None:
        if not self._keeps_privilege and _grants_privilege(path, status):
            return PRIVILEGED
        if os.path.basename(os.readlink(os.fsencode(path))) in _TRACERS:
            return TRACES
        with contextlib.suppress(OSError, BadElf), open(path, "rb") as opened:
            file = Elf.in_file(opened.fileno())
            names = file.section(b".dynstr")
            if _LEAK_CHECKER.search(names):
                return SANITIZED
            # A sanitizer that is linked in starts from .preinit_array, which little else has.
            if (b".preinit_array" in file.sections) and b"LeakSanitizer" in file.section(
                b".rodata"
            ):
                return SANITIZED
            linked_statically = b".interp" not in file.sections
            if b"\0ptrace\0" in (file.section(b".strtab") if linked_statically else names):
                return TRACES
        return None


def _grants_privilege(path: str, status: os.stat_result) -> bool:
    if status.st_mode & stat.S_ISUID and status.st_uid != os.getuid():
        return True
    if status.st_mode & stat.S_ISGID and status.st_gid != os.getgid():
        return True
    try:
        return bool(os.getxattr(path, "security.capability"))
    except OSError:
        return False


def exec_again(pid: int) -> Iterator[None]:
    """From an exec stop, set the process up to repeat that exec as soon as it is detached.

    The kernel has by now withheld the program's privilege, and only a new exec can grant it. Each
    `yield` runs the process to its next system-call stop. Only registers are used, because the
    memory of a program that may not be read is closed to us.
    """
    start = Registers.of(pid)
    sp, word = start.abi.sp, start.abi.word_size
    arguments = start.values[sp] + word
    variables = arguments + word * (procfs.read(pid, "cmdline").count(b"\0") + 1)
    path = _path_to_exec(pid) + b"\0"
    for _ in ("leaves exec", "enters its first call", "leaves it"):
        yield
    borrowed = Registers.of(pid)
    scratch = borrowed.values[sp] - 256 - len(path) & ~15

    def prepare(name: str, *values: int) -> None:
        borrowed.calling(Syscall(name, values)).apply(pid)

    # This pair of calls has the process copy a register into its own memory. Exec resets the list.
    for offset in range(0, len(path), word):
        piece = int.from_bytes(path[offset : offset + word], "little")
        prepare("set_robust_list", piece, _ROBUST_LIST_WORDS * word)
        yield from (None, None)
        prepare("get_robust_list", 0, scratch + offset, scratch - word)
        yield from (None, None)
    prepare("execve", scratch, arguments, variables)


def _path_to_exec(pid: int) -> bytes:
    """The program's own path where that still leads to it, because `ps` shows the last part."""
    link = b"/proc/%d/exe" % pid
    with contextlib.suppress(OSError):
        path = os.readlink(link)
        if os.path.samefile(b"/proc/%d/root%b" % (pid, path), link):
            return path
    return b"/proc/self/exe"

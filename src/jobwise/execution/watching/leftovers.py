"""Tells whether the processes that outlive a command are still at work, or only idle.

A process works if it computes, moves data or writes to a file. Between such signs it may be quiet
for a while, and for how long depends on what it is waiting for.
"""

import contextlib
import math
import os
import re
import signal
import stat
from collections.abc import Collection, Iterable
from typing import NamedTuple

from jobwise.execution.watching import tree
from jobwise.model.units import KIB, MIB, SECONDS
from jobwise.system import procfs
from jobwise.system.files import open_regular

FIRST_LOOK, MIN_INTERVAL, MAX_INTERVAL = 0.05, 0.25, 2.0
BUSY_CPU = 0.1  # of one CPU
BUSY_TRANSFER = 100 * KIB  # a second
# Seconds without a sign of work, after which a process is idle.
QUIET_DAEMON = 1.0  # it has left the job's session
QUIET_WAITING = 10.0
QUIET_PAUSED = 60.0  # it has set itself a timer
QUIET_CONNECTED = 300.0  # another program may be working for it
LONGEST_SLEEP = 300.0
# Something that only ever writes a line now and then may well do so for ever.
TRICKLE_PATIENCE = 600.0
MAX_NAMED = 10

_TICKS = os.sysconf("SC_CLK_TCK")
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


class _Reading(NamedTuple):
    state: bytes = b""
    parent: int = 0
    session: int = 0
    cpu: float = 0.0  # these three include the children that it has waited for
    read: int = 0
    written: int = 0
    file_sizes: int = 0
    is_paused: bool = False
    has_children: bool = False
    reads_pipe: bool = False


class Leftovers:
    def __init__(self, now: float, cwd: bytes, sessions: Collection[int], kill_delay: float):
        """`sessions` are the job's own. `cwd` is where its command started."""
        self.began = self._looked_at = self._busy_at = self._active_at = now
        self.due = now + FIRST_LOOK
        self._cwd, self._sessions, self._kill_delay = cwd, sessions, kill_delay
        self._readings: dict[int, _Reading] | None = None
        self._monitors: set[int] = set()
        self._seemed_idle = False
        self._told_at: dict[int, float] = {}
        self.working: list[int] = []  # or not yet known to be idle
        self.working_names: tuple[str, ...] = ()
        self.ended: tuple[str, ...] = ()

    @property
    def may_be_working(self) -> bool:
        return self._readings is None or bool(self.working)

    def look(self, now: float) -> bool:
        """Looks at the leftovers. False once nothing more is worth waiting for."""
        before, interval = self._readings, now - self._looked_at
        found = {pid: one for pid in tree.descendants() if (one := _read(pid))}
        self._readings, self._looked_at = found, now
        self.due = now + min(max((now - self.began) / 20, MIN_INTERVAL), MAX_INTERVAL)
        parents = {pid: one.parent for pid, one in found.items()}
        self._monitors = _monitors_among(parents, self._cwd, self._monitors)
        # The gzip of `>(gzip)` finishes only when whatever holds its input open has gone.
        filters = _with_ancestors((pid for pid in found if found[pid].reads_pipe), parents)
        sources = [pid for pid in found if pid not in filters] or list(found)
        allowed = {pid: self._quiet_allowed(pid, found[pid]) for pid in found}
        # A script is as idle as the command that it is waiting for.
        allowed |= {one.parent: 0 for one in found.values() if _awaits_child(one.parent)}
        for pid, one in found.items():
            if before is not None and pid not in self._monitors:
                last = before.get(pid, _Reading())
                if _is_busy(last, one, interval):
                    self._busy_at = self._active_at = now
                elif pid in sources and _has_written(last, one):
                    self._active_at = now
        quiet = now - self._active_at
        self.working = [pid for pid in found if quiet < allowed[pid]]
        self.working_names = names_of(self.working)
        if now - self._busy_at > TRICKLE_PATIENCE:
            return False
        # Twice, since a script may be caught between two of its commands.
        is_idle = self._busy_at < now and set(sources).isdisjoint(self.working)
        seemed_idle, self._seemed_idle = self._seemed_idle, is_idle
        if not (seemed_idle and is_idle):
            return True
        if len(sources) < len(found):
            self._end(sources, now)
        return len(sources) < len(found)

    def _quiet_allowed(self, pid: int, reading: _Reading) -> float:
        if pid in self._monitors or pid in self._told_at:
            return 0
        if (seconds := _sleep_length(pid)) is not None:
            has_sequel = reading.parent != os.getpid() and seconds < LONGEST_SLEEP
            return QUIET_PAUSED + seconds if has_sequel else 0
        if reading.session in self._sessions and _is_connected(pid):
            return QUIET_CONNECTED
        if reading.is_paused:
            return QUIET_PAUSED
        return QUIET_WAITING if reading.session in self._sessions else QUIET_DAEMON

    def _end(self, pids: list[int], now: float) -> None:
        self.ended = names_of(pids, self.ended)
        self._active_at = now
        for pid in pids:
            if pid not in self._told_at:
                self._told_at[pid] = now
                tree.send([pid], signal.SIGTERM, signal.SIGCONT)
            elif now - self._told_at[pid] > self._kill_delay:
                tree.send([pid], signal.SIGKILL)


def names_of(pids: Iterable[int], known: tuple[str, ...] = ()) -> tuple[str, ...]:
    """The processes' names, without arguments, in which no secret has been hidden."""
    names = (procfs.read(pid, "comm").decode(errors="replace").strip() for pid in pids)
    return tuple(dict.fromkeys(filter(None, (*known, *names))))[:MAX_NAMED]


def _read(pid: int) -> _Reading | None:
    fields = procfs.stat_fields(pid)
    if not fields or (fields[0] == b"Z" and fields[17] == b"1"):
        return None
    counts = procfs.read(pid, "io").split()[1:4:2] or [b"0", b"0"]
    sizes, reads_pipe = 0, False
    for link, _ in procfs.open_files(pid):
        with contextlib.suppress(OSError):
            status = os.stat(link)
            sizes += status.st_size if stat.S_ISREG(status.st_mode) else 0
            reads_pipe |= link.endswith(b"/0") and stat.S_ISFIFO(status.st_mode)
    return _Reading(
        fields[0],
        int(fields[1]),
        int(fields[3]),
        sum(map(int, fields[11:15])) / _TICKS,
        int(counts[0]),
        int(counts[1]),
        sizes,
        b"nanosleep" in procfs.read(pid, "wchan"),
        bool(procfs.read(pid, f"task/{pid}/children")),
        reads_pipe,
    )


def _is_busy(last: _Reading, one: _Reading, interval: float) -> bool:
    """On a crowded machine or a slow disk, one that wants to work may get next to nothing done."""
    moved = one.read + one.written - last.read - last.written
    return (
        one.cpu - last.cpu > BUSY_CPU * interval
        or moved > BUSY_TRANSFER * interval
        or (one.state in (b"R", b"D") and last.state in (b"R", b"D"))
    )


def _has_written(last: _Reading, one: _Reading) -> bool:
    """Not what an event loop writes to its own pipes and sockets while it is idle."""
    is_output = one.is_paused or one.has_children or one.file_sizes != last.file_sizes
    return one.written > last.written and is_output


def _with_ancestors(pids: Iterable[int], parents: dict[int, int]) -> set[int]:
    found: set[int] = set()
    for pid in pids:
        while pid in parents and pid not in found:
            found.add(pid)
            pid = parents[pid]
    return found


def _awaits_child(pid: int) -> bool:
    return procfs.read(pid, "wchan").startswith((b"do_wait", b"sigsuspend"))


def _is_connected(pid: int) -> bool:
    """As a client. A server is idle, whoever is connected to it."""
    states = procfs.tcp_states(pid)
    return procfs.TCP_ESTABLISHED in states and procfs.TCP_LISTEN not in states


def _monitors_among(parents: dict[int, int], cwd: bytes, known: set[int]) -> set[int]:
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


def _sleep_length(pid: int) -> float | None:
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

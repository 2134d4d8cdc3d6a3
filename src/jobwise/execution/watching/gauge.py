"""Follows the files that a step's output goes to, for the counters in them."""

import contextlib
import os
import stat
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from glob import glob
from itertools import pairwise

from jobwise.diagnosis.readers import lammps
from jobwise.diagnosis.readers.counters import CounterPattern, CounterReader
from jobwise.execution.stdio.streams import Written
from jobwise.model.job.progress import Progress
from jobwise.model.pool.settings import signature_folders
from jobwise.model.text import as_text
from jobwise.model.units import KIB, MIB
from jobwise.system import procfs
from jobwise.system.files import open_regular

MOST_PROCESSES, MOST_FILES = 16, 8
_HEAD = _TAIL = 8 * KIB  # of what is new, as the rest would only say the same
_MOST_OF_TABLES = 4 * MIB

FileId = tuple[int, int]


@dataclass(slots=True)
class _Followed:
    position: int
    tables: lammps.Tables | None = None


class Gauge:
    def __init__(self, env: Mapping[bytes, bytes]) -> None:
        self._counters = CounterReader(_own_patterns(env))
        self._files: dict[FileId, _Followed] = {}
        self._lengths: list[int] = []
        self._has_met_lammps = False
        self._looked_at = 0.0

    @property
    def progress(self) -> Progress | None:
        """As of the last look. Stopping a job takes time, in which no counter is seen to move."""
        return self._counters.progress(self._looked_at)

    def look(self, own: Sequence[Written], pids: Sequence[int]) -> None:
        """`own` are the job's outputs. Its processes' may have been redirected."""
        places: list[tuple[str, int | None]] = [(f"/proc/self/fd/{x.fd}", x.start) for x in own]
        for pid in pids[-MOST_PROCESSES:]:
            places += [(f"/proc/{pid}/fd/{fd}", None) for fd in (1, 2)]
            places += self._lammps_log(pid)
        met: dict[FileId, _Followed] = {}
        for path, start in places:
            with contextlib.suppress(OSError):
                status = os.stat(path)
                key = status.st_dev, status.st_ino
                if stat.S_ISREG(status.st_mode) and key not in met and len(met) < MOST_FILES:
                    met[key] = self._files.get(key) or _Followed(_start(path, start, status))
                    self._read(path, met[key], status)
        self._files, self._looked_at = met, time.monotonic()

    def _lammps_log(self, pid: int) -> Iterator[tuple[str, int]]:
        """Its tables go to its log too, which is all there is under `-screen none`."""
        if self._has_met_lammps and not self._lengths:
            return
        if not lammps.PROGRAM.fullmatch(as_text(procfs.read(pid, "comm").strip())):
            return
        argv = os.fsdecode(procfs.read(pid, "cmdline")).split("\0")
        named = dict(pairwise(argv))
        if not self._has_met_lammps:
            self._has_met_lammps, script = True, named.get("-in") or named.get("-i")
            path = os.path.join(f"/proc/{pid}/cwd", script) if script else f"/proc/{pid}/fd/0"
            if (fd := open_regular(os.fsencode(path))) is not None:
                with open(fd, errors="replace") as file:
                    self._lengths = lammps.run_lengths(file.read(MIB), argv)
        log = os.fsencode(os.path.basename(named.get("-log") or named.get("-l") or "log.lammps"))
        links = (link for link, target in procfs.open_files(pid) if target.endswith(b"/" + log))
        yield from ((os.fsdecode(link), 0) for link in links)

    def _read(self, path: str, followed: _Followed, status: os.stat_result) -> None:
        start = followed.position if followed.position <= status.st_size else 0
        if start == status.st_size:
            return
        is_all_read = status.st_size - start <= (
            _MOST_OF_TABLES if self._lengths else _HEAD + _TAIL
        )
        with open(path, "rb", buffering=0) as file:
            if is_all_read:
                data = os.pread(file.fileno(), status.st_size - start, start)
            else:
                head = os.pread(file.fileno(), _HEAD, start).rpartition(b"\n")[0]
                data = head + b"\n" + os.pread(file.fileno(), _TAIL, status.st_size - _TAIL)
        # A bar ends with no line break, but a number that is cut short must wait for its rest.
        unfinished = data[max(data.rfind(b"\n"), data.rfind(b"\r")) + 1 :][-KIB:]
        if unfinished.rstrip().endswith((b"]", b"\x1b[A")):
            unfinished = b""
        followed.position = status.st_size - len(unfinished)
        text = "" if b"\0" in data else as_text(data[: len(data) - len(unfinished)])
        age = time.time() - status.st_mtime  # nonsense if the clock was set, or is a file server's
        at = time.monotonic() - (age if 0 <= age < 60 else 0)
        if self._lengths:
            followed.tables = followed.tables or lammps.Tables(self._lengths)
            for count in followed.tables.read(text) if is_all_read else ():
                self._counters.note(count, at)
        self._counters.read(text[-_HEAD - _TAIL - 1 :], at)


def _start(path: str, known: int | None, status: os.stat_result) -> int:
    """What a file held before a process began to add to it is another run's."""
    if known is not None:
        return known
    _, _, pid, _, fd = path.split("/")
    flags = procfs.read(pid, f"fdinfo/{fd}").partition(b"flags:")[2].split()[:1]
    return status.st_size if int(flags[0] if flags else b"0", 8) & os.O_APPEND else 0


def _own_patterns(env: Mapping[bytes, bytes]) -> Sequence[CounterPattern]:
    variables = {os.fsdecode(name): os.fsdecode(value) for name, value in env.items()}
    if not any(glob("*.toml", root_dir=folder) for folder in signature_folders(variables)):
        return ()
    from jobwise.diagnosis.signatures.library import own_counters  # slow to load

    return own_counters(variables)

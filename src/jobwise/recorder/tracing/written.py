"""The files that a process writes, and their last lines at the moment when it fails.

The tracer stops at no system call. It knows the files that are open at the process's end or were
at an earlier look, and those near the process that have changed since it started.
"""

import contextlib
import os
import re
import stat
import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import filterfalse, islice

from jobwise.model.failure.trace import FileKind, FileTail
from jobwise.model.text import as_text
from jobwise.model.units import KIB, MIB
from jobwise.system import procfs
from jobwise.system.files import open_regular

TAIL_SIZE = 16 * KIB
MAX_FILES = 4  # of each kind
MAX_COUNTED = 32 * MIB  # before the tail, for its line numbers
MAX_ENTRIES, MAX_DEPTH = 2000, 2
# Seconds for searching folders: at once, and then as a share of the time that passes.
FIRST_ALLOWANCE, SHARE = 0.25, 0.01
_LINE_REACH = KIB
_COARSE_CLOCK = 0.011  # a file's time lags by up to a tick
_NUMBER = re.compile(r"[0-9]{1,30}")
_JOB_OUTPUT = re.compile(r"/(?:jobwise|slurm)-\d+(?:[._]\d+)?\.out$|\.[oe]\d+(?:[.-]\d+)?$")
_NO_FILES = ("/dev/", "/proc/", "/sys/", "/memfd:")


def open_for_writing(tid: int) -> dict[int, str]:
    """The files open for writing, by descriptor. It asks nothing of their file systems."""
    found = {}
    for link, target in procfs.open_files(tid):
        path = os.fsdecode(target)
        if _is_a_file(path):
            with contextlib.suppress(OSError):
                if os.lstat(link).st_mode & stat.S_IWUSR:
                    found[int(link.rpartition(b"/")[2])] = path
    return found


def _is_a_file(target: str) -> bool:
    return target[:1] == "/" and not (target.startswith(_NO_FILES) or target.endswith(" (deleted)"))


def bytes_written(tid: int) -> int:
    """The bytes written by it and by the children it waited for. Some kernels do not count."""
    words = procfs.read(tid, "io").split()
    return int(words[3]) if words else TAIL_SIZE


def error_stream(tid: int) -> str:
    try:
        return os.readlink(f"/proc/{tid}/fd/2")
    except OSError:
        return ""


def is_channel(target: str) -> bool:
    """Whether it is a pipe or a terminal, from which nothing can be read back."""
    return target.startswith(("pipe:", "socket:", "/dev/pts/"))


def is_output(path: str, streams: Iterable[str | None]) -> bool:
    """Whether it is named like these streams or like a job's output, as a sibling task's is."""
    series = {_NUMBER.sub("0", stream) for stream in streams if stream}
    return _NUMBER.sub("0", path) in series or bool(_JOB_OUTPUT.search(path))


def of_streams(tid: int, files: dict[int, str], stderr: str, count: int) -> Iterator[FileTail]:
    """The last `count` bytes of its streams, which no earlier command can have written."""
    streams = {files[fd]: fd for fd in (1, 2) if fd in files}
    for path, fd in streams.items():
        if info := procfs.read(tid, f"fdinfo/{fd}").split():
            yield from _tail(f"/proc/{tid}/fd/{fd}", path, "stream", count, int(info[1]))
    if count and _is_a_file(stderr) and stderr not in streams:
        yield from _tail(f"/proc/{tid}/root{stderr}", stderr, "stream", count)


def of_files(tid: int, paths: Iterable[str], kind: FileKind, count: int) -> list[FileTail]:
    """The ends of the files of a process that wrote `count` bytes. It may have its own root."""
    tails = (tail for path in paths for tail in _tail(f"/proc/{tid}/root{path}", path, kind, count))
    return list(islice(tails, MAX_FILES))


def _tail(
    link: str, path: str, kind: FileKind, count: int, end: int | None = None
) -> Iterator[FileTail]:
    if (fd := open_regular(link)) is None:
        return
    with contextlib.suppress(OSError), open(fd, "rb", buffering=0):
        end = os.fstat(fd).st_size if end is None else end
        wanted = max(end - min(count, TAIL_SIZE), 0)
        start = max(wanted - _LINE_REACH, 0)
        data = os.pread(fd, end - start, start)
        # From the start of a line, since the end of a secret could not be hidden.
        cut = data.rfind(b"\n", 0, wanted - start) + 1
        if start and not cut:
            cut = data.find(b"\n") + 1 or len(data)
        if data[cut:].strip() and b"\0" not in data:
            name = as_text(os.fsencode(path))
            yield FileTail(name, kind, as_text(data[cut:]), _line_at(fd, start + cut))


def _line_at(fd: int, offset: int) -> int:
    if offset > MAX_COUNTED:
        return 0
    blocks = (os.pread(fd, min(offset - at, MIB), at) for at in range(0, offset, MIB))
    return 1 + sum(block.count(b"\n") for block in blocks)


class ClosedFileSearch:
    """Looks for the files that a process has closed. A job that fails often gets fewer looks."""

    def __init__(self) -> None:
        self._allowance, self._at = FIRST_ALLOWANCE, time.monotonic()

    def changed(self, tid: int, argv: Sequence[str], since: float) -> list[str]:
        """The files that have changed: those that its arguments name first, then the latest."""
        began = time.monotonic()
        self._allowance = min(self._allowance + SHARE * (began - self._at), FIRST_ALLOWANCE)
        self._at, found = began, []
        if self._allowance > 0:
            with contextlib.suppress(OSError):
                found = _changed(tid, argv, since - _COARSE_CLOCK, began + self._allowance)
        self._allowance -= time.monotonic() - began
        return found


def _changed(tid: int, argv: Sequence[str], since: float, deadline: float) -> list[str]:
    cwd = os.readlink(f"/proc/{tid}/cwd")
    named = [os.path.normpath(os.path.join(cwd, word.rpartition("=")[2])) for word in argv[1:]]
    near = dict(_entries(f"/proc/{tid}/root", named, cwd, deadline))
    series = Counter(_NUMBER.sub("0", path) for path in near)
    own_numbers = {int(number) for word in (cwd, *argv) for number in _NUMBER.findall(word)}

    def could_be_anothers(path: str) -> bool:
        """Whether a numbered log, such as run2.log, lacks this task's own number."""
        numbers = set(map(int, _NUMBER.findall(path)))
        return series[_NUMBER.sub("0", path)] > 1 and not numbers <= own_numbers

    changed = (x for x in near if _is_our_file(x, near[x]) and near[x].st_mtime >= since)
    own = filterfalse(could_be_anothers, changed)
    return sorted(own, key=lambda path: (path in named, near[path].st_mtime), reverse=True)


def _entries(
    root: str, named: list[str], cwd: str, deadline: float
) -> Iterator[tuple[str, os.stat_result]]:
    """The nearest first, and none on a file system that is mounted below a folder."""
    paths: deque[tuple[str, int, int | None]] = deque((x, MAX_DEPTH - 1, None) for x in named)
    paths.append((cwd, 0, None))
    for _ in range(MAX_ENTRIES):
        if not paths or time.monotonic() > deadline:
            return
        path, depth, device = paths.popleft()
        with contextlib.suppress(OSError, ValueError):
            yield path, (status := os.lstat(root + path))
            if (
                stat.S_ISDIR(status.st_mode)
                and depth < MAX_DEPTH
                and device in (None, status.st_dev)
            ):
                with os.scandir(root + path) as entries:
                    names = [x.name for x in islice(entries, MAX_ENTRIES) if x.name[0] != "."]
                paths += ((os.path.join(path, x), depth + 1, status.st_dev) for x in names)


def _is_our_file(path: str, status: os.stat_result) -> bool:
    return stat.S_ISREG(status.st_mode) and _is_a_file(path) and status.st_uid == os.geteuid()

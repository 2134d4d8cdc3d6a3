"""Takes down the software and the inputs of a run that has ended, for `jobwise diff`.

Every run pays for this, so it starts no process and reads only small files, and those once.
"""

import contextlib
import os
import re
import stat
import zlib
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from glob import escape, glob
from itertools import islice, starmap

from jobwise.context.capture import system_facts
from jobwise.context.command import find_command, located, script_interpreter
from jobwise.context.libraries import resolve_libraries
from jobwise.model.failure.trace import Executed
from jobwise.model.job.context import SharedLibrary
from jobwise.model.job.inventory import CHOOSING_SOFTWARE, FileVersion, Inventory, Software
from jobwise.model.text import as_text
from jobwise.model.units import KIB
from jobwise.system.files import open_regular

MOST_INPUTS, MOST_WORDS, MOST_MODULES, MOST_PACKAGES = 24, 60, 50, 2000
CHECKED_UP_TO = 256 * KIB
_CLOCK_TICK = 0.01  # a file's times lag the clock
_PYTHON = re.compile(rb"(?:python|pypy)[\d.]*")
_PACKAGE = re.compile(rb"([^-]+)-([^-]+?)(?:-py[\d.]+)?\.(?:dist|egg)-info")
_MAY_BE_A_FILE = re.compile(rb"""[^\s;&|()<>'"`=,]*[A-Za-z][^\s;&|()<>'"`=,]*""")
_QUOTED_NAME = re.compile(rb"""['"]([\w./-]{1,200}\.[A-Za-z]\w{0,7})['"]""")
_NOT_INPUTS = (b"/dev/", b"/proc/", b"/sys/")


class InventoryTaker:
    """For runs in quick succession, whose software it looks at once."""

    def __init__(self) -> None:
        self._software: dict[object, Software] = {}

    def take(self, programs: Sequence[Executed], script: bytes, started_at: float) -> Inventory:
        """`programs` begin with the command itself. `script` is the job file's text."""
        first, own_checksum = programs[0], zlib.crc32(script) if script else -1
        named = [(one.cwd, word) for one in programs for word in _names_in(one.argv[1:])]
        if script:
            named += ((first.cwd, word) for word in _names_in([_without_comments(script)]))
        for cwd, name in list(named):
            if name.endswith(b".py") and (version := _version(located(cwd, name))):
                named += ((cwd, word) for word in _quoted_in(located(cwd, name), version))
        inputs: list[FileVersion] = []
        written: list[str] = []
        scripts: list[bytes] = []
        for path in dict.fromkeys(starmap(located, named)):
            if len(inputs) < MOST_INPUTS and (version := _input(path, first.cwd)):
                if version.checksum == own_checksum:  # the job file, which is stored whole
                    continue
                if path.endswith(b".py"):
                    scripts.append(path)
                elif version.modified >= started_at - _CLOCK_TICK:
                    written.append(version.path)
                else:
                    inputs.append(version)
        chosen_by = first.cwd, *map(first.env.get, CHOOSING_SOFTWARE)
        key = (chosen_by, *scripts, *[one.argv[0] for one in programs])
        if key not in self._software:
            self._software[key] = _software(programs, scripts, skip_first=bool(script))
        return Inventory(tuple(inputs), tuple(written[:MOST_INPUTS]), self._software[key])


def _names_in(words: Sequence[bytes]) -> Iterator[bytes]:
    """Each word, and its parts: those of `--mesh=a.h5`, or of the code after `sh -c`."""
    for word in words[:MOST_WORDS]:
        if len(word) < 256 and b" " in word and b"\n" not in word:
            yield word
        if parts := _MAY_BE_A_FILE.findall(word, 0, 64 * KIB):
            yield from [x for x in parts if x[:1] not in b"-$" and b"\0" not in x][: MOST_WORDS * 4]


@lru_cache(maxsize=32)
def _quoted_in(script: bytes, _: FileVersion) -> list[bytes]:
    """The strings in a Python script that look like the names of files."""
    if (fd := open_regular(script)) is None:
        return []
    with open(fd, "rb") as file:
        text = _without_comments(file.read(64 * KIB))
    return list(dict.fromkeys(_QUOTED_NAME.findall(text)))[:MOST_WORDS]


def _without_comments(script: bytes) -> bytes:
    return re.sub(rb"(?m)^[ \t]*#.*", b"", script[: 64 * KIB])


def _input(path: bytes, cwd: bytes) -> FileVersion | None:
    return None if path.startswith(_NOT_INPUTS) or cwd.startswith(path) else _version(path)


def _version(path: bytes) -> FileVersion | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    if not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)):
        return None
    size = status.st_size if stat.S_ISREG(status.st_mode) else -1
    return _described(path, size, status.st_mtime, status.st_ino, status.st_ctime_ns)


@lru_cache(maxsize=2048)
def _described(path: bytes, size: int, modified: float, *_identity: int) -> FileVersion:
    checksum = None
    if 0 <= size <= CHECKED_UP_TO and (fd := open_regular(path)) is not None:
        with contextlib.suppress(OSError), open(fd, "rb") as file:
            checksum = zlib.crc32(file.read(CHECKED_UP_TO))
    target = as_text(os.path.realpath(path)) if os.path.islink(path) else None
    return FileVersion(as_text(path), size, modified, checksum, target)


def _software(programs: Sequence[Executed], scripts: Sequence[bytes], skip_first: bool) -> Software:
    files: dict[str, FileVersion] = {}
    libraries: dict[str, FileVersion | None] = {}
    packages: dict[str, str] = {}
    for one in programs[skip_first:]:  # a job file is stored whole
        if not (one.argv and (path := find_command(one.argv[0], one.cwd, one.env))):
            continue
        interpreter = script_interpreter(path, one.cwd, one.env)
        binary = (interpreter[1] if interpreter else path) or path
        for each in dict.fromkeys((path, binary)):
            if version := _version(each):
                files.setdefault(as_text(os.path.basename(each)), version)
        for library in _libraries(binary, one):
            libraries.setdefault(library.name, _version(os.fsencode(library.path or "")))
        if _PYTHON.fullmatch(os.path.basename(binary)):
            packages |= _packages(binary, one)
            scripts = [*scripts, path] if interpreter and path.endswith(b".py") else scripts
    for module in _modules(scripts):
        if version := _version(module):
            files.setdefault(as_text(os.path.basename(module)), version)
    first, last = programs[0].env, programs[-1].env if programs[1:] else {}
    variables = {
        as_text(name): as_text(value) for name, value in last.items() if first.get(name) != value
    }
    return Software(files, libraries, packages, variables, _system())


def _libraries(binary: bytes, one: Executed) -> tuple[SharedLibrary, ...]:
    search = one.env.get(b"LD_LIBRARY_PATH", b"")
    places = (binary, b"/etc/ld.so.cache", *filter(None, search.split(b":")))
    versions = tuple(_version(located(one.cwd, place)) for place in places)
    return _resolved(binary, one.cwd, search, versions)


@lru_cache(maxsize=32)
def _resolved(binary: bytes, cwd: bytes, search: bytes, _: object) -> tuple[SharedLibrary, ...]:
    return resolve_libraries(binary, cwd, {b"LD_LIBRARY_PATH": search})


def _modules(scripts: Sequence[bytes]) -> Iterator[bytes]:
    """A script mostly imports its neighbours."""
    yield from scripts
    for folder in dict.fromkeys(map(os.path.dirname, scripts)):
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            found = (x.path for x in islice(entries, 100 * MOST_MODULES) if x.name.endswith(b".py"))
            yield from sorted(found)[:MOST_MODULES]


def _packages(python: bytes, one: Executed) -> dict[str, str]:
    """By the names of their metadata, in the folders that this Python would search."""
    prefix = os.path.dirname(os.path.dirname(python)).rstrip(b"/") or b"/usr"
    version = re.search(rb"3\.\d+", os.path.basename(os.path.realpath(python)))
    own = b"/lib/python%b/*-packages" % (version[0] if version else b"3*")
    patterns = [escape(prefix) + b"/lib/python3/dist-packages", escape(prefix) + own]
    patterns.append(escape(prefix) + b"/local" + own)
    if not os.path.exists(prefix + b"/pyvenv.cfg"):
        patterns.append(escape(one.env.get(b"HOME", b"/nonexistent")) + b"/.local" + own)
    folders = [folder for pattern in patterns for folder in glob(pattern)]
    folders += (located(one.cwd, x) for x in one.env.get(b"PYTHONPATH", b"").split(b":")[::-1] if x)
    found: dict[str, str] = {}
    for folder in folders:  # each hides those before it
        with contextlib.suppress(OSError):
            names = filter(None, map(_PACKAGE.fullmatch, sorted(os.listdir(folder))))
            found |= {as_text(x[1]).lower(): as_text(x[2]) for x in islice(names, MOST_PACKAGES)}
    return found


@cache
def _system() -> dict[str, str]:
    return {name: text for name, text in system_facts().items() if text}

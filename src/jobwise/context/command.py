"""Which file a command's name stands for, and which program the kernel would start for it."""

import functools
import os
import re
from collections.abc import Mapping

from jobwise.system.elf import read_linking
from jobwise.system.files import open_regular

DEFAULT_PATH = b"/bin:/usr/bin"  # what execvp searches when PATH is not set
_FIRST_LINE = 256  # the kernel reads no more of a script
_ENV_OPTIONS_WITH_VALUE = (b"-u", b"--unset", b"-C", b"--chdir")
_IDLE_STEPS = re.compile(rb"/(?:\./|/)+")


def located(cwd: bytes, path: bytes) -> bytes:
    """`path` as seen from `cwd`. It keeps `..`, whose meaning depends on links."""
    return _IDLE_STEPS.sub(b"/", os.path.join(cwd, path))


def find_command(name: bytes, cwd: bytes, env: Mapping[bytes, bytes]) -> bytes | None:
    """Search as execvp does. A match that cannot be executed is the last resort."""
    if not name:
        return None
    folders = [b""] if b"/" in name else env.get(b"PATH", DEFAULT_PATH).split(b":")
    paths = _places(name, cwd, *folders)
    for path in paths:
        if os.path.isfile(path) and os.access(path, os.X_OK):
            return path
    return next(filter(os.path.exists, paths), None)


@functools.lru_cache(maxsize=1)  # every task of an array asks
def _places(name: bytes, cwd: bytes, *folders: bytes) -> list[bytes]:
    return [located(cwd, os.path.join(folder, name)) for folder in folders]


def interpreter_of(path: bytes) -> bytes | None:
    """A script's #! program, carriage return and all, or an ELF file's dynamic loader."""
    if words := _shebang(path):
        return words[0]
    elf = read_linking(path)
    return elf.loader if elf else None


def script_interpreter(
    path: bytes, cwd: bytes, env: Mapping[bytes, bytes]
) -> tuple[bytes, bytes | None] | None:
    """The name of the program that runs a script, looking through `env`, and where it is."""
    if not (words := _shebang(path)):
        return None
    program = located(cwd, words[0])
    if not os.path.exists(program):
        return words[0], None
    if os.path.basename(program) == b"env" and (name := _run_by_env(words[1:])):
        return name, find_command(name, cwd, env)
    return words[0], program


def _shebang(path: bytes) -> list[bytes]:
    """The program and, if there is one, its single argument."""
    if (fd := open_regular(path)) is None:
        return []
    try:
        start = os.read(fd, _FIRST_LINE)
    except OSError:
        return []
    finally:
        os.close(fd)
    match = re.match(rb"#!([^\n\0]*)", start)
    line = match[1].strip(b" \t") if match else b""
    return re.split(rb"[ \t]+", line, maxsplit=1) if line else []


def _run_by_env(arguments: list[bytes]) -> bytes | None:
    if not arguments:
        return None
    split = re.match(rb"-[iv]*S|--split-string=", arguments[0])
    if not split:
        # Without -S, `env python -u` looks for a program called "python -u".
        return arguments[0]
    words = iter(arguments[0][split.end() :].split())
    for word in words:
        if word in _ENV_OPTIONS_WITH_VALUE:
            next(words, None)
        elif not word.startswith(b"-") and b"=" not in word:
            return word
    return None


def find_runtime(cwd: bytes, *environments: dict[bytes, bytes]) -> bytes | None:
    """The container runtime: Apptainer, or else Singularity, from which it comes."""
    names = b"apptainer", b"singularity"
    found = (find_command(name, cwd, env) for env in environments for name in names)
    return next(filter(None, found), None)

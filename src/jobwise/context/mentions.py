"""Guesses which variables a program reads, from the names that its file spells out.

A shell and a job can differ in dozens of variables; those that the program names are the suspects.
"""

import os
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from jobwise.model.units import KIB, MIB
from jobwise.system.files import open_regular

MAX_NAMES = 200
MAX_PROGRAM_SIZE = 16 * MIB
MAX_SCRIPT_SIZE = 256 * KIB

_NAME = rb"([A-Z][A-Z0-9_]{2,39})"
_IN_SCRIPT = re.compile(rb"""(?:\$\{?|(?:env|environ|ENV|get)[\[({]\s*["']?)%b\b""" % _NAME)
_IN_PROGRAM = re.compile(rb"\0%b(?=\0)" % _NAME)
# Shells and interpreters name every variable that they know of.
_SYSTEM_FOLDERS = (b"/bin/", b"/usr/bin/")


def mentioned_variables(words: Sequence[bytes], files: Iterable[bytes]) -> tuple[str, ...]:
    """In a command's `words`, as with `sh -c`, and in the scripts and programs among `files`."""
    names = [name for word in words for name in _IN_SCRIPT.findall(word)]
    for path in files:
        if not path.startswith(_SYSTEM_FOLDERS) and os.path.isfile(path):
            try:
                names += _in_file(path, os.stat(path).st_ctime_ns)
            except OSError:
                continue
    return tuple(name.decode() for name in list(dict.fromkeys(names))[:MAX_NAMES])


@lru_cache(maxsize=32)  # an array's tasks fail in the same program
def _in_file(path: bytes, _version: int) -> tuple[bytes, ...]:
    if (fd := open_regular(path)) is None:
        return ()
    with open(fd, "rb") as file:
        data = file.read(MAX_SCRIPT_SIZE)
        if data.startswith(b"\x7fELF"):
            names = _IN_PROGRAM.findall(data + file.read(MAX_PROGRAM_SIZE))
        else:
            names = _IN_SCRIPT.findall(data)
    # Machine code is full of short runs of capitals, but seldom has an underscore among them.
    return tuple(sorted(dict.fromkeys(names), key=lambda name: b"_" not in name)[:MAX_NAMES])

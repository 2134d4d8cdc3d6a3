"""The small programs that stand in for a scheduler's commands. `jobwise.shims` does their work."""

import os
import re
import shlex
import sys

from jobwise.dialects.description import describe
from jobwise.model.job.spec import Dialect
from jobwise.system.interpreter import own_environment

MARKER = ".jobwise-shims"  # in a folder of them, so that nobody takes them for the real ones
SIGNATURE = b"# Written by jobwise, to stand in for the command of this name.\n"
MAX_SHEBANG = 127  # of older kernels


def program(dialect: Dialect, command: str) -> bytes:
    """A stand-in's text. Python starts it where it can: some shells drop bash's functions."""
    flags = "-EPXutf8"  # PYTHONPATH is there for the job
    start = f"#!{sys.executable} {flags}\n"
    if len(os.fsencode(start)) > MAX_SHEBANG or re.search(r"\s", sys.executable):
        # One command to the shell, and a mere string to Python.
        start = (
            f"#!/bin/bash\n''':'\nexec {shlex.quote(sys.executable)} {flags} \"$0\" \"$@\"\n'''\n"
        )
    paths = [path for path in own_environment().get("PYTHONPATH", "").split(os.pathsep) if path]
    lines = [
        "import sys",
        *([f"sys.path[:0] = {paths!a}"] if paths else []),
        "from jobwise.shims.main import main",
        f"sys.exit(main({dialect!r}, {command!r}, sys.argv[1:]))\n",
    ]
    return os.fsencode(start) + SIGNATURE + "\n".join(lines).encode()


def folder_of(dialect: Dialect) -> dict[str, bytes]:
    """The contents of a folder of stand-ins, by name."""
    programs = {
        command: program(dialect, command) for command in describe(dialect).command_modules()
    }
    return {MARKER: f"{dialect}\n".encode(), **programs}

"""Faults that the text of a script shows by itself."""

import contextlib
import os
import re
import subprocess
from collections.abc import Sequence

MAX_LINES = 2000

_OWN_FOLDER = re.compile(
    rb"(?:dirname|realpath|readlink)\b.{0,40}(?:\$\{?0|BASH_SOURCE|__file__)"
    rb"|\$\{(?:0|BASH_SOURCE(?:\[0\])?)%/|__file__\)[\w.()]{0,20}\.parent"
)


def syntax_error(script: bytes, interpreter: Sequence[bytes]) -> tuple[int, str] | None:
    """The line and the message, from this machine's own shell. A file cannot name another."""
    names = set(map(os.path.basename, interpreter))
    argv = ["/bin/bash", "-O", "extglob"] if b"bash" in names else ["/bin/sh"]
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        if names & {b"bash", b"sh"}:
            done = subprocess.run(
                [*argv, "-n"], input=script, capture_output=True, env={}, timeout=5
            )
            pattern = r"(?i)(\d+): ((?:syntax error|unexpected EOF).{0,100})"
            if done.returncode and (found := re.search(pattern, os.fsdecode(done.stderr))):
                return min(int(found[1]), script.count(b"\n") or 1), found[2]
    return None


def line_seeking_own_folder(script: bytes) -> int | None:
    lines = enumerate(script.split(b"\n")[:MAX_LINES], 1)
    code = ((number, line) for number, line in lines if not line.lstrip().startswith(b"#"))
    return next((number for number, line in code if _OWN_FOLDER.search(line)), None)

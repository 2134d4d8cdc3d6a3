"""Notes at submit the programs that a job names, to tell at its start which have changed."""

import contextlib
import os
import re
import stat
import time
from collections.abc import Iterator
from itertools import islice

from jobwise.context.command import find_command, located
from jobwise.model.job.spec import JobSpec, Stamp
from jobwise.model.text import as_text

MOST_WORDS, MOST_PROGRAMS = 200, 16
_LONGEST_TEXT = 65536
_COMMENT = re.compile(rb"(?m)^[ \t]*#.*")
_WORD = re.compile(rb"(?m)((?:^|[;&|(])[ \t]*)?([^\s;&|()<>'\"`=]+)")
_VARIABLE = re.compile(rb"\$\{?(\w+)\}?")
_SOURCE = re.compile(rb"(?i)\.(?:py|r|jl|pl|rb|sh|bash|csh|m|js|jar|lua|tcl|awk|do|smk|nf)\Z")


def stamp_programs(spec: JobSpec) -> tuple[Stamp, ...]:
    stamps, now = [], time.time()
    for path in dict.fromkeys(islice(_named_files(spec), MOST_WORDS)):
        with contextlib.suppress(OSError, ValueError):
            status = os.stat(path)
            if stat.S_ISREG(status.st_mode) and (status.st_mode & 0o111 or _SOURCE.search(path)):
                stamps.append(Stamp(path, status.st_size, status.st_mtime_ns, now))
    return tuple(stamps[:MOST_PROGRAMS])


def changed_programs(spec: JobSpec) -> tuple[str, ...]:
    changed = []
    for stamp in spec.programs:
        with contextlib.suppress(OSError):
            status = os.stat(stamp.path)
            if (status.st_size, status.st_mtime_ns) == (stamp.size, stamp.modified):
                continue
            # Another machine has a copy of its own, which may always have differed.
            if os.uname().nodename == spec.submitter.host or status.st_ctime > stamp.at:
                changed.append(as_text(stamp.path))
    return tuple(changed)


def _named_files(spec: JobSpec) -> Iterator[bytes]:
    """A job's own script is stored with it, so only what that names can change."""
    texts = [_COMMENT.sub(b"", spec.script.text[:_LONGEST_TEXT])] if spec.script else []
    if not spec.script and spec.argv and (path := find_command(spec.argv[0], spec.cwd, spec.env)):
        yield path
    texts += (b"_ " + word[:_LONGEST_TEXT] for word in spec.argv[1:MOST_WORDS])
    for text in texts:
        for starts_a_command, word in ((x[1] is not None, x[2]) for x in _WORD.finditer(text)):
            name = _VARIABLE.sub(lambda name: spec.env.get(name[1], name[0]), word)
            if starts_a_command and name != b"_" and b"\0" not in name:
                yield find_command(name, spec.cwd, spec.env) or b""
            elif b"/" in name or b"." in name:
                yield located(spec.cwd, name)

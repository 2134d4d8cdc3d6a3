"""Earlier output that had a name which jobwise filled in. It is kept, as NAME.~1~ and so on."""

import os
from collections.abc import Iterator
from itertools import count, takewhile

from jobwise.model.job.spec import JobSpec

_CLOCK_TICK = 0.02  # a file's times lag the clock


def typed_outputs(spec: JobSpec) -> set[bytes]:
    """The paths that the owner's words name as they stand. Those are theirs to overwrite."""
    patterns = filter(None, (spec.stdout, spec.stderr))
    return {os.path.join(spec.cwd, pattern.replace(b"%%", b"%")) for pattern in patterns}


def back_up(path: bytes) -> None:
    """Renames a file to a backup. An empty one stays: somebody may be following it."""
    if os.path.isfile(path) and os.path.getsize(path):
        os.rename(path, next(name for name in _names(path) if not os.path.lexists(name)))


def written_since(path: bytes, started_at: float) -> bytes:
    """Where the output is now of an attempt that began to write to `path` at that time."""
    backups = takewhile(os.path.exists, _names(path))
    return next((x for x in backups if os.path.getmtime(x) > started_at - _CLOCK_TICK), path)


def _names(path: bytes) -> Iterator[bytes]:
    return (b"%s.~%d~" % (path, number) for number in count(1))

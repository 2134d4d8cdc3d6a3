"""Prints a running task's output, for `bpeek` and `condor_tail`."""

import sys
from collections.abc import Mapping

from jobwise.model.ids import JobId
from jobwise.shims.call import Call
from jobwise.shims.rows import Row
from jobwise.transport.requests import OutputFile

FOLLOW_PAUSE = 0.25


def peek(
    call: Call, row: Row, titles: Mapping[str, str], *, follow: bool, last: int | None = None
) -> None:
    """Prints the streams in `titles`, each file under its title, or only its `last` bytes."""
    job, offsets = JobId(row.job.id, row.index), dict[OutputFile, int]()
    pool, out = call.pool, sys.stdout.buffer
    while True:
        files = pool.output_files(job)
        streams = {"stdout": files.stdout, "stderr": files.stderr}
        for file, title in ((one, titles[name]) for name in titles for one in streams[name]):
            if file not in offsets:
                out.write(title.encode())
                offsets[file] = 0 if last is None else max(pool.output_size(file) - last, 0)
            for piece in pool.read_output(file, offsets[file]):
                offsets[file] += out.write(piece)
            out.flush()
        if files.finished or not follow:
            return
        pool.wait([job], FOLLOW_PAUSE)

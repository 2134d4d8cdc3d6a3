"""The files that a node keeps for jobs, and reading a job's file for another machine."""

import contextlib
import os
import stat
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice

from jobwise.model.pool.settings import Home
from jobwise.system import disk
from jobwise.transport.calls import CHUNK, Failed, FileData, ReadFile, Removed

REMOVED_AT_ONCE = 200

_measurements = defaultdict[Home, disk.Measurement](disk.Measurement)


def read_piece(wanted: ReadFile) -> FileData | Failed:
    try:
        fd = os.open(wanted.path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        try:
            status = os.fstat(fd)
            if not stat.S_ISREG(status.st_mode):
                return Failed("it is not a regular file")
            return FileData(os.pread(fd, CHUNK, wanted.offset), status.st_size)
        finally:
            os.close(fd)
    except OSError as error:
        return Failed(str(error.strerror))


def remove_files(homes: Collection[Home], jobs: Iterable[int]) -> Removed:
    """Removes some of what is kept for those jobs, so that no call takes long."""
    folders = (home.files_of(job) for job in jobs for home in homes)
    removals = chain.from_iterable(map(_remove_in_steps, folders))
    return Removed(is_all=len(list(islice(removals, REMOVED_AT_ONCE))) < REMOVED_AT_ONCE)


def _remove_in_steps(path: str) -> Iterator[None]:
    """What cannot be removed is passed over, and is no step."""
    with contextlib.suppress(OSError):
        if stat.S_ISDIR(os.lstat(path).st_mode):
            with os.scandir(path) as entries:
                for entry in entries:
                    yield from _remove_in_steps(entry.path)
            os.rmdir(path)
        else:
            os.unlink(path)
        yield


def reason_to_wait(files: Home, node: str) -> str | None:
    """Why a keeper starts nothing more for the owner of those files."""
    if (free := disk.scarce_room(files.path)) is None:
        return None
    kept = _measurements[files]
    if kept.is_due(free) or kept.size > disk.FAR_OVER * disk.bound(free):
        kept.note(disk.folder_size(files.job_files), free)
    return disk.reason_to_hold(kept.size, free, f"a disk of {node}")

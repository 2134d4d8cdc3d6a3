"""The files that a node keeps for jobs, and reading a job's file for another machine."""

import contextlib
import os
import shutil
import stat
from collections.abc import Container
from pathlib import Path

from jobwise.model.settings import Home
from jobwise.model.units import MIB
from jobwise.model.users import User
from jobwise.system.users import acting_as
from jobwise.transport.calls import CHUNK, Failed, FileData, ReadFile

MAX_FILES_SIZE = 512 * MIB
MAX_JOBS_WITH_FILES = 2000
NO_GROUP = 65534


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


def trim_users_files(home: Home, in_use: Container[int]) -> None:
    """In a shared pool each user has the same allowance, and root only looks as that user."""
    with contextlib.suppress(FileNotFoundError):
        for uid in map(int, filter(str.isdigit, os.listdir(os.path.dirname(home.of_user(0).path)))):
            with acting_as(User(uid, NO_GROUP)):
                trim_files(home.of_user(uid), in_use)


def trim_files(home: Home, in_use: Container[int], limit: int = MAX_FILES_SIZE) -> None:
    with contextlib.suppress(OSError):
        jobs = sorted(int(name) for name in os.listdir(home.job_files) if name.isdigit())
        total = 0
        for age, job in enumerate(reversed(jobs)):
            files = Path(home.files_of(job)).rglob("*")
            total += sum(file.lstat().st_blocks * 512 for file in files)
            if age and (total > limit or age >= MAX_JOBS_WITH_FILES) and job not in in_use:
                shutil.rmtree(home.files_of(job), ignore_errors=True)

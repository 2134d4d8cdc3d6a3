"""A throwaway copy of a directory, so that a trial run cannot overwrite results in it."""

import contextlib
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Iterator

from jobwise.model.errors import InvalidRequest
from jobwise.model.text import as_text
from jobwise.model.units import GIB, format_size

MAX_BYTES = GIB
MAX_FILES = 20_000


def outermost(folders: list[bytes]) -> list[bytes]:
    """The folders to copy: one that is inside another comes with it."""
    present = list(filter(os.path.isdir, folders))
    return [one for one in present if not any(one.startswith(other + b"/") for other in present)]


def check_size(folder: bytes) -> None:
    """Refuse, without reading all of it, a directory that is too large to copy for every run."""
    size = 0
    try:
        for count, entry in enumerate(_entries(folder), 1):
            size += entry.stat(follow_symlinks=False).st_size
            if count > MAX_FILES or size > MAX_BYTES:
                raise InvalidRequest(
                    f"{as_text(folder)} is too large for a scratch copy: the limit is "
                    f"{format_size(MAX_BYTES)} and {MAX_FILES:,} files.",
                    "Call bisect from the job's own directory, or run the job in a smaller one.",
                )
    except OSError as error:
        raise _cannot_copy(folder, error) from error


@contextlib.contextmanager
def scratch_copy(folder: bytes) -> Iterator[bytes]:
    with tempfile.TemporaryDirectory(prefix=b"jobwise-bisect-") as scratch:
        copy = os.path.join(scratch, os.path.basename(folder) or b"root")
        try:
            _copy(folder, copy, skip=scratch)
        except OSError as error:
            raise _cannot_copy(folder, error) from error
        yield copy


def redirected(word: bytes, folder: bytes, copy: bytes) -> bytes:
    """An argument or a variable's value, with full paths into `folder` leading into `copy`."""
    whole_path = rb"(?<![\w./-])%b(?=$|[/\s:;,\"'])" % re.escape(folder)
    return re.sub(whole_path, lambda _: copy, word)


def _entries(folder: bytes, skip: bytes | None = None) -> Iterator[os.DirEntry[bytes]]:
    pending = [folder]
    while pending:
        with os.scandir(pending.pop()) as entries:
            for entry in entries:
                if entry.path != skip:
                    yield entry
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(entry.path)


def _copy(folder: bytes, copy: bytes, skip: bytes) -> None:
    real = os.path.realpath(folder)
    os.mkdir(copy)
    folders = [(real, copy)]
    for entry in _entries(real, os.path.realpath(skip)):
        target = os.path.join(copy, os.path.relpath(entry.path, real))
        mode = entry.stat(follow_symlinks=False).st_mode
        if stat.S_ISLNK(mode):
            # A link leads to the same file as before, or to its copy if it has one.
            destination = os.path.realpath(entry.path)
            if os.path.commonpath([real, destination]) == real:
                destination = os.path.join(copy, os.path.relpath(destination, real))
            os.symlink(destination, target)
        elif stat.S_ISDIR(mode):
            os.mkdir(target)
            folders.append((entry.path, target))
        elif stat.S_ISREG(mode):
            shutil.copy2(entry.path, target)
    # Last, as a read-only folder, which may be the very cause, cannot be filled.
    for original, made in reversed(folders):
        shutil.copystat(original, made)


def _cannot_copy(folder: bytes, error: OSError) -> InvalidRequest:
    culprit = as_text(os.fsencode(error.filename or folder))
    return InvalidRequest(
        f"Cannot make a scratch copy of {as_text(folder)}: {culprit}: {error.strerror}.",
        "Copies go to TMPDIR. Without --scratch, bisect runs in place.",
    )

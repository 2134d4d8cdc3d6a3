"""Gives each task a TMPDIR of its own, and removes it afterwards."""

import contextlib
import os
import shutil
import stat

PREFIX = b"jobwise-tmp-"


def scratch_path(env: dict[bytes, bytes]) -> bytes:
    """A new name under the submitter's TMPDIR, which may be a large disk, else under /tmp."""
    # A job submitted by a job must not use a TMPDIR that goes when its submitter ends.
    base = env.get(b"TMPDIR", b"").partition(b"/" + PREFIX)[0]
    usable = os.path.isabs(base) and os.path.isdir(base) and os.access(base, os.W_OK | os.X_OK)
    return os.path.join(base if usable else b"/tmp", PREFIX + os.urandom(5).hex().encode())


def make_private(path: bytes) -> None:
    os.mkdir(path, 0o700)
    os.chmod(path, 0o700)  # whatever umask the keeper has from the last job


def remove_scratch(path: bytes) -> None:
    if os.path.islink(path):
        os.unlink(path)
        return
    shutil.rmtree(path, ignore_errors=True)
    if os.path.exists(path):  # the job left read-only folders, as Go's module cache does
        with contextlib.suppress(OSError):
            os.chmod(path, 0o700)
            for parent, folders, _ in os.walk(path):
                for folder in (os.path.join(parent, name) for name in folders):
                    if not os.path.islink(folder):
                        os.chmod(folder, 0o700)
        shutil.rmtree(path, ignore_errors=True)


class Scratch:
    """A private folder for a lease, with one folder inside for the task that is running."""

    def __init__(self, path: bytes) -> None:
        self.path = path
        self._made = False
        self._spare: bytes | None = None
        self._alias: bytes | None = None

    def make(self) -> None:
        if not self._made or not os.path.lexists(self.path):  # as after a clean-up of /tmp
            make_private(self.path)
            self._made, self._spare = True, None

    def folder_for(self, task: str) -> bytes:
        folder = b"%s/%s" % (self.path, task.encode())
        if self._spare:
            os.rename(self._spare, folder)  # far cheaper than to make one and remove it
        else:
            make_private(folder)
        self._spare = None
        return folder

    def done_with(self, folder: bytes) -> None:
        with contextlib.suppress(OSError):
            if os.lstat(folder).st_mode == stat.S_IFDIR | 0o700 and not os.listdir(folder):
                self._spare = folder
                return
        remove_scratch(folder)

    def stand_in_for(self, other: bytes) -> None:
        """MPI tells every node the paths on mpirun's, so give those a meaning here."""
        with contextlib.suppress(OSError):  # it is there already where nodes share the disk
            os.symlink(self.path, other)
            self._alias = other

    def remove(self) -> None:
        if self._alias:
            remove_scratch(self._alias)
        if self._made:
            remove_scratch(self.path)
        self._made, self._spare, self._alias = False, None, None

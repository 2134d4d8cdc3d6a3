"""Gives each task a TMPDIR of its own, and removes it afterwards."""

import contextlib
import os
import shutil
import stat
import time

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
    try:
        _remove_tree(path)
    except RecursionError:  # `rm` has no limit on the depth
        import subprocess

        with contextlib.suppress(OSError):
            subprocess.run([b"rm", b"-rf", b"--", path], stderr=subprocess.DEVNULL)


def _remove_tree(path: bytes) -> None:
    shutil.rmtree(path, ignore_errors=True)
    if os.path.exists(path):  # the job left read-only folders, as Go's module cache does
        with contextlib.suppress(OSError):
            os.chmod(path, 0o700)
            for parent, folders, _ in os.walk(path):
                for folder in (os.path.join(parent, name) for name in folders):
                    if not os.path.islink(folder):
                        os.chmod(folder, 0o700)
        shutil.rmtree(path, ignore_errors=True)


class _Folder:
    """A task's private folder. An empty one serves the next task, as a new one costs far more."""

    def __init__(self) -> None:
        self._path: bytes | None = None
        self._empty_at = 0

    def take(self, path: bytes) -> bytes:
        if self._path is None:
            make_private(path)
            self._mark(path)
        elif self._path != path:
            os.rename(self._path, path)
        self._path = path
        return path

    def give_back(self) -> None:
        if (path := self._path) is None:
            return
        with contextlib.suppress(OSError):
            status = os.lstat(path)
            if status.st_mode == stat.S_IFDIR | 0o700:
                if status.st_mtime_ns == self._empty_at:
                    return
                if not os.listdir(path):
                    self._mark(path)
                    return
        self._path = None
        remove_scratch(path)

    def _mark(self, path: bytes) -> None:
        """Sets its time back, so that any change shows, however coarse the clock."""
        earlier = time.time_ns() - 3 * 10**9
        os.utime(path, ns=(earlier, earlier))
        self._empty_at = os.lstat(path).st_mtime_ns


class Scratch:
    """A private folder for a lease or a batch, with those of the running task inside."""

    def __init__(self, path: bytes) -> None:
        self.path = path
        self._made = False
        self._tmpdir, self._for_files = _Folder(), _Folder()
        self._alias: bytes | None = None

    def tmpdir_for(self, task: str) -> bytes:
        path = b"%s/%s" % (self.path, task.encode())
        if self._made:
            with contextlib.suppress(FileNotFoundError):  # as after a clean-up of /tmp
                return self._tmpdir.take(path)
            self.remove()
        make_private(self.path)
        self._made = True
        return self._tmpdir.take(path)

    def folder_for_files(self) -> bytes:
        """For a job file's script and scratch. Call `tmpdir_for` first."""
        return self._for_files.take(self.path + b"/job")

    def end_task(self) -> None:
        self._tmpdir.give_back()
        self._for_files.give_back()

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
        self._made, self._alias = False, None
        self._tmpdir, self._for_files = _Folder(), _Folder()

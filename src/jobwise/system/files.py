"""Files and folders that only their owner can read, and opening what may not be a file."""

import contextlib
import fcntl
import os
import socket
import stat
import time

from jobwise.model.errors import PoolUnavailable

_PASSAGE = 0o711  # others may reach what is inside by name, if its own mode lets them


def private_folder(path: str) -> str:
    """Create `path` if need be, and make sure that no other user can look inside."""
    try:
        os.makedirs(path, mode=0o700, exist_ok=True)
        status = os.lstat(path)
        if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid():
            raise PoolUnavailable(f"{path} is a link, or belongs to another user.")
        if stat.S_IMODE(status.st_mode) not in (0o700, _PASSAGE if status.st_uid == 0 else 0o700):
            os.chmod(path, 0o700)
    except OSError as error:
        raise PoolUnavailable(f"Cannot create the folder {path}: {error.strerror}.") from error
    return path


def passage(path: str) -> str:
    """A folder of root's, through which the users of a shared pool reach what is theirs."""
    os.chmod(private_folder(path), _PASSAGE)
    return path


def folder_for(uid: int, path: str) -> str:
    """A private folder of that user's, in a passage. Root never looks inside it."""
    passage(os.path.dirname(path))
    with contextlib.suppress(FileExistsError):
        os.mkdir(path, 0o700)
    os.chown(path, uid, -1, follow_symlinks=False)
    return path


def write_private(path: str, data: bytes, *, replace: bool = True) -> None:
    """Write a whole file or nothing. Without `replace`, raise FileExistsError if it is there."""
    draft = f"{path}.{os.urandom(6).hex()}.part"
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        # Unlike O_EXCL, a link is atomic on every network file system.
        (os.replace if replace else os.link)(draft, path)
    finally:
        if os.path.lexists(draft):
            os.unlink(draft)


def lock(path: str, *, wait: bool = False) -> int | None:
    """Take the lock and return its descriptor, which holds it until closed. None if it is taken."""
    fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(fd)
        return None
    return fd


class Lock:
    """A lock whose file a clean-up may remove or move away."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._fd: int | None = None

    @property
    def is_held(self) -> bool:
        try:
            return self._fd is not None and os.path.samefile(self._fd, self._path)
        except FileNotFoundError:
            return False

    def hold(self, patience: float = 0) -> bool:
        """Take it, or take it again. False if another process has it."""
        if not self.is_held:
            self.release()
            deadline = time.monotonic() + patience
            while (fd := lock(self._path)) is None and time.monotonic() < deadline:
                time.sleep(0.01)
            self._fd = fd
        return self._fd is not None

    def release(self) -> None:
        if self._fd is not None:
            os.close(self._fd)
        self._fd = None


def is_locked(path: str) -> bool:
    if (fd := lock(path)) is not None:
        os.close(fd)
    return fd is None


def open_regular(path: str | bytes) -> int | None:
    """Opens a regular file only. Another kind could block, as a FIFO does, or act."""
    try:
        if stat.S_ISREG(os.stat(path).st_mode):
            return os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except (OSError, ValueError):
        pass
    return None


def version_of(path: str | bytes) -> tuple[int, ...] | None:
    """What changes whenever a file does. None if there is none."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def listening_at(path: str) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    try:
        listener.bind(path)
        os.chmod(path, 0o600)
        listener.listen(socket.SOMAXCONN)
    except OSError:
        listener.close()
        raise
    return listener


def listen_again(listener: socket.socket) -> None:
    """If its file has gone, make a new one. The descriptor keeps its number, for `poll`."""
    if not os.path.lexists(path := listener.getsockname()):
        with listening_at(path) as fresh:
            os.dup2(fresh.fileno(), listener.fileno(), inheritable=False)

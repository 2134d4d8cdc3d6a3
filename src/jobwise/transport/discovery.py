"""Finds a pool's server, through the record that names the one host allowed to run it.

A process id means nothing on another host, and locks may not cross hosts, so only this record
stands between a shared home and two servers. A server that ends with no job running removes it.
Until then the owner shows that it is alive by touching the record.
"""

import contextlib
import os
import socket
import time

import msgspec

from jobwise.model.base import Value
from jobwise.model.errors import PoolUnavailable
from jobwise.model.pool.settings import CHECK_INTERVAL, Home, Runtime
from jobwise.system import procfs
from jobwise.system.files import private_folder, write_private

# The kernel allows 107 bytes in a socket's path, and we add up to 35 to this one.
MAX_RUNTIME_PATH = 72
SILENCE = 3 * CHECK_INTERVAL + 1  # after which an owner counts as gone


class Owner(Value, frozen=True):
    host: str
    runtime: str
    claim: str  # random: tells this claim from a later one by the same host


def read_owner(home: Home) -> Owner | None:
    try:
        with open(home.owner_record, "rb", buffering=0) as file:
            return msgspec.json.decode(file.read(), type=Owner)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise PoolUnavailable(
            f"Cannot read the pool in {home.path}: {error.strerror}.",
            "Set JOBWISE_HOME to a folder of your own, or have root share this pool with "
            "`jobwise server start --shared`.",
        ) from error
    except msgspec.MsgspecError as error:
        raise PoolUnavailable(
            f"{home.owner_record} is damaged.", "Remove it if no jobwise server is running."
        ) from error


def local_runtime(home: Home, owner: Owner) -> Runtime:
    if owner.host != socket.gethostname():
        raise PoolUnavailable(
            f"The pool in {home.path} belongs to the host {owner.host}.",
            f"Use jobwise there or, if {owner.host} is gone, run `jobwise server start "
            "--take-over`; jobs that were running on it become lost.",
        )
    return Runtime(owner.runtime)


def connect(home: Home) -> socket.socket | None:
    """Connects to the pool's server. None if none is running."""
    if (owner := read_owner(home)) is None:
        return None
    runtime = local_runtime(home, owner)
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(runtime.client_socket)
        # After a clean-up of /var/tmp, anyone could listen there, and be sent our environment.
        server = procfs.peer_of(connection).uid
        if server != os.geteuid() and not (server == 0 and home.is_shared):
            raise PermissionError
    except PermissionError as error:
        connection.close()
        raise PoolUnavailable(f"The server at {runtime.path} is another user's.") from error
    except (FileNotFoundError, ConnectionError):
        connection.close()
        return None
    return connection


def claim(home: Home, *, take_over: bool = False) -> Owner:
    """Make this host the owner if there is none, and make its runtime folder."""
    while True:
        owner = read_owner(home)
        if owner and not (take_over and owner.host != socket.gethostname()):
            make_runtime(local_runtime(home, owner))
            return owner
        if owner and _is_alive(home):
            raise PoolUnavailable(
                f"jobwise is still running on {owner.host}, which has the pool in {home.path}.",
                "Use it there, or run `jobwise server stop` there first.",
            )
        if read_owner(home) != owner:  # it has left, or another host was quicker
            continue
        record = Owner(socket.gethostname(), new_runtime(home.path).path, os.urandom(8).hex())
        try:
            os.makedirs(home.path, mode=0o700, exist_ok=True)
            with contextlib.suppress(FileExistsError):
                write_private(home.owner_record, msgspec.json.encode(record), replace=bool(owner))
        except OSError as error:
            raise PoolUnavailable(
                f"Cannot keep a pool in {home.path}: {error.strerror}.",
                "Set JOBWISE_HOME to a folder that you can write to.",
            ) from error


def show_life(home: Home) -> None:
    with contextlib.suppress(OSError, PoolUnavailable):
        if (owner := read_owner(home)) and owner.host == socket.gethostname():
            os.utime(home.owner_record)


def _is_alive(home: Home) -> bool:
    """It waits for a change, and compares no times, since the hosts' clocks may differ."""
    try:
        with open(home.database, "rb+") as database:
            os.lockf(database.fileno(), os.F_TEST, 0)
    except (BlockingIOError, PermissionError):
        return True  # where locks cross hosts, this tells even of a server that is suspended
    except OSError:
        pass
    deadline, first = time.monotonic() + SILENCE, _touched_at(home)
    while first is not None and time.monotonic() < deadline:
        time.sleep(0.2)
        if (latest := _touched_at(home)) != first:
            return latest is not None
    return False


def _touched_at(home: Home) -> int | None:
    try:
        with open(home.owner_record, "rb") as file:  # NFS would answer a bare stat from its cache
            return os.fstat(file.fileno()).st_mtime_ns
    except FileNotFoundError:
        return None


def make_runtime(runtime: Runtime) -> None:
    private_folder(os.path.dirname(runtime.path))
    private_folder(runtime.path)


def runtime_base() -> str:
    # Not XDG_RUNTIME_DIR, which goes at logout, nor TMPDIR, which differs between sessions.
    # /var/tmp also outlasts a reboot, and so do the outcomes in the journals.
    base = os.environ.get("JOBWISE_RUNTIME_DIR")
    base = base or ("/var/tmp" if os.access("/var/tmp", os.W_OK) else "/tmp")
    return os.path.join(os.path.abspath(base), f"jobwise-{os.geteuid()}")


def new_runtime(key: str) -> Runtime:
    import hashlib  # loads OpenSSL, which only a pool's first command need pay for

    path = os.path.join(runtime_base(), hashlib.sha256(key.encode()).hexdigest()[:12])
    if len(os.fsencode(path)) > MAX_RUNTIME_PATH or not path.isprintable():
        raise PoolUnavailable(
            f"{runtime_base()!r} is too long or odd a path to hold sockets.",
            "Set JOBWISE_RUNTIME_DIR to a short path on a local disk.",
        )
    return Runtime(path)

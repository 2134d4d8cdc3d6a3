"""Tells who is at the other end of a socket, and lets root act as that user."""

import array
import contextlib
import os
import resource
import socket
import subprocess
from collections.abc import Iterator, Sequence

from jobwise.model.users import User
from jobwise.system import procfs
from jobwise.system.interpreter import own_environment
from jobwise.system.names import user_name

# A process of a user's can be stopped by that user, and must not then hold up a daemon.
PATIENCE = 5.0
_SO_PEERGROUPS = 59
_MOST_GROUPS = 256  # as many as fit in what Python's getsockopt returns


def user_at(connection: socket.socket) -> User:
    """The user at the other end of a socket. Raises OSError if that process has gone."""
    pid, uid, gid = procfs.peer_of(connection)
    try:
        packed = connection.getsockopt(socket.SOL_SOCKET, _SO_PEERGROUPS, 4 * _MOST_GROUPS)
        groups = list(array.array("I", packed))
    except OSError:
        groups = os.getgrouplist(user_name(uid), gid)
    return User(uid, gid, tuple(groups), _hard_limits(pid))


def _hard_limits(pid: int) -> tuple[tuple[str, int], ...]:
    """From /proc, as prlimit on another user's process needs a capability that root may lack."""
    with open(f"/proc/{pid}/limits") as file:
        rows = file.readlines()[1:]  # in the order of their numbers
    hard = {number: row[47:67].strip() for number, row in enumerate(rows)}
    if not hard:
        raise ProcessLookupError
    return tuple(
        (name, int(hard[number]))
        for name, number in procfs.RESOURCE_LIMITS.items()
        if hard.get(number, "").isdigit()
    )


def adopt_hard_limits(user: User) -> None:
    for name, wanted in user.hard_limits:
        number = procfs.RESOURCE_LIMITS[name]
        limits = (wanted if old < 0 else min(old, wanted) for old in resource.getrlimit(number))
        soft, hard = limits
        resource.setrlimit(number, (soft, hard))


def is_other(user: User | None) -> bool:
    """Whether we must take on that user's identity. Only root ever does."""
    return user is not None and os.geteuid() == 0


@contextlib.contextmanager
def acting_as(user: User | None) -> Iterator[None]:
    """Opens files with that user's rights. The real id stays root's, so they cannot signal."""
    if user is None or not is_other(user):
        yield
        return
    gid, groups = os.getegid(), os.getgroups()
    try:
        os.setgroups(user.groups)
        os.setegid(user.gid)
        os.seteuid(user.uid)
        yield
    finally:
        os.seteuid(0)
        os.setegid(gid)
        os.setgroups(groups)


def start_as(
    user: User | None, command: Sequence[str], channel: int, logs: str
) -> subprocess.Popen[bytes]:
    """Start one of our own processes. Another user's gets a log of its own, in `logs`."""
    env = own_environment()
    if user is None or not is_other(user):
        return subprocess.Popen(command, env=env, pass_fds=[channel], start_new_session=True)
    name = user_name(user.uid)
    env |= {"USER": name, "LOGNAME": name, "HOME": os.path.expanduser(f"~{name}")}
    with open(f"{logs}/user-{user.uid}.log", "ab") as log:
        return subprocess.Popen(
            command,
            env=env,
            pass_fds=[channel],
            start_new_session=True,
            stdout=log,
            stderr=log,
            user=user.uid,
            group=user.gid,
            extra_groups=user.groups,
        )

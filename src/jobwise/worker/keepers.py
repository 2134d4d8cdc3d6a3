"""The worker's handles on keeper processes, its own and those that an earlier worker left."""

import contextlib
import os
import signal
import socket
import subprocess
import threading
from collections.abc import Sequence
from typing import NamedTuple

from jobwise.model.job.context import Context
from jobwise.model.pool.settings import Runtime
from jobwise.model.users import User
from jobwise.system import cgroups, procfs, users
from jobwise.system.files import listening_at
from jobwise.system.groups import group_to_enter, in_group
from jobwise.system.interpreter import own_command
from jobwise.transport.framing import Channel
from jobwise.worker.journal import Spawned
from jobwise.worker.protocol import MARK_VARIABLE, FromKeeper, Restored, ToKeeper, cgroup_name
from jobwise.worker.spawner import ask_spawner


class Lineage(NamedTuple):
    """How a keeper is started. By default it is the worker's own child."""

    spawner: str | None = None  # its socket
    group: str | None = None  # through `sg`, on another machine or once the spawner has gone


def lineage_for(submitter: Context, runtime: Runtime) -> Lineage:
    spawner = runtime.spawner(submitter.inheritance)
    return Lineage(spawner if os.path.exists(spawner) else None, group_to_enter(submitter))


def within_submitters_cpus(
    cores: tuple[int, ...], offered: Sequence[int], submitter: Context
) -> tuple[int, ...]:
    """The cores within the submitter's affinity. A job's own pinning binds no later job."""
    allowed = set(submitter.cpus)
    if allowed.issuperset(cores) or b"JOBWISE_JOB_ID" in submitter.env:
        return cores
    return tuple(core for core in offered if core in allowed) or cores


class KeeperHandle:
    """A worker's connection to a keeper, which ends exactly when the keeper does."""

    def __init__(self, path: str) -> None:
        """Raises OSError if no keeper is alive at `path`."""
        self.path = path
        self.lease: int | None = None  # of a batch, the first
        self.user: User | None = None  # whose jobs it runs, in a shared pool
        self.lineage: Lineage | None = None  # unknown for one that an earlier worker left
        self._process: subprocess.Popen[bytes] | None = None
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.connect(path)
        except OSError:
            connection.close()
            raise
        self.channel = Channel[FromKeeper](connection, FromKeeper)

    @classmethod
    def start(cls, path: str, node: str, user: User | None, lineage: Lineage) -> "KeeperHandle":
        # We make the socket, so that it can be reached from the keeper's first instant.
        with listening_at(path) as listener:
            handle = cls(path)
            try:
                handle._spawn(listener.fileno(), node, user, lineage)
            except OSError:
                handle.forget()
                raise
        handle.belong_to(user)
        return handle

    def _spawn(self, fd: int, node: str, user: User | None, lineage: Lineage) -> None:
        command = own_command("jobwise.worker.keeper_process", node)
        self.lineage = lineage
        if lineage.spawner:
            try:
                ask_spawner(lineage.spawner, command, fd)
                return
            except ConnectionRefusedError:  # as after a reboot
                os.unlink(lineage.spawner)
                self.lineage = lineage._replace(spawner=None)
        command.append(str(fd))
        if lineage.group:
            command = in_group(lineage.group, command, os.environb)
        self._process = users.start_as(user, command, fd, os.path.dirname(self.path))
        if user and users.is_other(user):
            cgroups.delegate(user.uid, self._process.pid)

    def belong_to(self, user: User | None) -> None:
        self.user = user
        if user:
            self.channel.limit_sending(users.PATIENCE)

    def send(self, message: ToKeeper) -> None:
        try:
            self.channel.send(message)
        except BlockingIOError:  # its user has stopped it
            if self._process:
                self._process.kill()
        except OSError:
            pass  # its death shows as the end of the connection

    def restore(self) -> None:
        """Give it a new socket if its own has been removed, so that the next worker finds it."""
        if not os.path.lexists(self.path):
            with listening_at(self.path) as listener, contextlib.suppress(OSError):
                self.channel.send_with_file(Restored(), listener.fileno())

    def forget(self) -> None:
        """Drops a keeper that has died or is leaving."""
        self.channel.close()
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self.path)
        if self._process:
            threading.Thread(target=self._process.wait, daemon=True).start()


def kill_orphans(mark: bytes, command: Spawned | None, user: User | None) -> None:
    """End what a dead keeper's job left running: its CPUs are about to go to another job."""
    # The start time tells the command from a later process with its number.
    is_alive = command and procfs.stat_fields(command.pid)[19:20] == [b"%d" % command.start_time]
    session = [b"%d" % command.pid] if command and is_alive else None

    def is_orphan(pid: int) -> bool:
        marked = procfs.environment(pid).get(MARK_VARIABLE) == mark
        in_session = session is not None and procfs.stat_fields(pid)[3:4] == session
        # The journal is the user's to write, so it may name anybody's process.
        return (marked or in_session) and (user is None or procfs.real_uid(pid) == user.uid)

    if parent := cgroups.jobs_parent(prepare=False):
        parent = cgroups.users_parent(parent, user.uid) if user and users.is_other(user) else parent
        cgroups.kill(cgroup := parent / cgroup_name(mark))
        threading.Timer(1, cgroups.remove, [cgroup]).start()  # once they have gone
    killed: set[int] = set()
    while True:
        pids = [int(name) for name in os.listdir("/proc") if name.isdigit()]
        marked = set(filter(is_orphan, pids))
        if marked <= killed:
            return
        for pid in marked - killed:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)
        killed |= marked

"""The worker's handles on keeper processes, its own and those that an earlier worker left."""

import contextlib
import os
import signal
import socket
import subprocess
import threading

from jobwise.system import procfs
from jobwise.system.interpreter import own_command, own_environment
from jobwise.transport.framing import Channel
from jobwise.worker.journal import Spawned
from jobwise.worker.protocol import MARK_VARIABLE, FromKeeper, ToKeeper


class KeeperHandle:
    """The connection ends exactly when the keeper does."""

    def __init__(self, path: str) -> None:
        """Raises OSError if no keeper is alive at `path`."""
        self.path = path
        self.lease: int | None = None
        self._process: subprocess.Popen[bytes] | None = None
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.connect(path)
        except OSError:
            connection.close()
            raise
        self.channel = Channel[FromKeeper](connection, FromKeeper)

    @classmethod
    def start(cls, path: str, node: str) -> "KeeperHandle":
        # We make the socket, so that it can be reached from the keeper's first instant.
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(path)
            listener.listen()
            handle = cls(path)
            try:
                handle._process = subprocess.Popen(
                    own_command("jobwise.worker.keeper_process", node, str(listener.fileno())),
                    env=own_environment(),
                    pass_fds=[listener.fileno()],
                    start_new_session=True,
                )
            except OSError:
                handle.forget()
                raise
        return handle

    def send(self, message: ToKeeper) -> None:
        with contextlib.suppress(OSError):  # its death shows as the end of the connection
            self.channel.send(message)

    def forget(self) -> None:
        """It has died or is leaving."""
        self.channel.close()
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self.path)
        if self._process:
            threading.Thread(target=self._process.wait, daemon=True).start()


def kill_orphans(mark: bytes, command: Spawned | None) -> None:
    """End what a dead keeper's job left running: its CPUs are about to go to another job."""
    # The start time tells the command from a later process with its number.
    is_alive = command and procfs.stat_fields(command.pid)[19:20] == [b"%d" % command.start_time]
    session = [b"%d" % command.pid] if command and is_alive else None

    def is_orphan(pid: int) -> bool:
        marked = procfs.environment(pid).get(MARK_VARIABLE) == mark
        return marked or (session is not None and procfs.stat_fields(pid)[3:4] == session)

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

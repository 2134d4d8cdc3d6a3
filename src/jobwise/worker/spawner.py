"""Starts keepers for a worker, as descendants of a command that submitted a job.

Only root can give a process another group, a lower niceness or a higher hard limit. So a
submitter who differs in such ways from whoever started the pool leaves one of these behind.
"""

import contextlib
import logging
import os
import select
import socket
import subprocess
import sys

import msgspec

from jobwise.model.pool.settings import Home
from jobwise.system.daemon import become_daemon
from jobwise.system.files import listen_again, listening_at
from jobwise.system.interpreter import own_environment

CHECK_INTERVAL = 1.0

log = logging.getLogger(__name__)


def ask_spawner(path: str, command: list[str], fd: int) -> None:
    """Have `command` run with `fd`, whose number is added as its last argument."""
    with socket.socket(socket.AF_UNIX) as spawner:
        spawner.settimeout(CHECK_INTERVAL)
        spawner.connect(path)
        socket.send_fds(spawner, [b"\0"], [fd])
        spawner.sendall(msgspec.msgpack.encode((command, own_environment())))


def _serve(connection: socket.socket) -> list[subprocess.Popen[bytes]]:
    started = []
    with connection, connection.makefile("rb") as request:
        for fd in socket.recv_fds(connection, 1, 1)[1]:  # none from a client that only looks
            try:
                command, env = msgspec.msgpack.decode(request.read())
                started.append(
                    subprocess.Popen(
                        [*command, str(fd)], env=env, pass_fds=[fd], start_new_session=True
                    )
                )
            except (OSError, msgspec.MsgspecError):
                log.exception("Cannot start a keeper")
            finally:
                os.close(fd)
    return started


def main() -> None:
    home, path = msgspec.json.decode(sys.stdin.buffer.read(), type=tuple[Home, str])
    if os.fork():
        os._exit(0)
    starter = become_daemon("spawner")
    listener = listening_at(path)
    starter.tell()
    keepers: list[subprocess.Popen[bytes]] = []
    while os.path.exists(home.owner_record):  # a server that is killed leaves that for the next
        if select.select([listener], [], [], CHECK_INTERVAL)[0]:
            keepers += _serve(listener.accept()[0])
        with contextlib.suppress(OSError):
            listen_again(listener)
        keepers = [keeper for keeper in keepers if keeper.poll() is None]


if __name__ == "__main__":
    main()

"""The server's process. Its settings come on stdin."""

import contextlib
import logging
import os
import sys
import time

import msgspec
from msgspec.structs import replace

from jobwise.model.errors import KILL_HINT, JobwiseError, PoolUnavailable
from jobwise.model.settings import Home, Runtime, ServerSettings
from jobwise.server.server import Server
from jobwise.store.store import Store
from jobwise.system.daemon import become_daemon
from jobwise.system.files import lock, passage
from jobwise.transport.discovery import claim

PREDECESSOR_PATIENCE = 30.0

log = logging.getLogger(__name__)


def start(home: Home, settings: ServerSettings) -> Server:
    runtime = Runtime(claim(home).runtime)
    deadline = time.monotonic() + PREDECESSOR_PATIENCE
    while lock(runtime.server_lock) is None:
        if time.monotonic() > deadline:
            raise PoolUnavailable("A server is running, but its socket has gone.", KILL_HINT)
        time.sleep(0.01)
    owner = claim(home)  # a predecessor that was leaving has removed the claim
    with contextlib.suppress(OSError, msgspec.MsgspecError), open(runtime.settings, "rb") as file:
        if settings.idle_seconds is not None:  # started on demand, in place of a killed one
            settings = msgspec.json.decode(file.read(), type=ServerSettings)
    if home.is_shared and os.geteuid() == 0:
        for folder in (home.path, os.path.dirname(runtime.path), runtime.path):
            passage(folder)
        os.chmod(home.owner_record, 0o644)
        settings = replace(settings, idle_seconds=None)  # its users could not start another
    return Server(home, owner, Store(home.database), settings)


def main() -> None:
    home, settings = msgspec.json.decode(sys.stdin.buffer.read(), type=tuple[Home, ServerSettings])
    if os.fork():  # so that a starter that lives on is not left with a zombie
        os._exit(0)
    starter = become_daemon("server")
    try:
        server = start(home, settings)
    except JobwiseError as error:
        starter.tell(str(error))
        os._exit(1)  # a half-made link would wait for its sockets to be closed
    starter.tell()
    log.info("Serving %s", home.path)
    server.serve()


if __name__ == "__main__":
    main()

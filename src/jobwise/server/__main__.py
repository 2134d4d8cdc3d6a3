"""The server's process. Its starter reads stdout: `ready`, or else why it could not start."""

import contextlib
import logging
import os
import sys
import time

import msgspec

from jobwise.model.errors import JobwiseError, PoolUnavailable
from jobwise.model.settings import Home, Runtime, ServerSettings
from jobwise.server.server import Server
from jobwise.store.store import Store
from jobwise.system.daemon import become_daemon
from jobwise.system.files import lock
from jobwise.transport.discovery import READY, claim

PREDECESSOR_PATIENCE = 30.0

log = logging.getLogger(__name__)


def start(home: Home, settings: ServerSettings) -> Server:
    runtime = Runtime(claim(home).runtime)
    deadline = time.monotonic() + PREDECESSOR_PATIENCE
    while lock(runtime.server_lock) is None:
        if time.monotonic() > deadline:
            raise PoolUnavailable(
                "A server is running for this pool, but its socket has gone.",
                "End the jobwise-server process with `kill`; running jobs are not affected.",
            )
        time.sleep(0.01)
    owner = claim(home)  # a predecessor that was leaving has removed the claim
    with contextlib.suppress(OSError, msgspec.MsgspecError), open(runtime.settings, "rb") as file:
        if settings.idle_seconds is not None:  # started on demand, in place of a killed one
            settings = msgspec.json.decode(file.read(), type=ServerSettings)
    return Server(home, owner, Store(home.database), settings)


def main() -> None:
    home = Home(sys.argv[1])
    settings = msgspec.json.decode(sys.argv[2], type=ServerSettings)
    if os.fork():  # so that a starter that lives on is not left with a zombie
        os._exit(0)
    become_daemon("server")
    with open(os.dup(1), "wb") as starter:
        os.dup2(2, 1)
        try:
            server = start(home, settings)
        except JobwiseError as error:
            starter.write(str(error).encode(errors="replace"))
            return
        with contextlib.suppress(BrokenPipeError):
            os.write(starter.fileno(), READY)
    log.info("Serving %s", home.path)
    server.serve()


if __name__ == "__main__":
    main()

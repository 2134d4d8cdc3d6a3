"""The server's process. Its settings come on stdin."""

import gc

if __name__ == "__main__":  # a tenth of the start would go in collecting what imports make
    gc.set_threshold(100_000)

import contextlib
import logging
import os
import sqlite3
import sys
import time

import msgspec
from msgspec.structs import replace

from jobwise.model.errors import KILL_HINT, JobwiseError, PoolUnavailable
from jobwise.model.pool.settings import Home, Runtime, ServerSettings
from jobwise.server.server import Server
from jobwise.store.recovery import DatabaseBusy, PoolStore, damage_in
from jobwise.system.daemon import become_daemon
from jobwise.system.files import Lock, passage
from jobwise.system.inheritance import Inheritance
from jobwise.system.interpreter import collect_seldom
from jobwise.transport.discovery import Owner, claim, connect

PREDECESSOR_PATIENCE = 30.0

log = logging.getLogger(__name__)


def take_pool(home: Home) -> tuple[Owner, Lock, PoolStore] | None:
    """Takes the pool's lock. None if another server is serving it."""
    deadline = time.monotonic() + PREDECESSOR_PATIENCE
    while True:
        lock = Lock(Runtime(claim(home).runtime).server_lock)
        if lock.hold():
            owner = claim(home)  # a predecessor that was leaving has removed the claim
            try:
                return owner, lock, PoolStore(home)
            except DatabaseBusy:
                # A predecessor whose lock a clean-up has removed will soon notice, and make way.
                lock.release()
                if time.monotonic() > deadline:
                    raise
        elif time.monotonic() > deadline:
            raise PoolUnavailable("A server is running, but its socket has gone.", KILL_HINT)
        if connection := connect(home):
            connection.close()
            return None
        time.sleep(0.01)


def start(home: Home, owner: Owner, store: PoolStore, settings: ServerSettings) -> Server:
    runtime = Runtime(owner.runtime)
    with contextlib.suppress(OSError, msgspec.MsgspecError), open(runtime.settings, "rb") as file:
        if settings.idle_seconds is not None:  # started on demand, in place of a killed one
            settings = msgspec.json.decode(file.read(), type=ServerSettings)
    if home.is_shared and os.geteuid() == 0:
        for folder in (home.path, os.path.dirname(runtime.path), runtime.path):
            passage(folder)
        os.chmod(home.owner_record, 0o644)
        settings = replace(settings, idle_seconds=None)  # its users could not start another
    return Server(home, owner, store, settings)


def main() -> None:
    settings: ServerSettings | None
    home, settings = msgspec.json.decode(sys.stdin.buffer.read(), type=tuple[Home, ServerSettings])
    if os.fork():  # so that a starter that lives on is not left with a zombie
        os._exit(0)
    starter = become_daemon("server")
    collect_seldom()
    try:
        while settings and (taken := take_pool(home)):
            owner, lock, store = taken
            try:
                server = start(home, owner, store, settings)
            except sqlite3.DatabaseError as error:
                if not (damage := damage_in(error)):
                    raise
                store.close(damage)
                lock.release()
                continue
            Inheritance.own().write(Runtime(owner.runtime).inheritance("server"))
            starter.tell()
            log.info("Serving %s", home.path)
            if settings := server.serve(lock):
                lock.release()
    except JobwiseError as error:
        log.error("Leaving: %s", error)
        starter.tell(str(error))
        os._exit(1)  # a half-made link would wait for its sockets to be closed
    starter.tell()


if __name__ == "__main__":
    main()

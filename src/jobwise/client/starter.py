"""Starts a pool's server. However many commands do so at once, one server results."""

import os
import socket

from jobwise.model.errors import InvalidRequest, PoolUnavailable
from jobwise.model.settings import IDLE_SECONDS, Home, Runtime, ServerSettings
from jobwise.model.units import parse_duration
from jobwise.system import procfs
from jobwise.system.daemon import start_daemon
from jobwise.system.files import lock
from jobwise.transport.discovery import claim, connect


def refuse_inside_job(what: str) -> None:
    if _inside_job():
        raise PoolUnavailable(
            f"No {what} is running, and a job cannot start one, since it would end with the job.",
            f"Run `jobwise {what} start` from a shell first.",
        )


def _inside_job() -> bool:
    if os.environ.get("JOBWISE_JOB_ID"):
        return True
    pid = os.getppid()
    while pid > 1 and (fields := procfs.stat_fields(pid)):
        if procfs.read(pid, "comm").strip() == procfs.KEEPER_NAME.encode():
            return True
        pid = int(fields[1])
    return False


def on_demand_settings() -> ServerSettings:
    idle = os.environ.get("JOBWISE_IDLE_TIME")
    try:
        return ServerSettings(idle_seconds=parse_duration(idle) if idle else IDLE_SECONDS)
    except InvalidRequest as error:
        raise InvalidRequest(f"JOBWISE_IDLE_TIME: {error.message}", error.hint) from error


def start_server(
    home: Home, settings: ServerSettings, *, take_over: bool = False
) -> socket.socket | None:
    """Returns a connection to it, or None if it has gone again already."""
    refuse_inside_job("server")
    runtime = Runtime(claim(home, take_over=take_over).runtime)
    try:
        held = lock(runtime.start_lock, wait=True)
        try:
            if connection := connect(home):
                return connection
            _spawn(home, runtime, settings)
        finally:
            if held is not None:
                os.close(held)
    except OSError as error:
        raise PoolUnavailable(f"Cannot start a server for {home.path}: {error}.") from error
    return connect(home)


def _spawn(home: Home, runtime: Runtime, settings: ServerSettings) -> None:
    # Should the server have to claim the pool again, it must choose the same runtime folder.
    base = os.path.dirname(os.path.dirname(runtime.path))
    start_daemon("jobwise.server", (home, settings), home.log, {"JOBWISE_RUNTIME_DIR": base})

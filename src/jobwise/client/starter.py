"""Starts a pool's server. However many commands do so at once, one server results."""

import os
import socket
import subprocess

import msgspec

from jobwise.model.errors import InvalidRequest, PoolUnavailable
from jobwise.model.settings import IDLE_SECONDS, Home, Runtime, ServerSettings
from jobwise.model.units import parse_duration
from jobwise.system import procfs
from jobwise.system.files import lock
from jobwise.system.interpreter import own_command, own_environment
from jobwise.transport.discovery import READY, claim, connect


def inside_job() -> bool:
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
    if inside_job():
        raise PoolUnavailable(
            f"No server is running for the pool in {home.path}, and a job cannot start one, "
            "since it would end with the job.",
            "Run `jobwise server start` from a shell first.",
        )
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
    log = os.open(home.log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    try:
        verdict = subprocess.run(
            own_command("jobwise.server", home.path, msgspec.json.encode(settings).decode()),
            env=own_environment() | {"JOBWISE_RUNTIME_DIR": base},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            start_new_session=True,
        ).stdout
    finally:
        os.close(log)
    if verdict and verdict != READY:
        raise PoolUnavailable(verdict.decode())

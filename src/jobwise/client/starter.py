"""Starts a pool's server. However many commands do so at once, one server results."""

import os
import socket
import stat
import subprocess
import sys
import time
from pathlib import Path

from jobwise.model.errors import InvalidRequest, PoolUnavailable
from jobwise.model.pool.settings import IDLE_SECONDS, SHARED_HOME, Home, Runtime, ServerSettings
from jobwise.model.units import parse_duration
from jobwise.system import procfs
from jobwise.system.daemon import start_daemon
from jobwise.system.files import lock, passage, write_private
from jobwise.system.interpreter import own_command, own_environment
from jobwise.transport.discovery import claim, connect, read_owner

RESTART_PATIENCE = 10.0
NOBODY = 65534


def refuse_inside_job(what: str) -> None:
    if inside_job():
        raise PoolUnavailable(
            f"No {what} is running, and a job cannot start one, since it would end with the job.",
            f"Run `jobwise {what} start` from a shell first.",
        )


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


def await_shared_server(home: Home) -> socket.socket:
    """Waits for a shared pool's server, which only root can start and may be restarting."""
    deadline = time.monotonic() + RESTART_PATIENCE
    while not (connection := connect(home)):
        if read_owner(home) is None or time.monotonic() > deadline:
            raise PoolUnavailable(
                f"The server of the shared pool in {home.path} is not running.",
                "Ask root to start it, or set JOBWISE_HOME to a folder for a pool of your own.",
            )
        time.sleep(0.1)
    return connection


def share(home: Home) -> None:
    """Marks the pool as every local user's. The next server to start serves them."""
    if os.geteuid():
        raise InvalidRequest("Only root can share a pool, as its jobs run as their owners.")
    os.makedirs(os.path.dirname(home.path), mode=0o755, exist_ok=True)
    os.makedirs(home.path, mode=0o700, exist_ok=True)
    for folder in (Path(home.path), *Path(home.path).parents):
        status = folder.stat()
        is_open = status.st_mode & 0o022 and not status.st_mode & stat.S_ISVTX
        if status.st_uid or is_open:
            raise InvalidRequest(
                f"Somebody other than root can change {folder}.", f"Keep the pool in {SHARED_HOME}."
            )
        if not status.st_mode & stat.S_IXOTH and str(folder) != home.path:
            raise InvalidRequest(
                f"Other users cannot pass through {folder}.", f"Keep the pool in {SHARED_HOME}."
            )
    python = own_command("jobwise", "--version")
    try:
        subprocess.run(
            python,
            env=own_environment(),
            cwd="/",
            user=NOBODY,
            group=NOBODY,
            extra_groups=[],
            capture_output=True,
            check=True,
        )
    except (OSError, subprocess.CalledProcessError) as error:
        raise InvalidRequest(
            f"Other users cannot run this jobwise, in {sys.prefix}.",
            "Install it, and its Python, where everybody can read them, such as /opt/jobwise.",
        ) from error
    passage(home.path)
    write_private(home.shared_marker, b"Every user of this machine may submit to this pool.\n")


def start_server(
    home: Home, settings: ServerSettings, *, take_over: bool = False
) -> socket.socket | None:
    """Starts the server and connects to it. None if it has gone again already."""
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
    start_daemon("jobwise.server", (home, settings), home.log, runtime.variables)

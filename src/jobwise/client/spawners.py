"""Sees to it that a private pool can give a job what this process would hand down to it."""

import contextlib
import os
import socket

from jobwise.model.errors import PoolUnavailable
from jobwise.model.job.context import Context
from jobwise.model.pool.settings import Home, Runtime
from jobwise.system.inheritance import Inheritance
from jobwise.transport.discovery import read_owner


def provide_spawner(home: Home, submitter: Context) -> None:
    """Starts a spawner if the running pool cannot give a job what this process would."""
    if home.is_shared or (owner := read_owner(home)) is None:
        return
    runtime, own = Runtime(owner.runtime), Inheritance.own()
    server, worker = (Inheritance.read(runtime.inheritance(role)) for role in ("server", "worker"))
    # A worker can outlive the server that started it.
    if all(
        one and one.can_stand_in_for(own, submitter.limits) for one in (server, worker or server)
    ):
        return
    from jobwise.client.starter import inside_job  # these are slow to load
    from jobwise.system.daemon import start_daemon
    from jobwise.system.files import lock

    if inside_job():  # it would end with the job, whose own spawner serves
        return
    path = runtime.spawner(submitter.inheritance)
    try:
        held = lock(runtime.start_lock, wait=True)
        try:
            with socket.socket(socket.AF_UNIX) as probe:
                if probe.connect_ex(path):
                    with contextlib.suppress(FileNotFoundError):
                        os.unlink(path)
                    start_daemon("jobwise.worker.spawner", (home, path), home.log)
        finally:
            if held is not None:
                os.close(held)
    except OSError as error:
        raise PoolUnavailable(f"Cannot prepare {runtime.path} for this job: {error}.") from error

"""Keeps one worker of the right size running on the server's own machine."""

import logging
import math
import os
import socket
import subprocess
import time

import msgspec

from jobwise.model.settings import (
    IDLE_SECONDS,
    Home,
    NodeOffer,
    Runtime,
    ServerSettings,
    WorkerSettings,
)
from jobwise.system.files import is_locked
from jobwise.system.interpreter import own_command, own_environment
from jobwise.system.memory import usable_memory

CHECK_INTERVAL = 0.1
MAX_PAUSE = 30.0  # between tries, when the worker keeps dying
LEAVE_PATIENCE = 5.0

log = logging.getLogger(__name__)


class LocalWorker:
    def __init__(self, pool: str, home: Home, runtime: Runtime) -> None:
        self._pool, self._home, self._runtime = pool, home, runtime
        self._process: subprocess.Popen[bytes] | None = None
        self._pause = CHECK_INTERVAL
        self.next_check = 0.0
        self.configure(ServerSettings())

    def configure(self, settings: ServerSettings) -> None:
        cpus = len(os.sched_getaffinity(0)) if settings.cpus is None else settings.cpus
        self.offer = NodeOffer(socket.gethostname(), cpus, usable_memory())
        self._patience = settings.idle_seconds or IDLE_SECONDS

    def supervise(self, *, missing: bool) -> None:
        if not missing:
            self._pause, self.next_check = CHECK_INTERVAL, math.inf
            return
        if math.inf > self.next_check > time.monotonic():
            return
        if not self._is_alive():
            self._start()
            self._pause = min(2 * self._pause, MAX_PAUSE)
        self.next_check = time.monotonic() + self._pause

    def await_exit(self) -> None:
        deadline = time.monotonic() + LEAVE_PATIENCE
        while self._is_alive() and time.monotonic() < deadline:
            time.sleep(0.005)

    def abandon_start(self) -> None:
        """For a worker that has not joined yet, and so cannot be told to leave."""
        if self._process:
            self._process.terminate()

    def _is_alive(self) -> bool:
        ours_is_alive = self._process is not None and self._process.poll() is None
        return ours_is_alive or is_locked(self._runtime.worker_lock(self._pool))

    def _start(self) -> None:
        settings = WorkerSettings(self._pool, self._home, self._runtime, self.offer, self._patience)
        command = own_command("jobwise.worker", msgspec.json.encode(settings).decode())
        try:
            self._process = subprocess.Popen(command, env=own_environment(), start_new_session=True)
        except OSError:
            log.exception("Cannot start the local worker")

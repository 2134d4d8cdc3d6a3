"""Keeps one worker of the right size running on the server's own machine."""

import logging
import math
import subprocess
import time

import msgspec

from jobwise.execution.offer import make_offer
from jobwise.model.pool.settings import (
    IDLE_SECONDS,
    Home,
    NodeOffer,
    Runtime,
    ServerSettings,
)
from jobwise.system.files import is_locked
from jobwise.system.interpreter import own_command, own_environment
from jobwise.transport.worker_settings import WorkerSettings

CHECK_INTERVAL = 0.1
MAX_PAUSE = 30.0  # between tries, when the worker keeps dying
LEAVE_PATIENCE = 5.0
LOCK_PATIENCE = 15.0

log = logging.getLogger(__name__)


class LocalWorker:
    def __init__(self, pool: str, home: Home, runtime: Runtime) -> None:
        self._pool, self._home, self._runtime = pool, home, runtime
        self._process: subprocess.Popen[bytes] | None = None
        self._pause = CHECK_INTERVAL
        self.next_check = 0.0
        self.offer = NodeOffer("", 0, 0)
        self._patience = IDLE_SECONDS

    def configure(self, settings: ServerSettings) -> None:
        self.offer = make_offer(None, settings.cpus, settings.gpus)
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

    def await_lock(self) -> None:
        """Waits for the worker to lock again after a clean-up, or a second could be started."""
        deadline = time.monotonic() + LOCK_PATIENCE
        path = self._runtime.worker_lock(self._pool, self.offer.name)
        while not is_locked(path) and time.monotonic() < deadline:
            time.sleep(0.02)

    def abandon_start(self) -> None:
        """Ends a worker that has not joined yet, and so cannot be told to leave."""
        if self._process:
            self._process.terminate()

    def _is_alive(self) -> bool:
        ours_is_alive = self._process is not None and self._process.poll() is None
        return ours_is_alive or is_locked(self._runtime.worker_lock(self._pool, self.offer.name))

    def _start(self) -> None:
        settings = WorkerSettings(
            self._pool, self._home, self._runtime, self.offer, self._patience, is_own=True
        )
        try:
            self._process = subprocess.Popen(
                own_command("jobwise.worker"),
                env=own_environment(),
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )
            if pipe := self._process.stdin:
                with pipe:
                    pipe.write(msgspec.json.encode(settings))
        except OSError:
            log.exception("Cannot start the local worker")

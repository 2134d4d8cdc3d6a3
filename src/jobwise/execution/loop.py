"""The keeper's event loop, which also serves whoever drives the keeper."""

import math
import select
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from jobwise.system.interpreter import log_fault

Callback = Callable[[], None]
T = TypeVar("T")

_LONGEST_POLL = 3600.0


class Loop:
    def __init__(self, *, outlives_faults: bool = False) -> None:
        """With `outlives_faults`, a callback's exception is logged and goes no further."""
        self._outlives_faults = outlives_faults
        self._poll = select.poll()
        self._readers: dict[int, Callback] = {}
        self._timers: dict[Callback, float] = {}
        self._faults: set[str] = set()  # those that are in the log

    def watch(self, fd: int, on_ready: Callback, events: int = select.POLLIN) -> None:
        self._readers[fd] = on_ready
        self._poll.register(fd, events)

    def unwatch(self, fd: int) -> None:
        if self._readers.pop(fd, None):
            self._poll.unregister(fd)

    def call_after(self, delay: float, callback: Callback) -> None:
        """Sets a callback's timer. It has one at most, so setting it again moves it."""
        self._timers[callback] = time.monotonic() + delay

    def cancel_call(self, callback: Callback) -> None:
        self._timers.pop(callback, None)

    def wait(self, at_most: float = math.inf) -> None:
        """Handle what happens next."""
        delay = min(min(self._timers.values(), default=math.inf) - time.monotonic(), at_most)
        timeout = None if delay == math.inf else min(max(delay, 0), _LONGEST_POLL) * 1000
        for fd, _ in self._poll.poll(timeout):
            if reader := self._readers.get(fd):
                self.call(reader)
        now = time.monotonic()
        for callback in [callback for callback, due in self._timers.items() if due <= now]:
            if self._timers.pop(callback, None) is not None:
                self.call(callback)

    def call(self, callback: Callback) -> None:
        try:
            callback()
        except Exception as error:
            if not self._outlives_faults:
                raise
            if (fault := f"{callback} {type(error)}") not in self._faults:
                self._faults.add(fault)
                log_fault()

    def wait_until(self, condition: Callable[[], object], patience: float = math.inf) -> bool:
        deadline = time.monotonic() + patience
        while not condition() and (left := deadline - time.monotonic()) > 0:
            self.wait(left)
        return bool(condition())

    def in_thread(self, work: Callable[[], T]) -> T:
        """Do something slow while the loop goes on. Processes that it starts are not traced."""
        result: Future[T] = Future()

        def run() -> None:
            try:
                result.set_result(work())
            except Exception as error:
                result.set_exception(error)

        thread = threading.Thread(target=run)
        thread.start()
        while not result.done():
            thread.join(0.02)
            self.wait(0)
        thread.join()
        return result.result()

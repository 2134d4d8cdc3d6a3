"""Lends this process's standard streams to the keeper of an attached job.

The keeper keeps the connection open while the job runs, and cancels the job if we go.
"""

import contextlib
import os
import selectors
import signal
import socket
import threading
import time
from collections.abc import Callable
from typing import Self

from jobwise.model.errors import PoolUnavailable
from jobwise.model.pool.settings import CHECK_INTERVAL
from jobwise.system.files import listen_again, private_folder
from jobwise.transport.discovery import runtime_base


class StreamServer:
    def __init__(self, streams: tuple[int, int, int], *, with_stdin: bool) -> None:
        self.streams = streams
        self.address = f"{private_folder(runtime_base())}/run-{os.urandom(6).hex()}"
        self.has_lent = False
        self._is_open, self._closing = True, threading.Lock()
        self._before_first: Callable[[], None] | None = None
        self._offset: int | None = None
        self._stdin = None if with_stdin else os.open(os.devnull, os.O_RDONLY)
        self._listener = socket.socket(socket.AF_UNIX)

    def __enter__(self) -> Self:
        # Started in the background, we get an error from the terminal instead of being stopped.
        signal.signal(signal.SIGTTIN, signal.SIG_IGN)
        self._listener.bind(self.address)
        os.chmod(self.address, 0o600)
        self._listener.listen(socket.SOMAXCONN)
        return self

    def open(self, before_first: Callable[[], None]) -> None:
        """Begins to serve the streams to keepers, which have had to wait until now."""
        self._before_first = before_first
        threading.Thread(target=self._serve, daemon=True).start()

    def __exit__(self, *_: object) -> None:
        with self._closing, contextlib.suppress(FileNotFoundError):
            self._is_open = False
            os.unlink(self.address)

    def _serve(self) -> None:
        selector = selectors.PollSelector()
        selector.register(self._listener, selectors.EVENT_READ)
        while True:
            for key, _ in selector.select(CHECK_INTERVAL):
                if key.fileobj is self._listener:
                    keeper = self._listener.accept()[0]
                    with contextlib.suppress(OSError):
                        socket.send_fds(keeper, [b"\0"], [self.input(), *self.streams[1:]])
                    selector.register(keeper, selectors.EVENT_READ, keeper)
                else:
                    selector.unregister(key.fileobj)
                    key.data.close()
            with self._closing, contextlib.suppress(OSError, PoolUnavailable):
                if self._is_open:
                    private_folder(runtime_base())
                    listen_again(self._listener)

    def input(self) -> int:
        """The input for a new attempt. A file is read from the start again; a pipe cannot be."""
        if self._before_first and not self.has_lent:
            self._before_first()
        self.has_lent = True
        if self.streams[0]:
            return self.streams[0]
        with contextlib.suppress(OSError):
            if self._offset is None:
                self._offset = os.lseek(0, 0, os.SEEK_CUR)
            os.lseek(0, self._offset, os.SEEK_SET)
        # A job that read the terminal itself would go on doing so after Ctrl-Z.
        if self._stdin is None:
            self._stdin = 0
            if os.isatty(0):
                self._stdin, inlet = os.pipe()
                threading.Thread(target=_feed, args=[inlet], daemon=True).start()
        return self._stdin


def _feed(inlet: int) -> None:
    with open(inlet, "wb") as pipe:
        while True:
            try:
                typed = os.read(0, 1 << 16)
            except OSError:  # we are in the background, for now
                time.sleep(0.2)
                continue
            if not typed:
                return
            pipe.write(typed)
            pipe.flush()

"""Where an attached job's streams come from: `run` itself on this machine, else by the server."""

import contextlib
import fcntl
import os
import select
import socket
from collections.abc import Sequence

from jobwise.execution.keeper import Keeper
from jobwise.execution.stdio.streams import NotYet
from jobwise.transport.calls import CHUNK, Exchange, Exchanged

CLIENT_GONE = "because the `jobwise run` that started it had gone"


class LocalStreams:
    """The descriptors of a `run` on this machine, which stays connected while it lives."""

    def __init__(self, keeper: Keeper, address: str) -> None:
        self._keeper = keeper
        self._socket = socket.socket(socket.AF_UNIX)
        try:
            self._socket.connect(address)
        except OSError:
            keeper.call_after(0, self._on_gone)
        else:
            keeper.watch(self._socket.fileno(), self._on_gone, select.POLLHUP)
        self._socket.setblocking(False)

    def borrow(self) -> Sequence[int]:
        try:
            lent = socket.recv_fds(self._socket, 1, 3)[1]
        except OSError as error:
            raise NotYet from error
        if not lent:
            raise NotYet
        for fd in lent:
            os.set_inheritable(fd, False)
        return lent

    def close(self) -> None:
        self._keeper.cancel_call(self._on_gone)
        self._keeper.unwatch(self._socket.fileno())
        self._socket.close()

    def _on_gone(self) -> None:
        self._keeper.unwatch(self._socket.fileno())
        self._keeper.stop("cancelled", CLIENT_GONE)


class RemoteStreams:
    """Pipes that stand in for the streams of a remote `run`, which fills and empties them."""

    def __init__(self, keeper: Keeper, patience: float) -> None:
        self._keeper, self._patience = keeper, patience
        stdin, stdout, stderr = os.pipe(), os.pipe(), os.pipe()
        self._theirs = [stdin[0], stdout[1], stderr[1]]
        self._ours = {0: stdin[1], 1: stdout[0], 2: stderr[0]}
        for fd in self._ours.values():
            os.set_blocking(fd, False)
            with contextlib.suppress(OSError):  # a smaller pipe is only slower
                fcntl.fcntl(fd, fcntl.F_SETPIPE_SZ, CHUNK)
        self._last = -1, Exchanged(0)
        self._abandoned = False
        keeper.call_after(patience, self._on_silence)

    def borrow(self) -> Sequence[int]:
        lent, self._theirs = self._theirs, []
        return lent

    def exchange(self, turn: Exchange) -> Exchanged:
        self._keeper.call_after(self._patience, self._on_silence)
        if turn.turn != self._last[0]:
            for stream in (n for n, is_deaf in enumerate(turn.deaf, 1) if is_deaf):
                self._close(stream)
            stdout, stderr = (self._read(n) if turn.wants_output else b"" for n in (1, 2))
            self._last = turn.turn, Exchanged(self._write(turn.stdin), stdout, stderr)
        return self._last[1]

    def close(self) -> None:
        """Waits until `run` has had everything, which it shows by coming back for more."""
        for fd in self.borrow():
            os.close(fd)

        def is_delivered() -> bool:
            answer = self._last[1]
            return self._ours.keys() <= {0} and not (answer.stdout or answer.stderr)

        self._keeper.wait_until(lambda: is_delivered() or self._abandoned)
        self._keeper.cancel_call(self._on_silence)
        for stream in list(self._ours):
            self._close(stream)

    def _write(self, data: bytes | None) -> int:
        try:
            if data and 0 in self._ours:
                return os.write(self._ours[0], data)
        except BlockingIOError:
            return 0
        except BrokenPipeError:
            data = None
        if data is None:
            self._close(0)
        return 0

    def _read(self, stream: int) -> bytes:
        with contextlib.suppress(BlockingIOError, KeyError):
            if data := os.read(self._ours[stream], CHUNK):
                return data
            self._close(stream)
        return b""

    def _close(self, stream: int) -> None:
        if stream in self._ours:
            os.close(self._ours.pop(stream))

    def abandon(self) -> None:
        self._abandoned = True

    def _on_silence(self) -> None:
        self.abandon()
        self._keeper.stop("cancelled", CLIENT_GONE)

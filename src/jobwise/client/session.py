"""Asks the server, starting it if need be, and asks again if it dies before it answers."""

import contextlib
import os
import socket
import sys
import time
from typing import TypeVar

import msgspec

from jobwise.model.errors import InvalidRequest, JobwiseError, NoRoom, PoolUnavailable, UnknownJob
from jobwise.model.pool.settings import Home, ServerSettings
from jobwise.system import installation
from jobwise.transport.discovery import connect
from jobwise.transport.framing import Channel, Envelope, seal, unseal
from jobwise.transport.requests import Refusal, Reply, Request, Wait

MAX_QUICK_FAILURES = 8
_REPLIES = msgspec.msgpack.Decoder(Reply)
_ERRORS = {"invalid": InvalidRequest, "unknown-job": UnknownJob, "no-room": NoRoom}

R = TypeVar("R", bound=Reply)


def error_of(refusal: Refusal) -> JobwiseError:
    return _ERRORS.get(refusal.kind, PoolUnavailable)(refusal.message, refusal.hint)


class Session:
    """A client's link to the server. Threads may share it: each request has a connection."""

    def __init__(self, home: Home) -> None:
        if sys.platform != "linux":
            raise PoolUnavailable("Running jobs needs Linux.")
        self.home = home
        self._damage_told = b""
        self._connections: dict[int, list[Channel[Envelope]]] = {}

    @property
    def _idle(self) -> list[Channel[Envelope]]:
        """By process: a forked child that used its parent's would get the other's answers."""
        return self._connections.setdefault(os.getpid(), [])

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def is_running(self) -> bool:
        return self._keep(connect(self.home))

    def start(self, settings: ServerSettings | None = None, *, take_over: bool = False) -> None:
        from jobwise.client import starter  # most commands find a server already there

        if self.home.is_shared and os.geteuid():
            self._keep(starter.await_shared_server(self.home))
            return
        chosen = settings or starter.on_demand_settings()
        self._keep(starter.start_server(self.home, chosen, take_over=take_over))

    def ask(self, request: Request, kind: type[R]) -> R:
        failures = 0
        while failures < MAX_QUICK_FAILURES:
            if not (self._idle or self.is_running()):
                self.start()
            asked_at = time.monotonic()
            if reply := self.ask_if_running(request, kind):
                return reply
            failures = failures + 1 if time.monotonic() - asked_at < 1 else 0
        raise PoolUnavailable("The server keeps dying.", f"See {self.home.log}.")

    def ask_if_running(self, request: Request, kind: type[R]) -> R | None:
        reply = self._exchange(request) if self._idle or self.is_running() else None
        # Whoever waits must not undo a stop by starting another server. Any other request may.
        if isinstance(reply, Refusal) and (reply.kind != "stopped" or isinstance(request, Wait)):
            raise error_of(reply)
        return reply if isinstance(reply, kind) else None

    def _keep(self, connection: socket.socket | None) -> bool:
        if connection:
            self._idle.append(Channel(connection, Envelope))
            self._tell_of_damage()
            # A `wait` may outlast an upgrade. The server keeps a copy beside its runtime folder.
            installation.fall_back_on(os.path.dirname(os.path.dirname(connection.getpeername())))
        return connection is not None

    def _tell_of_damage(self) -> None:
        with contextlib.suppress(OSError), open(self.home.damage_note, "rb") as file:
            if (note := file.read()) != self._damage_told:
                self._damage_told = note
                os.write(2, b"Warning: " + note)

    def _exchange(self, request: Request) -> Reply | None:
        try:
            channel = self._idle.pop()
        except IndexError:
            return None
        with contextlib.ExitStack() as unless_answered, contextlib.suppress(EOFError):
            unless_answered.callback(channel.close)
            with contextlib.suppress(ConnectionError):  # it may have left us a reason
                channel.send(seal(request))
            while not (sealed := channel.receive(wait=True)):
                pass
            unless_answered.pop_all()
            self._idle.append(channel)
            return unseal(sealed[0], _REPLIES)
        return None

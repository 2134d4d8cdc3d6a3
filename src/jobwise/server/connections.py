"""Clients' connections. None can block the server: all reads and writes take what is there."""

import contextlib
import os
import socket

import msgspec
import zmq

from jobwise.model.errors import InvalidRequest, JobwiseError, UnknownJob
from jobwise.transport.discovery import peer_user
from jobwise.transport.envelope import Envelope, seal, unseal
from jobwise.transport.framing import BadMessage, Channel, frame
from jobwise.transport.requests import Refusal, Reply, Request

_REQUESTS = msgspec.msgpack.Decoder(Request)


def refusal(error: JobwiseError) -> Refusal:
    if isinstance(error, UnknownJob):
        return Refusal("unknown-job", error.message, error.hint)
    if isinstance(error, InvalidRequest):
        return Refusal("invalid", error.message, error.hint)
    return Refusal("unavailable", error.message, error.hint)


class Connection:
    def __init__(self, connected: socket.socket) -> None:
        connected.setblocking(False)
        self.channel = Channel[Envelope](connected, Envelope)
        self.fd = connected.fileno()
        self.uid = peer_user(connected)
        self.unsent = bytearray()
        self.open = True


class Connections:
    def __init__(self, path: str, poller: zmq.Poller) -> None:
        self._path = path
        self._poller = poller
        self._open: dict[int, Connection] = {}
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(path)
        self._listener.listen(socket.SOMAXCONN)
        self._listener.setblocking(False)
        poller.register(self._listener.fileno(), zmq.POLLIN)

    def __len__(self) -> int:
        return len(self._open)

    def all(self) -> list[Connection]:
        return list(self._open.values())

    def receive(self, ready: dict[object, int]) -> list[tuple[Connection, Request]]:
        if self._listener.fileno() in ready:
            self._accept()
        requests: list[tuple[Connection, Request]] = []
        for source, events in ready.items():
            if not (isinstance(source, int) and (connection := self._open.get(source))):
                continue
            try:
                if events & zmq.POLLOUT:
                    self._flush(connection)
                else:
                    sealed = connection.channel.receive()
                    if len(sealed) > 1:
                        raise BadMessage("A request must wait for the answer to the last.")
                    requests += [(connection, unseal(one, _REQUESTS)) for one in sealed]
            except EOFError:
                self._close(connection)
            except BadMessage as error:
                self.reply(connection, refusal(error))
                self._close(connection)
        return requests

    def reply(self, connection: Connection, reply: Reply) -> None:
        if connection.open:
            try:
                connection.unsent += frame(seal(reply))
            except BadMessage as error:
                connection.unsent += frame(seal(refusal(error)))
            self._flush(connection)

    def close(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._path)
        self._listener.close()
        for connection in list(self._open.values()):
            self._close(connection)

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                connection = Connection(self._listener.accept()[0])
                self._open[connection.fd] = connection
                self._poller.register(connection.fd, zmq.POLLIN)
                # Jobs run as the server's user, so nobody else may ask for one, not even root.
                if connection.uid != os.geteuid():
                    self.reply(connection, Refusal("unavailable", "This pool is another user's."))
                    self._close(connection)

    def _flush(self, connection: Connection) -> None:
        try:
            sent = connection.channel.socket.send(connection.unsent, socket.MSG_NOSIGNAL)
        except BlockingIOError:
            sent = 0
        except OSError:
            self._close(connection)
            return
        del connection.unsent[:sent]
        # A client that does not read its answers is not read from either.
        self._poller.modify(connection.fd, zmq.POLLOUT if connection.unsent else zmq.POLLIN)

    def _close(self, connection: Connection) -> None:
        if connection.open:
            connection.open = False
            self._poller.unregister(connection.fd)
            del self._open[connection.fd]
            connection.channel.close()

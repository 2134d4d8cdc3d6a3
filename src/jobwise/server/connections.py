"""Clients' connections. None can block the server: all reads and writes take what is there."""

import contextlib
import math
import os
import socket
import time
from collections import Counter, deque
from functools import cached_property

import msgspec
import zmq

from jobwise.model.errors import InvalidRequest, JobwiseError, NoRoom, UnknownJob
from jobwise.model.pool.queue import Credentials
from jobwise.model.units import MIB, format_size
from jobwise.system.names import group_name, user_name
from jobwise.system.procfs import peer_of
from jobwise.system.users import user_at
from jobwise.transport.framing import BadMessage, Channel, Envelope, frame, seal, unseal
from jobwise.transport.requests import Refusal, Reply, Request

MAX_CONNECTIONS = 500  # of one user to a shared pool
MAX_ACCEPTED_AT_ONCE = 200
MAX_ARRIVING = 512 * MIB  # of one user's requests
PATIENCE, SLOWEST = 10.0, MIB  # a request has that many seconds, and one more for each MiB
_REQUESTS = msgspec.msgpack.Decoder(Request)


def refusal(error: JobwiseError) -> Refusal:
    if isinstance(error, UnknownJob):
        return Refusal("unknown-job", error.message, error.hint)
    if isinstance(error, NoRoom):
        return Refusal("no-room", error.message, error.hint)
    if isinstance(error, InvalidRequest):
        return Refusal("invalid", error.message, error.hint)
    return Refusal("unavailable", error.message, error.hint)


class Connection:
    def __init__(self, connected: socket.socket, *, is_shared: bool) -> None:
        connected.setblocking(False)
        self.channel = Channel[Envelope](connected, Envelope)
        self.fd = connected.fileno()
        _, self.uid, self.gid = peer_of(connected)
        self.user = user_at(connected) if is_shared else None
        self.is_master = self.uid == os.geteuid()
        self.unsent = bytearray()
        self.open = True
        self.awaits_answer = False

    @cached_property
    def credentials(self) -> Credentials:
        others = [gid for gid in self.user.groups if gid != self.gid] if self.user else []
        return Credentials(
            self.uid, user_name(self.uid), group_name(self.gid), tuple(map(group_name, others))
        )

    @property
    def scope(self) -> str | None:
        """The user whose jobs "all" means. None in a personal pool, which has no others."""
        return user_name(self.uid) if self.user else None


class Connections:
    def __init__(self, path: str, poller: zmq.Poller, *, is_shared: bool) -> None:
        self._path, self._is_shared = path, is_shared
        self._counts = Counter[int]()  # by user
        self._poller = poller
        self._open: dict[int, Connection] = {}
        self._begun: dict[Connection, float] = {}  # since when a request has been arriving
        self._queued: dict[int, deque[tuple[Connection, Request]]] = {}  # by user
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(path)
        os.chmod(path, 0o666 if is_shared else 0o600)
        self._listener.listen(socket.SOMAXCONN)
        self._listener.setblocking(False)
        poller.register(self._listener.fileno(), zmq.POLLIN)

    def __len__(self) -> int:
        return len(self._open)

    @property
    def due(self) -> float:
        return 0 if self._queued else min(map(self._deadline, self._begun), default=math.inf)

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
                    requests += [(connection, one) for one in self._read(connection)]
            except EOFError:
                self._close(connection)
            except BadMessage as error:
                self.reply(connection, refusal(error))
                self._close(connection)
        for slow in [one for one in self._begun if self._deadline(one) <= time.monotonic()]:
            self.reply(slow, Refusal("unavailable", "The request took too long to arrive."))
            self._close(slow)
        return self._one_of_each_user(requests) if self._is_shared else requests

    def _one_of_each_user(
        self, arrived: list[tuple[Connection, Request]]
    ) -> list[tuple[Connection, Request]]:
        """The rest wait for later turns, so many commands get no more of the server than one."""
        for connection, request in arrived:
            self._queued.setdefault(connection.uid, deque()).append((connection, request))
        taken = [own.popleft() for own in self._queued.values()]
        self._queued = {uid: own for uid, own in self._queued.items() if own}
        return taken

    def _read(self, connection: Connection) -> list[Request]:
        sealed = connection.channel.receive()
        if len(sealed) + connection.awaits_answer > 1:
            raise BadMessage("A request must wait for the answer to the last.")
        connection.awaits_answer |= bool(sealed)
        if connection.channel.unfinished:
            self._begun.setdefault(connection, time.monotonic())
            own = (one.channel.unfinished for one in self._begun if one.uid == connection.uid)
            if sum(own) > MAX_ARRIVING:
                raise BadMessage(f"Over {format_size(MAX_ARRIVING)} of your requests are arriving.")
        else:
            self._begun.pop(connection, None)
        return [unseal(one, _REQUESTS) for one in sealed]

    def _deadline(self, connection: Connection) -> float:
        return self._begun[connection] + PATIENCE + connection.channel.unfinished / SLOWEST

    def reply(self, connection: Connection, reply: Reply) -> None:
        if connection.open:
            connection.awaits_answer = False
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
        for _ in range(MAX_ACCEPTED_AT_ONCE):
            try:
                connected = self._listener.accept()[0]
            except OSError:
                return
            try:
                connection = Connection(connected, is_shared=self._is_shared)
            except OSError:  # it has gone again
                connected.close()
                continue
            self._open[connection.fd] = connection
            self._counts[connection.uid] += 1
            self._poller.register(connection.fd, zmq.POLLIN)
            if objection := self._objection(connection):
                self.reply(connection, Refusal("unavailable", objection))
                self._close(connection)

    def _objection(self, connection: Connection) -> str | None:
        if connection.is_master:
            return None
        if not self._is_shared:  # its jobs run as the server's user, so not even root may ask
            return "This pool is another user's."
        if self._counts[connection.uid] > MAX_CONNECTIONS:
            return f"You already have {MAX_CONNECTIONS} commands connected to this pool."
        return None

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
            self._begun.pop(connection, None)
            self._counts[connection.uid] -= 1
            connection.channel.close()

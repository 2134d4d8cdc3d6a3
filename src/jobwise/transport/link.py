"""The ZeroMQ link between the server and its workers. Sending never blocks, and may drop."""

import contextlib
import logging
from collections.abc import Iterator

import msgspec
import zmq
from zmq.utils.monitor import parse_monitor_message

from jobwise.transport.envelope import Envelope, seal, unseal
from jobwise.transport.framing import MAX_MESSAGE_SIZE, BadMessage, decode
from jobwise.transport.orders import FromServer, FromWorker, Leave, Rejoin

LINGER_MS = 500
MAX_BATCH = 1000

_ENVELOPE = msgspec.msgpack.Decoder(Envelope)
log = logging.getLogger(__name__)


class _Link:
    def __init__(self, kind: int, pool: str, event: int) -> None:
        self._pool = pool
        self._context = zmq.Context()
        self._socket: zmq.Socket[bytes] = self._context.socket(kind)
        self._socket.setsockopt(zmq.MAXMSGSIZE, MAX_MESSAGE_SIZE)
        # Leases bound the traffic, so nothing need be dropped while a peer is connected.
        self._socket.set_hwm(0)
        self._monitor = self._socket.get_monitor_socket(event)

    def register(self, poller: zmq.Poller) -> None:
        poller.register(self._socket, zmq.POLLIN)
        poller.register(self._monitor, zmq.POLLIN)

    def close(self) -> None:
        self._socket.disable_monitor()
        self._context.destroy(linger=LINGER_MS)

    def _encode(self, message: object) -> bytes:
        return msgspec.msgpack.encode(seal(message, self._pool))

    def _events(self) -> Iterator[tuple[int, int]]:
        """Each monitored event, with the descriptor of its connection."""
        with contextlib.suppress(zmq.Again):
            while True:
                event = parse_monitor_message(self._monitor.recv_multipart(zmq.NOBLOCK))
                yield event["event"], event["value"]

    def _frames(self) -> Iterator[list[zmq.Frame]]:
        with contextlib.suppress(zmq.Again):
            for _ in range(MAX_BATCH):
                yield self._socket.recv_multipart(zmq.NOBLOCK, copy=False)


class ServerLink(_Link):
    """A peer is one connection of one worker."""

    def __init__(self, endpoint: str, pool: str) -> None:
        super().__init__(zmq.ROUTER, pool, zmq.EVENT_DISCONNECTED)
        self._decoder = msgspec.msgpack.Decoder(FromWorker)
        self._peers: dict[int, bytes] = {}
        self._socket.bind(endpoint)

    def receive(self) -> list[tuple[bytes, FromWorker | None]]:
        """Peers with their messages; None says that the peer has gone."""
        news: list[tuple[bytes, FromWorker | None]] = []
        news += [(self._peers.pop(fd), None) for _, fd in self._events() if fd in self._peers]
        for identity, *_, body in self._frames():
            peer = identity.bytes
            self._peers[int(body.get(zmq.SRCFD))] = peer
            try:
                news.append(
                    (peer, unseal(decode(_ENVELOPE, body.bytes), self._decoder, self._pool))
                )
            except BadMessage as error:
                log.warning("A worker was refused: %s", error)
                self.send(peer, Leave(str(error)))
        return news

    def send(self, peer: bytes, message: FromServer) -> None:
        self._socket.send_multipart([peer, self._encode(message)], zmq.NOBLOCK)

    def broadcast(self, message: FromServer) -> None:
        for peer in self._peers.values():
            self.send(peer, message)


class WorkerLink(_Link):
    def __init__(self, endpoint: str, pool: str) -> None:
        super().__init__(zmq.DEALER, pool, zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED)
        self._decoder = msgspec.msgpack.Decoder(FromServer)
        self.connected = False
        self._socket.connect(endpoint)

    def receive(self) -> list[FromServer]:
        """A new connection shows as a `Rejoin`."""
        news: list[FromServer] = []
        for event, _ in self._events():
            self.connected = event == zmq.EVENT_HANDSHAKE_SUCCEEDED
            news = [Rejoin()] if self.connected else []
        for *_, body in self._frames():
            try:
                news.append(unseal(decode(_ENVELOPE, body.bytes), self._decoder, self._pool))
            except BadMessage as error:
                news.append(Leave(str(error)))
        return news

    def send(self, message: FromWorker) -> None:
        if self.connected:
            self._socket.send(self._encode(message), zmq.NOBLOCK)

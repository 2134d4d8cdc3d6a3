"""ZeroMQ links between a hub and its spokes: the server and workers, or a job's nodes.

Sending never blocks, and may drop. Over TCP a link is encrypted, and each side proves its key.
"""

import contextlib
import enum
import logging
import struct
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

import msgspec
import zmq
from zmq.utils import z85

from jobwise.transport.framing import MAX_MESSAGE_SIZE, BadMessage, Envelope, decode, seal, unseal
from jobwise.transport.keys import Keys

LINGER_MS = 500
MAX_BATCH = 1000
HANDSHAKE_MS = 10_000
HEARTBEAT_MS = 3000
HEARTBEAT_TIMEOUT_MS = 15_000

T = TypeVar("T")
_ENVELOPE = msgspec.msgpack.Decoder(Envelope)
_REFUSALS = (
    zmq.EVENT_HANDSHAKE_FAILED_AUTH
    | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
    | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
)
log = logging.getLogger(__name__)


class Event(enum.Enum):
    CONNECTED = enum.auto()
    DISCONNECTED = enum.auto()
    REFUSED = enum.auto()  # something answered, but not with our keys


def tcp_endpoint(host: str, port: int | str) -> str:
    return f"tcp://[{host}]:{port}" if ":" in host else f"tcp://{host}:{port}"


class _Link(Generic[T]):
    def __init__(self, kind: int, pool: str, messages: Any, events: int) -> None:
        self._pool = pool
        self._decoder: msgspec.msgpack.Decoder[T] = msgspec.msgpack.Decoder(messages)
        self._context = zmq.Context()
        self._socket: zmq.Socket[bytes] = self._context.socket(kind)
        self._socket.setsockopt(zmq.MAXMSGSIZE, MAX_MESSAGE_SIZE)
        # Leases bound the traffic, so nothing need be dropped while a peer is connected.
        self._socket.set_hwm(0)
        self._monitor = self._socket.get_monitor_socket(events)
        self.sockets = [self._socket, self._monitor]  # to poll

    def close(self) -> None:
        self._socket.disable_monitor()
        self._context.destroy(linger=LINGER_MS)

    def _use_tcp(self, endpoint: str, *, heartbeats: bool) -> None:
        self._socket.setsockopt(zmq.IPV6, "[" in endpoint)
        self._socket.setsockopt(zmq.HANDSHAKE_IVL, HANDSHAKE_MS)
        if heartbeats:
            self._socket.setsockopt(zmq.HEARTBEAT_IVL, HEARTBEAT_MS)
            self._socket.setsockopt(zmq.HEARTBEAT_TIMEOUT, HEARTBEAT_TIMEOUT_MS)

    def _encode(self, message: object) -> bytes:
        return msgspec.msgpack.encode(seal(message, self._pool))

    def _decode(self, frame: zmq.Frame) -> T | BadMessage:
        try:
            return unseal(decode(_ENVELOPE, frame.bytes), self._decoder, self._pool)
        except BadMessage as error:
            return error

    def _events(self) -> Iterator[tuple[int, int]]:
        """Each monitored event, with the descriptor of its connection."""
        with contextlib.suppress(zmq.Again):
            while True:
                # As zmq_socket_monitor(3) has it. pyzmq's parser would import asyncio, at 20 ms.
                yield struct.unpack("=hi", self._monitor.recv_multipart(zmq.NOBLOCK)[0])

    def _frames(self) -> Iterator[list[zmq.Frame]]:
        with contextlib.suppress(zmq.Again):
            for _ in range(MAX_BATCH):
                yield self._socket.recv_multipart(zmq.NOBLOCK, copy=False)


class Hub(_Link[T]):
    """The end of a link that spokes connect to. A peer is one connection of one spoke."""

    def __init__(self, pool: str, messages: Any) -> None:
        super().__init__(zmq.ROUTER, pool, messages, zmq.EVENT_DISCONNECTED)
        self._peers: dict[int, bytes] = {}
        # One that left before its first message was read is noticed only when it is sent to.
        self._socket.setsockopt(zmq.ROUTER_MANDATORY, 1)
        self.unreachable: set[bytes] = set()  # for the next `receive` to report
        self._admitted: dict[bytes, bytes] = {}  # each key's label
        self._labels: dict[bytes, str] = {}  # by peer
        # ZeroMQ asks here whether to let a client's key in.
        self._gate: zmq.Socket[bytes] = self._context.socket(zmq.REP)
        self._gate.bind("inproc://zeromq.zap.01")
        self.sockets.append(self._gate)

    def bind_locally(self, endpoint: str) -> None:
        """Binds to a socket file in a private folder. It must come before `listen`."""
        self._socket.bind(endpoint)

    def listen(self, host: str, port: int, keys: Keys, *, heartbeats: bool) -> int:
        """Listens on TCP. Returns the port, which ZeroMQ chooses if it is 0."""
        endpoint = tcp_endpoint(host, port or "*")
        self._use_tcp(endpoint, heartbeats=heartbeats)
        self.admit(keys, "")
        self._socket.setsockopt(zmq.CURVE_SERVER, 1)
        self._socket.setsockopt_string(zmq.CURVE_SECRETKEY, keys.hub_secret or "")
        try:
            self._socket.bind(endpoint)
        except zmq.ZMQError as error:
            raise OSError(error.errno, zmq.strerror(error.errno or 0)) from error
        return int(self._socket.getsockopt_string(zmq.LAST_ENDPOINT).rpartition(":")[2])

    def admit(self, keys: Keys, label: str) -> None:
        self._admitted[z85.decode(keys.spoke_public)] = label.encode()

    def revoke(self, label: str) -> None:
        self._admitted = {key: one for key, one in self._admitted.items() if one != label.encode()}

    def label_of(self, peer: bytes) -> str:
        """The label of the key that a peer came in with. It is known until the next `receive`."""
        return self._labels.get(peer, "")

    def receive(self) -> list[tuple[bytes, T | BadMessage | Event]]:
        self._guard_gate()
        self._labels = {}
        gone = [self._peers.pop(fd) for _, fd in self._events() if fd in self._peers]
        if self.unreachable:
            gone += self.unreachable.difference(gone)
            self._peers = {fd: peer for fd, peer in self._peers.items() if peer not in gone}
            self.unreachable = set()
        news: list[tuple[bytes, T | BadMessage | Event]] = []
        for identity, *bodies in self._frames():
            if (peer := identity.bytes) not in gone:
                self._peers[int(bodies[0].get(zmq.SRCFD))] = peer
            self._labels[peer] = _label(bodies[0])
            news += [(peer, self._decode(body)) for body in bodies]
        return news + [(peer, Event.DISCONNECTED) for peer in gone]

    def send(self, peer: bytes, message: object) -> None:
        try:
            self._socket.send_multipart([peer, self._encode(message)], zmq.NOBLOCK)
        except zmq.ZMQError:
            self.unreachable.add(peer)

    def broadcast(self, message: object) -> None:
        for peer in self._peers.values():
            self.send(peer, message)

    def _guard_gate(self) -> None:
        with contextlib.suppress(zmq.Again):
            while True:
                version, request, _, address, _, _, *key = self._gate.recv_multipart(zmq.NOBLOCK)
                label = self._admitted.get(b"".join(key))
                if label is None:
                    log.warning("Refused %s, which has the wrong key", address.decode())
                status = b"400" if label is None else b"200"
                self._gate.send_multipart([version, request, status, b"", label or b"", b""])


def _label(frame: zmq.Frame) -> str:
    try:
        return str(frame.get("User-Id"))
    except zmq.ZMQError:  # it came through the local socket, where there are no keys
        return ""


class Spoke(_Link[T]):
    """The end of a link that connects to a hub, and again whenever the connection is lost."""

    def __init__(
        self, endpoint: str, pool: str, messages: Any, keys: Keys | None, *, heartbeats: bool
    ) -> None:
        events = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED | _REFUSALS
        super().__init__(zmq.DEALER, pool, messages, events)
        self.connected = False
        if keys:
            self._use_tcp(endpoint, heartbeats=heartbeats)
            self._socket.setsockopt(zmq.RECONNECT_IVL_MAX, 2000)
            self._socket.setsockopt(zmq.CONNECT_TIMEOUT, 3000)
            self._socket.setsockopt_string(zmq.CURVE_SERVERKEY, keys.hub_public)
            self._socket.setsockopt(zmq.CURVE_PUBLICKEY, keys.spoke_public)
            self._socket.setsockopt_string(zmq.CURVE_SECRETKEY, keys.spoke_secret)
        self._socket.connect(endpoint)

    def receive(self) -> list[T | BadMessage | Event]:
        before: list[T | BadMessage | Event] = []
        for event, _ in self._events():
            self.connected = event == zmq.EVENT_HANDSHAKE_SUCCEEDED
            lost = Event.REFUSED if event & _REFUSALS else Event.DISCONNECTED
            before.append(Event.CONNECTED if self.connected else lost)
        messages = [self._decode(body) for *_, body in self._frames()]
        # What a hub said as it left comes before its leaving.
        return [*before, *messages] if self.connected else [*messages, *before]

    def send(self, *messages: object) -> None:
        """Several arrive together, so that the hub can act on them at once."""
        if self.connected and messages:
            with contextlib.suppress(zmq.Again):
                self._socket.send_multipart(list(map(self._encode, messages)), zmq.NOBLOCK)

"""Typed messages over a byte stream, each with the protocol's version and its pool."""

import socket
import struct
from typing import Any, Generic, TypeVar

import msgspec

from jobwise.model.errors import JobwiseError
from jobwise.model.units import MIB, format_size

MAX_MESSAGE_SIZE = 256 * MIB
HEADER_SIZE = 4
_TOO_LARGE = f"A message is over the limit of {format_size(MAX_MESSAGE_SIZE)}."

T = TypeVar("T")
_encode = msgspec.msgpack.Encoder().encode
# Rises only when an older process would misread a message; a new field with a default does not.
PROTOCOL = 1


class BadMessage(JobwiseError):
    """The stream holds something other than our messages, and cannot be read further."""


def frame(message: object) -> bytes:
    body = _encode(message)
    if len(body) > MAX_MESSAGE_SIZE:
        raise BadMessage(_TOO_LARGE)
    return len(body).to_bytes(HEADER_SIZE) + body


def decode(decoder: msgspec.msgpack.Decoder[T], data: bytes | bytearray | msgspec.Raw) -> T:
    try:
        return decoder.decode(data)
    except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError) as error:
        raise BadMessage(f"A message is malformed: {error}.") from error


class FrameReader(Generic[T]):
    """Takes bytes as they come, and gives the messages that they complete."""

    def __init__(self, kind: Any) -> None:
        self._decoder = msgspec.msgpack.Decoder(kind)
        self._buffer = bytearray()

    @property
    def unfinished(self) -> int:
        """How many bytes await the rest of their message."""
        return len(self._buffer)

    def feed(self, data: bytes, *, lenient: bool = False) -> list[T]:
        """If `lenient`, stop at anything malformed, which then counts as unfinished."""
        self._buffer += data
        messages: list[T] = []
        try:
            while (message := self._next()) is not None:
                messages.append(message)
        except BadMessage:
            if not lenient:
                raise
        return messages

    def _next(self) -> T | None:
        buffer = self._buffer
        end = HEADER_SIZE + int.from_bytes(buffer[:HEADER_SIZE])
        if end > HEADER_SIZE + MAX_MESSAGE_SIZE:
            raise BadMessage(_TOO_LARGE)
        if len(buffer) < end:
            return None
        message: T = decode(self._decoder, buffer[HEADER_SIZE:end])
        del buffer[:end]
        return message


class Channel(Generic[T]):
    """A connected socket that receives messages of type T."""

    def __init__(self, connection: socket.socket, kind: Any) -> None:
        self.socket = connection
        self._reader = FrameReader[T](kind)

    def fileno(self) -> int:
        return self.socket.fileno()

    @property
    def unfinished(self) -> int:
        return self._reader.unfinished

    def limit_sending(self, seconds: float) -> None:
        """Make `send` raise OSError if the peer does not read. Receiving is as before."""
        self.socket.setsockopt(
            socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", int(seconds), 0)
        )

    def send(self, message: object) -> None:
        self.socket.sendall(frame(message), socket.MSG_NOSIGNAL)

    def receive(self, *, wait: bool = False) -> list[T]:
        """The messages that one read completes, perhaps none. EOFError once the peer has gone."""
        try:
            data = self.socket.recv(1 << 16, 0 if wait else socket.MSG_DONTWAIT)
        except BlockingIOError:
            return []
        except ConnectionError as error:
            raise EOFError from error
        if not data:
            raise EOFError
        return self._reader.feed(data)

    def send_with_file(self, message: object, fd: int) -> None:
        """Sends a short message together with a descriptor."""
        socket.send_fds(self.socket, [frame(message)], [fd])

    def receive_with_files(self) -> tuple[list[T], list[int]]:
        """As `receive`, but it waits."""
        try:
            data, fds, _, _ = socket.recv_fds(self.socket, 1 << 16, 1)
        except ConnectionError as error:
            raise EOFError from error
        if not data:
            raise EOFError
        return self._reader.feed(data), fds

    def close(self) -> None:
        self.socket.close()


class Envelope(msgspec.Struct, array_like=True):
    protocol: int
    pool: str  # empty from a client, whose socket already belongs to one pool
    body: msgspec.Raw


def seal(message: object, pool: str = "") -> Envelope:
    return Envelope(PROTOCOL, pool, msgspec.Raw(msgspec.msgpack.encode(message)))


def unseal(envelope: Envelope, decoder: msgspec.msgpack.Decoder[T], pool: str = "") -> T:
    if envelope.protocol != PROTOCOL:
        raise BadMessage(
            f"Two versions of jobwise met (protocols {envelope.protocol} and {PROTOCOL}).",
            "End the older server and worker with `kill`; running jobs are not affected.",
        )
    if envelope.pool != pool:
        raise BadMessage(f"A message for pool {envelope.pool!r} reached pool {pool!r}.")
    return decode(decoder, envelope.body)

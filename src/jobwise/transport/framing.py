"""Typed messages over a byte stream: four bytes of length, then MessagePack."""

import socket
from typing import Any, Generic, TypeVar

import msgspec

from jobwise.model.errors import JobwiseError
from jobwise.model.units import MIB, format_size

MAX_MESSAGE_SIZE = 256 * MIB
HEADER_SIZE = 4

T = TypeVar("T")
_encode = msgspec.msgpack.Encoder().encode


class BadMessage(JobwiseError):
    """The stream holds something other than our messages, and cannot be read further."""


def frame(message: object) -> bytes:
    body = _encode(message)
    return len(body).to_bytes(HEADER_SIZE) + body


class FrameReader(Generic[T]):
    """Takes bytes as they come, and gives the messages that they complete."""

    def __init__(self, kind: Any) -> None:
        self._decode = msgspec.msgpack.Decoder(kind).decode
        self._buffer = bytearray()

    @property
    def unfinished(self) -> int:
        """How many bytes await the rest of their message."""
        return len(self._buffer)

    def feed(self, data: bytes) -> list[T]:
        buffer, start = self._buffer, 0
        buffer += data
        messages: list[T] = []
        while len(buffer) - start >= HEADER_SIZE:
            body = start + HEADER_SIZE
            size = int.from_bytes(buffer[start:body])
            if size > MAX_MESSAGE_SIZE:
                raise BadMessage(f"A message is over the limit of {format_size(MAX_MESSAGE_SIZE)}.")
            if len(buffer) < body + size:
                break
            try:
                messages.append(self._decode(buffer[body : body + size]))
            except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError) as error:
                raise BadMessage(f"A message is malformed: {error}.") from error
            start = body + size
        del buffer[:start]
        return messages


class Channel(Generic[T]):
    """A connected socket that receives messages of type T."""

    def __init__(self, connection: socket.socket, kind: Any) -> None:
        self.socket = connection
        self._reader = FrameReader[T](kind)

    def fileno(self) -> int:
        return self.socket.fileno()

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

    def close(self) -> None:
        self.socket.close()

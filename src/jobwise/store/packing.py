"""Structs as the database's blobs."""

import zlib
from typing import TypeVar

import msgspec

_COMPRESS_ABOVE = 1024
_COMPRESSED = b"x"  # how zlib's output starts, and no MessagePack map or array does

T = TypeVar("T")


def pack(value: object) -> bytes:
    return compressed(msgspec.msgpack.encode(value))


def compressed(data: bytes) -> bytes:
    return zlib.compress(data, 1) if len(data) > _COMPRESS_ABOVE else data


def unpack(data: bytes, kind: type[T]) -> T:
    plain = zlib.decompress(data) if data.startswith(_COMPRESSED) else data
    return msgspec.msgpack.decode(plain, type=kind)

"""Every message travels with the version of the protocol, and the pool that it is meant for."""

from typing import TypeVar

import msgspec

from jobwise.transport.framing import BadMessage, decode

# Rises only when an older process would misread a message; a new field with a default does not.
PROTOCOL = 1

T = TypeVar("T")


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

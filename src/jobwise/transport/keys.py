"""The keys of an encrypted link, and the file that lets a worker join a pool with them."""

import hashlib
import re
import struct

import msgspec
import zmq
from zmq.utils import z85

from jobwise.model.base import Value
from jobwise.model.errors import InvalidRequest
from jobwise.transport.framing import PROTOCOL
from jobwise.transport.worker_settings import Invitation, Versioned

MAX_JOIN_FILE_SIZE = 4096
_KEY = re.compile(r"[0-9a-zA-Z.\-:+=^!/*?&<>()\[\]{}@%$#]{40}")


class Keys(Value, frozen=True):
    """A hub's keys, and the one secret that its spokes share. A spoke has no `hub_secret`."""

    hub_public: str
    spoke_secret: str
    hub_secret: str | None = None

    @classmethod
    def from_seed(cls, seed: bytes) -> "Keys":
        hub, spoke = (
            z85.encode(hashlib.sha256(seed + role).digest()) for role in (b"hub", b"spoke")
        )
        return cls(zmq.curve_public(hub).decode(), spoke.decode(), hub.decode())

    @property
    def spoke_public(self) -> bytes:
        return bytes(zmq.curve_public(self.spoke_secret.encode()))


def keys_of(invitation: Invitation) -> Keys:
    return Keys(invitation.server_key, invitation.key)


def read_invitation(path: str) -> Invitation:
    hint = "Copy it again from the machine that ran `jobwise server start --listen`."
    try:
        with open(path, "rb") as file:
            text = file.read(MAX_JOIN_FILE_SIZE).decode("utf-8-sig")
        protocol = msgspec.json.decode(text, type=Versioned).protocol
        if protocol != PROTOCOL:
            raise InvalidRequest(
                f"The pool speaks protocol version {protocol}, and this jobwise {PROTOCOL}.",
                "Install the same version of jobwise on both machines.",
            )
        invitation = msgspec.json.decode(text, type=Invitation)
        for key in (invitation.server_key, invitation.key):
            if not _KEY.fullmatch(key) or len(z85.decode(key)) != 32:
                raise ValueError(key)
    except OSError as error:
        raise InvalidRequest(f"Cannot read {path}: {error.strerror}.", hint) from error
    except InvalidRequest:
        raise
    except (msgspec.MsgspecError, ValueError, struct.error) as error:
        raise InvalidRequest(f"{path} is not a join file, or its key is damaged.", hint) from error
    return invitation

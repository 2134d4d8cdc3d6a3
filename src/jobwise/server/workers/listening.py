"""Opens the pool to other machines: its keys, its port, and the join file that holds both."""

import contextlib
import hashlib
import ipaddress
import os
import socket
from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from jobwise.model.errors import InvalidRequest, PoolUnavailable
from jobwise.model.pool.settings import Home
from jobwise.system.files import write_private
from jobwise.transport.framing import PROTOCOL
from jobwise.transport.keys import Keys, read_invitation
from jobwise.transport.link import Hub
from jobwise.transport.orders import FromWorker
from jobwise.transport.worker_settings import Invitation

_EVERY_ADDRESS = ("0.0.0.0", "::")


class Listener:
    def __init__(self, hub: Hub[FromWorker], home: Home, pool: str, host: str, port: int) -> None:
        """With port 0 it takes the one that it had last time, so that workers find it again."""
        self._secret = _secret(home)
        keys = Keys.from_seed(self._secret)
        former: Invitation | None = None
        with contextlib.suppress(InvalidRequest):
            former = read_invitation(home.join_file)
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            self.host = str(socket.getaddrinfo(host, None, family)[0][4][0])
            is_name = host != self.host and host != "localhost"
            if is_name and ipaddress.ip_address(self.host).is_loopback:  # as Debian names its host
                raise InvalidRequest(
                    f"Here {host} stands for {self.host}, which no other machine can reach.",
                    "Listen on 0.0.0.0, or on this machine's own address.",
                )
            self.port = 0
            if former and not port:
                with contextlib.suppress(OSError):
                    self.port = hub.listen(self.host, former.port, keys, heartbeats=True)
            self.port = self.port or hub.listen(self.host, port, keys, heartbeats=True)
        except OSError as error:
            where = f"{host}:{port}" if port else host
            raise InvalidRequest(
                f"Cannot listen on {where}: {error.strerror}.",
                "Give an address of this machine, and a free port.",
            ) from error
        self.name = socket.gethostname() if self.host in _EVERY_ADDRESS else self.host
        self._hub = hub
        self._invitation = invitation = Invitation(
            PROTOCOL, pool, home.path, self.name, self.port, keys.hub_public, keys.spoke_secret
        )
        if invitation != former:  # on a full disk, it must start all the same to delete jobs
            with _keeping(home.join_file):
                text = msgspec.json.format(msgspec.json.encode(invitation))
                write_private(home.join_file, text + b"\n")

    def invite(self, pilot: str) -> Invitation:
        """A pilot's invitation: the same each time, so that it can rejoin the next server."""
        keys = Keys.from_seed(self._secret + f"pilot {pilot}".encode())
        self._hub.admit(keys, pilot)
        return replace(self._invitation, key=keys.spoke_secret)

    def seed_for(self, lease: int) -> bytes:
        return hashlib.sha256(self._secret + b"lease %d" % lease).digest()


def _secret(home: Home) -> bytes:
    with _keeping(home.secret):
        if not os.path.exists(home.secret):
            write_private(home.secret, os.urandom(32), replace=False)
        with open(home.secret, "rb") as file:
            return file.read()


@contextlib.contextmanager
def _keeping(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise PoolUnavailable(f"Cannot keep the pool's key in {path}: {error.strerror}.") from error

"""Variables that tell PyTorch's workers where to meet, unless the job's owner has set them."""

import contextlib
import os
import socket
from collections.abc import Sequence

# Below the range from which Linux numbers outgoing connections, and below PyTorch's own defaults.
PORTS = range(20000, 29400)
MAX_PORTS_TRIED = 200
_TORCHRUN_MODULES = (b"torch.distributed.run", b"torch.distributed.launch")


class Port:
    """A TCP port that is free on this machine, and that no other job of any pool is given."""

    def __init__(self) -> None:
        self.number: int | None = None
        self._claim: socket.socket | None = None
        first = int.from_bytes(os.urandom(2))
        for step in range(MAX_PORTS_TRIED):
            number, claim = PORTS[(first + step) % len(PORTS)], socket.socket(socket.AF_UNIX)
            with contextlib.suppress(OSError), socket.socket() as trial:
                claim.bind(f"\0jobwise-port-{number}")  # such a name goes when its holder does
                trial.bind(("", number))
                self.number, self._claim = number, claim
                return
            claim.close()

    def release(self) -> None:
        if self._claim:
            self._claim.close()


def rendezvous(job: int, nodes: int, host: str, port: int | None) -> dict[bytes, bytes]:
    """Where the workers of `torch.distributed` meet. torchrun reads --x-y from PET_X_Y."""
    variables = {b"MASTER_ADDR": os.fsencode(host), b"PET_RDZV_ID": b"jobwise-%d" % job}
    if port:
        variables[b"MASTER_PORT"] = variables[b"PET_MASTER_PORT"] = b"%d" % port
    if nodes > 1:
        variables[b"PET_MASTER_ADDR"] = os.fsencode(host)
    return variables


def node_rank(place: int) -> dict[bytes, bytes]:
    return dict.fromkeys((b"NODE_RANK", b"PET_NODE_RANK"), b"%d" % place)


def is_torchrun(argv: Sequence[bytes]) -> bool:
    name = os.path.basename(argv[0]) if argv else b""
    if name.startswith(b"python") and b"-m" in argv[1:3]:
        return any(module in argv[2:4] for module in _TORCHRUN_MODULES)
    return name == b"torchrun"

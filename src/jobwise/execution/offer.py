"""What this machine has to offer a pool."""

import os
import re
import shutil
import socket

from jobwise.gpus.inventory import find_gpus
from jobwise.model.errors import InvalidRequest
from jobwise.model.pool.settings import NodeOffer
from jobwise.model.units import GIB
from jobwise.system.memory import usable_memory


def make_offer(name: str | None, cpus: int | None, gpus: str | None) -> NodeOffer:
    # A node's name goes into host files, and into the commands that mpirun makes of them.
    if name is not None and not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}", name):
        raise InvalidRequest(
            f"{name!r} cannot be a node's name.", "Use up to 63 letters, digits, dots and dashes."
        )
    return NodeOffer(
        name or socket.gethostname(),
        len(os.sched_getaffinity(0)) if cpus is None else cpus,
        usable_memory(),
        find_gpus(gpus),
        shutil.disk_usage("/tmp").total // GIB * GIB,
        os.uname().machine,
    )

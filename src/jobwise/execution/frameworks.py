"""Variables that fit PyTorch, OpenMP and Python to a job, unless its owner has set them."""

import contextlib
import os
import re
import socket
from collections.abc import Sequence

from jobwise.model.spec import JobSpec

# Below the range from which Linux numbers outgoing connections, and below PyTorch's own defaults.
PORTS = range(20000, 29400)
MAX_PORTS_TRIED = 200
_TORCHRUN_MODULES = (b"torch.distributed.run", b"torch.distributed.launch")
_WORKERS_OPTION = re.compile(rb"--nproc[-_]per[-_]node(?:=(.*))?")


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


def defaults(spec: JobSpec, cpus: int) -> dict[bytes, bytes]:
    """For any job. `cpus` are all that it has on this node."""
    variables = {b"PYTHONUNBUFFERED": b"1"}
    # MKL, OpenBLAS and PyTorch follow this one too. Their own variables would outrank a value
    # that the job's script gives it. A job file gets what its own scheduler would have set.
    if not spec.dialect and (threads := _threads(spec, cpus)):
        variables[b"OMP_NUM_THREADS"] = b"%d" % threads
    return variables


def rendezvous(
    spec: JobSpec, job: int, nodes: int, host: str, port: int | None
) -> dict[bytes, bytes]:
    """Where the workers of `torch.distributed` meet. torchrun reads --x-y from PET_X_Y."""
    variables = {b"MASTER_ADDR": os.fsencode(host), b"PET_RDZV_ID": b"jobwise-%d" % job}
    if port:
        variables[b"MASTER_PORT"] = variables[b"PET_MASTER_PORT"] = b"%d" % port
    if nodes > 1:
        variables[b"PET_MASTER_ADDR"] = os.fsencode(host)
        if is_torchrun(spec.argv[spec.launcher_words :]):
            variables[b"PET_NNODES"] = b"%d" % nodes
    return variables


def node_rank(place: int) -> dict[bytes, bytes]:
    return dict.fromkeys((b"NODE_RANK", b"PET_NODE_RANK"), b"%d" % place)


def is_torchrun(argv: Sequence[bytes]) -> bool:
    name = os.path.basename(argv[0]) if argv else b""
    if name.startswith(b"python") and b"-m" in argv[1:3]:
        return any(module in argv[2:4] for module in _TORCHRUN_MODULES)
    return name == b"torchrun"


def _threads(spec: JobSpec, cpus: int) -> int | None:
    """torchrun's workers share the CPUs. Where we cannot count them, it gives each one thread."""
    argv = spec.argv[spec.launcher_words :]
    if not is_torchrun(argv):
        return spec.resources.cpus
    workers = spec.env.get(b"PET_NPROC_PER_NODE", b"1")
    for word, following in zip(argv, (*argv[1:], b""), strict=True):
        if match := _WORKERS_OPTION.fullmatch(word):
            workers = match[1] or following
            break
    return max(cpus // int(workers), 1) if re.fullmatch(rb"[1-9]\d{0,5}", workers) else None

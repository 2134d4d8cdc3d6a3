"""The surroundings of a process: what can differ between a shell and a job."""

from jobwise.model.base import Value

UNLIMITED = -1


class Context(Value, frozen=True):
    """Holds secrets, in `env`: it is stored for its owner alone and never shown as it is."""

    host: str = ""
    cwd: bytes = b""
    env: dict[bytes, bytes] = {}
    limits: dict[str, int] = {}  # soft limits by name: "stack" is RLIMIT_STACK
    umask: int = 0o022
    cpus: tuple[int, ...] = ()  # the affinity mask

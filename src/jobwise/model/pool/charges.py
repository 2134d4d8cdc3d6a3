"""What jobs have held, for fair share and for `usage`."""

from jobwise.model.base import Value
from jobwise.model.pool.queue import Credentials


class Charge(Value, frozen=True):
    """Attempts of one job that ended together, or the sum of several such charges."""

    owner: Credentials
    start: float
    end: float
    cpu_seconds: float  # set aside for them, whether used or not
    gpu_seconds: float = 0
    memory_seconds: float = 0  # bytes asked for, times seconds
    attempts: int = 1
    job: int = 0
    account: str | None = None
    queue: str | None = None
    site: str | None = None  # what ran at a site does not count towards fair share

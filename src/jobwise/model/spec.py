"""`JobSpec`, the only description of a job, whichever way it came in.

Commands, paths and variables are bytes, as the kernel has them, so that none is ever altered.
"""

from typing import Literal

from jobwise.model.arrays import Array
from jobwise.model.base import Value
from jobwise.model.context import Context

DISCARD = b"/dev/null"
Until = Literal["completed", "ended"]


class Resources(Value, frozen=True):
    cpus: int = 1  # for each rank
    ranks: int | None = None
    memory: int | None = None  # bytes on each node
    time_limit: float | None = None  # seconds

    @property
    def total_cpus(self) -> int:
        return self.cpus * (self.ranks or 1)


class Dependency(Value, frozen=True):
    job: int
    until: Until = "completed"
    index: int | None = None  # one task of an array, rather than all of it


class JobSpec(Value, frozen=True):
    """In `argv`, `{index}` and `{item}` stand for an array task's own values.

    In `stdout` and `stderr`, `%j` is the job, `%a` the index and `%%` a percent sign. Relative
    paths start at `cwd`.
    """

    name: str
    argv: tuple[bytes, ...]
    cwd: bytes
    env: dict[bytes, bytes]
    submitter: Context  # the submitting shell; the job gets its limits and umask
    resources: Resources = Resources()
    stdout: bytes | None = None  # None: the attached `run`, else jobwise-ID.out
    stderr: bytes | None = None  # None: the attached `run`, else with stdout
    attach: str | None = None  # the socket at which `run` lends its standard streams
    array: Array | None = None
    after: tuple[Dependency, ...] = ()
    retries: int = 0
    retry_memory_factor: float | None = None  # how much more a retry gets after running out
    record: bool = True
    hold: bool = False

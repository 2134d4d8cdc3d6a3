"""What the scheduler wants done. The server commits all of it before it sends any of it."""

from dataclasses import dataclass, field

from jobwise.model.journal import Ended, Started
from jobwise.model.queue import Job, Lease


@dataclass(slots=True)
class Effects:
    jobs: dict[int, Job] = field(default_factory=dict)
    leases: dict[int, Lease] = field(default_factory=dict)
    released: list[int] = field(default_factory=list)
    attempts: list[tuple[int, int, str, Started | Ended]] = field(default_factory=list)
    """Job, lease, node and what happened."""
    assign: dict[int, Lease] = field(default_factory=dict)
    amend: dict[int, Lease] = field(default_factory=dict)


class JobFault(Exception):
    """Handling this job raised an error. The scheduler's state is then not to be trusted."""

    def __init__(self, job: int) -> None:
        super().__init__(job)
        self.job = job

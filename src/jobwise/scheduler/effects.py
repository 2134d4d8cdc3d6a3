"""What the scheduler wants done. The server commits all of it before it sends any of it."""

import copy
from dataclasses import dataclass, field, fields

from jobwise.model.pool.journal import Ended, Started
from jobwise.model.pool.queue import Charge, Job, Lease, Notice

Attempt = tuple[int, int, tuple[str, ...], Started | Ended]  # job, lease, nodes, what happened


@dataclass(slots=True)
class Effects:
    jobs: dict[int, Job] = field(default_factory=dict)
    leases: dict[int, Lease] = field(default_factory=dict)
    released: list[int] = field(default_factory=list)
    attempts: list[Attempt] = field(default_factory=list)
    unstarted: list[tuple[int, int, int]] = field(default_factory=list)  # job, position, lease
    notices: list[Notice] = field(default_factory=list)
    charges: list[Charge] = field(default_factory=list)
    faults: list[tuple[int, str, str]] = field(default_factory=list)  # who found it, device, reason
    # By lease and node.
    assign: dict[tuple[int, str], Lease] = field(default_factory=dict)
    amend: dict[tuple[int, str], Lease] = field(default_factory=dict)

    def take(self) -> "Effects":
        for job in self.jobs.values():
            self.notices += job.condor.notices
            job.condor.notices = []
        taken = copy.copy(self)
        for part in fields(self):
            setattr(self, part.name, type(getattr(taken, part.name))())
        return taken


class JobFault(Exception):
    """Handling this job raised an error. The scheduler's state is then not to be trusted."""

    def __init__(self, job: int) -> None:
        super().__init__(job)
        self.job = job

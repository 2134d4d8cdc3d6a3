"""Jobs that are handed to a site. Their leases hold tasks, and no share of any node."""

from collections.abc import Collection

from jobwise.model.evidence import Waiting
from jobwise.model.journal import Ended, Started
from jobwise.model.queue import Job, Lease


def nodes_of(entry: Started | Ended) -> tuple[str, ...]:
    if isinstance(entry, Started):
        return entry.nodes or ("",)
    return tuple(dict.fromkeys(step.node for step in (entry.step, *entry.others)))


def why_waiting(job: Job, leases: Collection[Lease]) -> Waiting:
    lease = max(leases, key=lambda lease: lease.id, default=None)
    if lease is None or not (lease.receipt or lease.remark):
        return Waiting("starting")
    where = f"at {job.site}" + (f", as its job {lease.receipt}" if lease.receipt else "")
    detail = f"{where}: {lease.remark}" if lease.remark else where
    return Waiting("site", detail=detail, stuck=lease.stuck)

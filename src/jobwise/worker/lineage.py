"""How a job in a private pool comes by its submitter's group, priorities and CPUs."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from jobwise.model.context import Context
from jobwise.model.settings import Runtime
from jobwise.system.groups import group_to_enter


class Lineage(NamedTuple):
    """How a keeper is started. By default it is the worker's own child."""

    spawner: str | None = None  # its socket
    group: str | None = None  # through `sg`, on another machine or once the spawner has gone


def lineage_for(submitter: Context, runtime: Runtime) -> Lineage:
    spawner = runtime.spawner(submitter.inheritance)
    return Lineage(spawner if os.path.exists(spawner) else None, group_to_enter(submitter))


def within_submitters_cpus(
    cores: tuple[int, ...], offered: Sequence[int], submitter: Context
) -> tuple[int, ...]:
    """A job's own pinning does not bind the jobs that it submits."""
    allowed = set(submitter.cpus)
    if allowed.issuperset(cores) or b"JOBWISE_JOB_ID" in submitter.env:
        return cores
    return tuple(core for core in offered if core in allowed) or cores

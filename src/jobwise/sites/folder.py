"""A consignment's folder, through which the node and the submitting machine tell each other all.

    *-order.json   the job, written once before it is submitted
    refused        the site seemed to refuse it, so it must not run even if it turns up
    N.claim        made once only: by the wrapper that runs task N, or empty, to take the task back
    N.back         it is to be taken back, where the node cannot see the claim
    N.ranks/       the steps of the ranks that srun started, until the wrapper has gathered them
    N.sample       the running step, with its stacks, from just before the time limit
    N.steps        how it ended
    N.over         what the site said when it was first seen to be over

N is the site's own index for the task. Every file appears whole or not at all.
"""

import contextlib
import os
from pathlib import Path
from typing import TypeVar

import msgspec

from jobwise.dialects.description import describe
from jobwise.model.base import Value
from jobwise.model.ranges import RangeSet
from jobwise.model.spec import Dialect, JobSpec
from jobwise.model.task import Task
from jobwise.system.files import write_private

T = TypeVar("T")

ORDER, SCRIPT, LAUNCHER, SHIMS = "jobwise-order.json", "jobwise-job.sh", "node.sh", "bin"
REFUSED = "refused"
PARCEL = "jobwise-record.zip"  # all of a task's files, where HTCondor has to carry them home


class Order(Value, frozen=True):
    """Holds secrets, in the spec."""

    job: int
    spec: JobSpec
    dialect: Dialect  # the site's
    tag: str
    tasks: RangeSet
    first_slot: int | None = None  # the site counts the tasks from here, if not by their indices
    items: dict[int, bytes] = {}
    rerun: bool = False
    carried: bool = False  # by HTCondor's file transfer, as the node may not see this folder

    @property
    def is_native(self) -> bool:
        """It is a script in the site's own dialect, so nothing need stand in for the site."""
        return self.spec.dialect == self.dialect and describe(self.dialect).script is not None

    def task(self, position: int) -> Task:
        return Task(self.spec, self.job, position, self.items.get(position))

    def slots(self) -> dict[int, int]:
        """By position."""
        array = self.spec.array
        if self.first_slot is not None or not array:
            return {p: slot for slot, p in enumerate(self.tasks, self.first_slot or 0)}
        return {position: array.index_at(position) for position in self.tasks}

    def key(self, slot: int) -> int | None:
        """Of that task in the site's listing."""
        return slot if self.spec.array or describe(self.dialect).numbers_every_job else None


class Claim(Value, frozen=True):
    at: float
    receipt: str
    nodes: tuple[str, ...]
    outputs: tuple[bytes, ...]
    cluster: str = ""  # Slurm's name for it


def parcel_of(folder: str, slot: int) -> str:
    return f"{folder}/{slot}.zip"


class Folder:
    def __init__(self, path: str) -> None:
        self.path = path

    def read(self, name: str, kind: type[T]) -> T | None:
        """None if it is missing, empty or null."""
        try:
            data = Path(self.path, name).read_bytes()
        except FileNotFoundError:
            return None
        return msgspec.json.decode(data, type=kind) if data not in (b"", b"null") else None

    def write(self, name: str, value: object, *, replace: bool = True) -> None:
        write_private(f"{self.path}/{name}", msgspec.json.encode(value), replace=replace)

    def names(self) -> set[str]:
        try:
            return set(os.listdir(self.path))
        except FileNotFoundError:
            return set()

    def remove(self, name: str) -> None:
        Path(self.path, name).unlink(missing_ok=True)

    def take_back(self, slot: int) -> bool:
        """True if the task has not started, and now never will."""
        with contextlib.suppress(FileExistsError):
            Path(self.path, f"{slot}.claim").touch(0o600, exist_ok=False)
        return self.is_taken_back(slot)

    def is_taken_back(self, slot: int) -> bool:
        return os.path.getsize(f"{self.path}/{slot}.claim") == 0

    def give_up_on(self, slot: int) -> bool:
        """As `take_back`, for a task that is to end unstarted, and not to wait again."""
        with contextlib.suppress(FileExistsError):
            self.write(f"{slot}.claim", None, replace=False)
        return self.read(f"{slot}.claim", Claim) is None

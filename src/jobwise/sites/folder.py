"""A submission's folder, through which the node and the submitting machine tell each other all.

    *-order.json   the job, written once before it is submitted
    refused        the site seemed to refuse it, so it must not run even if it turns up
    cancelled      which tasks the site was last told to cancel
    N.claim        made once only: by the wrapper that runs task N, or empty, to take the task back
    N.back         it is to be taken back, where the node cannot see the claim
    N.ranks/       the steps of the ranks that srun started, until the wrapper has gathered them
    N.live/        for questions to the running task and its ranks; see `live`
    N.vitals       its progress, and whether it is stuck
    N.sample       the running step, with its stacks, from just before the time limit
    N.steps        how it ended
    N.over         what the site said when it was first seen to be over

N is the site's own index for the task. Every file appears whole or not at all.

The shell scripts that start our code on a node hold no text of the user's: that is in the order.
They isolate Python from the job's variables, and the job then gets those just as they were.
"""

import contextlib
import os
import shlex
import sys
from pathlib import Path
from typing import TypeVar

import msgspec

from jobwise.dialects.description import describe
from jobwise.model.base import Value
from jobwise.model.job.spec import Dialect, JobSpec
from jobwise.model.job.task import Task
from jobwise.model.ranges import RangeSet
from jobwise.sites.commands import SHIMS_MARK
from jobwise.system import procfs
from jobwise.system.files import private_folder, write_private

T = TypeVar("T")

ORDER, SCRIPT, LAUNCHER, SHIMS = "jobwise-order.json", "jobwise-job.sh", "node.sh", "bin"
REFUSED = "refused"
CANCELLED = "cancelled"
ARCHIVE = "jobwise-record.zip"  # all of a task's files, where HTCondor has to carry them home
BASH = ("/bin/bash", "-p")  # which passes exported functions on, and reads no BASH_ENV
_SAVED = "JOBWISE_SAVED_LIBRARY_PATH"


class Order(Value, frozen=True):
    """What the wrapper at a site is to run. It holds secrets, in the spec."""

    job: int
    spec: JobSpec
    dialect: Dialect  # the site's
    tag: str
    tasks: RangeSet
    first_slot: int | None = None  # the site counts the tasks from here, if not by their indices
    items: dict[int, bytes] = {}
    rerun: bool = False
    carried: bool = False  # by HTCondor's file transfer, as the node may not see this folder
    retried: dict[int, int] = {}  # by position, the attempts so far

    @property
    def is_native(self) -> bool:
        """Whether it is a script in the site's own dialect, which needs no stand-ins."""
        return self.spec.dialect == self.dialect and describe(self.dialect).script is not None

    def task(self, position: int) -> Task:
        return Task(self.spec, self.job, position, self.items.get(position))

    def slots(self) -> dict[int, int]:
        """The site's number for each task, by position."""
        array = self.spec.array
        if self.first_slot is not None or not array:
            return {p: slot for slot, p in enumerate(self.tasks, self.first_slot or 0)}
        return {position: array.index_at(position) for position in self.tasks}

    def key(self, slot: int) -> int | None:
        """That task's key in the site's listing."""
        return slot if self.spec.array or describe(self.dialect).numbers_every_job else None


class TaskClaim(Value, frozen=True):
    at: float
    receipt: str
    nodes: tuple[str, ...]
    outputs: tuple[bytes, ...]
    cluster: str = ""  # Slurm's name for it


def archive_of(folder: str, slot: int) -> str:
    return f"{folder}/{slot}.zip"


class Folder:
    def __init__(self, path: str) -> None:
        self.path = path

    def read(self, name: str, kind: type[T]) -> T | None:
        """Reads a file of the folder; None if it is missing, empty or null."""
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
        """Withdraws a task. True if it has not started, and now never will."""
        with contextlib.suppress(FileExistsError):
            Path(self.path, f"{slot}.claim").touch(0o600, exist_ok=False)
        return self.is_taken_back(slot)

    def is_taken_back(self, slot: int) -> bool:
        return os.path.getsize(f"{self.path}/{slot}.claim") == 0

    def give_up_on(self, slot: int) -> bool:
        """As `take_back`, for a task that is to end unstarted, and not to wait again."""
        with contextlib.suppress(FileExistsError):
            self.write(f"{slot}.claim", None, replace=False)
        return self.read(f"{slot}.claim", TaskClaim) is None


def job_script(folder: str | None) -> bytes:
    """The script that the site runs. With no folder, the order is beside the script."""
    return _script("/bin/sh", "jobwise.sites.node", folder or "")


def write_srun(folder: str) -> None:
    """An `srun` for the job's PATH, and what it starts on each node."""
    shims = private_folder(f"{folder}/{SHIMS}")
    write_private(f"{shims}/{SHIMS_MARK.decode()}", b"")
    write_private(f"{shims}/srun", _script(" ".join(BASH), "jobwise.sites.srun", folder))
    os.chmod(f"{shims}/srun", 0o700)
    write_private(f"{folder}/{LAUNCHER}", _script(" ".join(BASH), "jobwise.sites.rank"))


def given_environment() -> dict[bytes, bytes]:
    """The environment as it was before the script, and before Python chose a locale."""
    env = procfs.environment("self")
    if (saved := env.pop(_SAVED.encode(), None)) is not None:
        env.pop(b"LD_LIBRARY_PATH", None)
        env |= {b"LD_LIBRARY_PATH": saved[1:]} if saved else {}
    return env


def _script(shell: str, module: str, *arguments: str) -> bytes:
    paths = [path for path in sys.path if os.path.isabs(path)]
    code = f"import sys; sys.path[:] = {paths!r}; from {module} import main; main()"
    lines = [f"#!{shell}"]
    # An interpreter from an environment module cannot start without its own.
    if libraries := os.environ.get("LD_LIBRARY_PATH"):
        lines.append(f'export {_SAVED}="${{LD_LIBRARY_PATH+=$LD_LIBRARY_PATH}}"')
        lines.append(f"export LD_LIBRARY_PATH={shlex.quote(libraries)}")
    command = shlex.join([sys.executable, "-I", "-X", "utf8", "-c", code, *arguments])
    return os.fsencode("\n".join([*lines, f'exec {command} "$@"', ""]))

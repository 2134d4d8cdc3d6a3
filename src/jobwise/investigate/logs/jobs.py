"""A job that is known only by the files that it left."""

from typing import NamedTuple

from jobwise.model.failure.outcomes import AttemptSummary
from jobwise.model.job.spec import Dialect


class SaidOfJob(NamedTuple):
    """What a scheduler or a workflow engine said of a job, and where."""

    source: str
    text: str
    line: int = 1


class LoggedJob(NamedTuple):
    id: str
    files: tuple[str, ...] = ()
    accounts: tuple[SaidOfJob, ...] = ()
    is_numbered: bool = False  # the id is a scheduler's, and no file's name
    record: str | None = None  # a record folder, a bundle or a core file, in place of the files
    # Whatever follows is known only where a scheduler or an engine has said it.
    title: str | None = None
    state: str | None = None
    status: int | None = None  # its exit status
    attempts: tuple[AttemptSummary, ...] = ()
    parameters: dict[str, str] = {}
    circumstances: dict[str, str] = {}
    notes: tuple[str, ...] = ()
    scheduler: Dialect | None = None
    user: str | None = None
    cpus: int = 1
    gpus: float = 0
    is_in: str | None = None  # a log of more than this job, whose scheduler may have ended them all

"""The public Python API."""

import contextlib
import os
import warnings
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import Literal, Self, TypedDict, Unpack, get_args

from jobwise.client.options import Options, Submission, Word, build_spec, seconds, whole
from jobwise.client.placing import begin_option
from jobwise.client.pool import Pool
from jobwise.client.preflight import misfit_text, preflight
from jobwise.investigate.explain import explanation
from jobwise.model.errors import InvalidRequest
from jobwise.model.failure.diagnosis import Diagnosis
from jobwise.model.ids import JobId, parse_job_id
from jobwise.model.job.spec import Dialect
from jobwise.model.pool.queue import State
from jobwise.model.pool.settings import Home
from jobwise.model.pool.status import JobStatus
from jobwise.model.secrets.hiding import hidden, sources_of
from jobwise.model.text import as_text
from jobwise.transport.requests import Action, Revision, Selection


class ResourceOptions(TypedDict, total=False):
    cpus: int | None
    ranks: int | None
    nodes: int | None
    gpus: float | str | None
    memory: str | int | None
    time: str | float | timedelta | None


class Job:
    """A job, or one task of an array. Get one from a `Client`."""

    def __init__(self, pool: Pool, job_id: JobId) -> None:
        self._pool = pool
        self._id = job_id

    def __str__(self) -> str:
        return self.id

    def __repr__(self) -> str:
        return f"<Job {self.id}>"

    @property
    def id(self) -> str:
        return str(self._id)

    def status(self) -> JobStatus:
        return self._pool.show(self._id)

    def wait(self, timeout: float | timedelta | None = None) -> JobStatus:
        """Wait until it has ended, or is held or can never start. May raise TimeoutError."""
        patience = None if timeout is None else seconds("timeout", timeout)
        if not self._pool.wait([self._id], patience).settled:
            raise TimeoutError(f"Job {self.id} has not ended after {patience} s.")
        return self.status()

    def why(self) -> Diagnosis:
        """Explain it, in whatever state it is."""
        return explanation(self._pool.evidence(self._id))

    def logs(self) -> str:
        """All that it has written so far: standard output, then standard error if kept apart."""
        files = self._pool.output_files(self._id)
        pieces: list[bytes] = []
        for file in files.stdout + files.stderr:
            with contextlib.suppress(OSError):
                pieces += self._pool.read_output(file)
        return as_text(b"".join(pieces))

    def cancel(self) -> bool:
        """Cancel it. Like `hold`, `release` and `rerun`, returns False if it changed nothing."""
        return self._change("cancel", "through the Python API")

    def hold(self) -> bool:
        return self._change("hold")

    def release(self) -> bool:
        return self._change("release")

    def rerun(self, *, failed: bool = False, **resources: Unpack[ResourceOptions]) -> bool:
        """Run it again; with `failed`, only the tasks that failed."""
        selection = Selection((self._id,), states=("failed",) if failed else ())
        return self._revise("rerun", selection, resources, Revision())

    def update(
        self,
        *,
        array_limit: int | None = None,
        place: Literal["first", "last"] | None = None,
        begin: str | datetime | timedelta | None = None,
        **resources: Unpack[ResourceOptions],
    ) -> bool:
        """As `jobwise update`. Returns False if the job has ended."""
        if place not in (None, "first", "last"):
            raise InvalidRequest(f'place is "first" or "last", not {place!r}.')
        array_limit = None if array_limit is None else whole("array_limit", array_limit)
        begins_at = None if begin is None else begin_option(begin)
        revision = Revision(None, array_limit, place, begins_at)
        return self._revise("update", Selection((self._id,)), resources, revision)

    def _revise(
        self, action: Action, selection: Selection, resources: ResourceOptions, revision: Revision
    ) -> bool:
        if unknown := resources.keys() - ResourceOptions.__annotations__.keys():
            raise TypeError(f"{action}() got an unexpected keyword argument {min(unknown)!r}")
        changed = self._pool.revise(action, selection, resources, revision)
        if changed.refusals:
            raise InvalidRequest(changed.refusals[0])
        return changed.tasks[0][1] > 0

    def _change(self, action: Action, detail: str | None = None) -> bool:
        return self._pool.change(action, Selection((self._id,)), detail)[0][1] > 0


class Client:
    """A pool, whose server starts on first use. `home` defaults to JOBWISE_HOME."""

    def __init__(self, home: str | os.PathLike[str] | None = None) -> None:
        self._pool = Pool(Home.locate(home))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Disconnect. Jobs go on."""
        self._pool.close()

    def submit(self, command: Sequence[Word], **options: Unpack[Options]) -> Job:
        """Queue a command. Its options are those of `submit`: docs/reference/python.md."""
        submission = build_spec(command, options, os.environb)
        return self._submit(submission, preflight(*submission))

    def submit_file(
        self,
        path: str | os.PathLike[str],
        *arguments: str,
        dialect: Dialect | None = None,
        **options: Unpack[Options],
    ) -> Job:
        """Queue a job file of any dialect. The options override its directives."""
        from jobwise.client.job_files import file_spec

        return self._submit(*file_spec(os.fspath(path), arguments, dialect, options, os.environb))

    def _submit(self, submission: Submission, notes: list[str]) -> Job:
        answer = self._pool.submit(*submission)
        if answer.unsatisfiable:
            notes.append(misfit_text(answer.unsatisfiable))
        for note in hidden((*notes, *answer.warnings), *sources_of(submission[0])):
            warnings.warn(note, stacklevel=3)
        return Job(self._pool, JobId(answer.job or 0))

    def job(self, job_id: str | int) -> Job:
        """The job with that id. Raises UnknownJob if there is none."""
        job = Job(self._pool, parse_job_id(job_id))
        job.status()
        return job

    def jobs(self, *, name: str | None = None, states: Iterable[State] = ()) -> list[JobStatus]:
        """Every job, oldest first, or those of that name and in those states."""
        chosen = tuple(states)
        if not set(chosen) <= set(get_args(State)):
            raise InvalidRequest(f"states must be a list, out of {', '.join(get_args(State))}.")
        return list(self._pool.all_listed(Selection(name=name, states=chosen)))

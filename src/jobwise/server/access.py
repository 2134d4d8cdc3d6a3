"""What a user of a shared pool may ask. The pool's own user may ask anything."""

from collections.abc import Iterable

from msgspec.structs import replace

from jobwise.model.errors import InvalidRequest
from jobwise.model.failure.evidence import Waiting
from jobwise.model.ids import JobId
from jobwise.model.pool.status import JobStatus, SurveyedJob
from jobwise.server.connections import Connection
from jobwise.server.pool_state import PoolState
from jobwise.system.names import user_name
from jobwise.transport import calls, requests
from jobwise.transport.requests import Request


def check_access(pool: PoolState, asker: Connection, request: Request) -> None:
    """Refuses what that user may not ask, and any kind of request that is not named here."""
    if asker.is_master:
        return
    match request:
        case (
            requests.Change(selection=selection)
            | requests.ShowResources(selection)
            | requests.FindJobs(selection)
        ):
            if selection.user not in (None, user_name(asker.uid)):
                raise InvalidRequest(f"Only root may change {selection.user}'s jobs.")
            _must_own(pool, asker, selection.ids)
        case (
            requests.LocateOutput(job) | requests.SignalJob(job) | requests.Explain(JobId() as job)
        ):
            _must_own(pool, asker, [job])
        case requests.ListOutcomes(ids):
            _must_own(pool, asker, ids)
        case requests.LocateAttempts(number):
            _must_own(pool, asker, [JobId(number)])
        case requests.Forward(question=calls.Exchange(lease=number)):
            lease = pool.scheduler.leases.by_id.get(number)
            _must_own(pool, asker, [JobId(lease.job)] if lease else [])
        case requests.Forward(question=calls.ReadFile()) | requests.Explain(None):
            pass  # the node reads it as the asker; the latest failure is the asker's own
        case requests.Submit() | requests.SubmitAll() | requests.Wait() | requests.ListJobs():
            pass
        case (
            requests.Show()
            | requests.ListFlawed()
            | requests.ListSites()
            | requests.AddSite()
            | requests.RemoveSite()
        ):
            pass
        case (
            requests.Survey()
            | requests.ListNodes()
            | requests.AskUsage()
            | requests.AskStatus(None)
        ):
            pass
        case _:
            raise InvalidRequest("Only root may manage a shared pool.")


def as_seen_by(asker: Connection, job: JobStatus) -> JobStatus:
    """A job as another user sees it: that it is queued and how large, but not what it does."""
    if asker.is_master or job.user == user_name(asker.uid):
        return job
    kept = {name: getattr(job, name) for name in _PUBLIC}
    return replace(JobStatus(job.id, job.name, job.state, "", job.submitted_at), **kept)


def survey_as_seen_by(asker: Connection, job: SurveyedJob) -> SurveyedJob:
    if asker.is_master or job.owner.uid == asker.uid:
        return job
    runs = (replace(run, cause=None, exit_code=None, signal=None) for run in job.runs)
    waiting = job.waiting and Waiting(job.waiting.reason, job.waiting.jobs)
    shown = SurveyedJob(job.id, job.name, job.owner, job.submitted_at, ("",), "", "", job.counts)
    kept = {name: getattr(job, name) for name in _PUBLIC_IN_SURVEY}
    return replace(shown, runs=tuple(runs), waiting=waiting, **kept)


_PUBLIC_IN_SURVEY = (
    "unstarted",
    "cancelled_at",
    "resources",
    "array",
    "awaiting",
    "queue",
    "account",
)
_PUBLIC = (
    *("started_at", "ended_at", "attempts", "nodes", "counts", "user", "queue", "site"),
    *("cpus", "ranks", "gpus", "memory_limit_bytes", "time_limit_s"),
)


def _must_own(pool: PoolState, asker: Connection, ids: Iterable[JobId]) -> None:
    for job_id in ids:
        if (owner := pool.find(job_id)[0].owner).uid != asker.uid:
            raise InvalidRequest(
                f"Job {job_id.job} is {owner.user}'s.", "`jobwise list` shows what others may see."
            )

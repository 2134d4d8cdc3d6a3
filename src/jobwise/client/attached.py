"""Runs a job with this process's streams or terminal: the core of `run` and `shell`."""

import contextlib
import signal
import time
from collections.abc import Callable, Iterator
from types import FrameType
from typing import NamedTuple

from msgspec.structs import replace

from jobwise.client.courier import Courier
from jobwise.client.exit_status import exit_status
from jobwise.client.lender import Lender
from jobwise.client.pool import Pool
from jobwise.client.preflight import misfit_text
from jobwise.investigate.explain import explanation
from jobwise.model.diagnosis import Diagnosis
from jobwise.model.errors import InvalidRequest
from jobwise.model.evidence import Evidence
from jobwise.model.ids import JobId
from jobwise.model.queue import FINISHED
from jobwise.model.spec import JobSpec
from jobwise.transport.requests import Selection

QUIET_WAIT = 1.0  # before we say why the job has not started
STUCK_PAUSE = 0.5

Say = Callable[[str], None]
Explain = Callable[[Diagnosis], None]


class Outcome(NamedTuple):
    status: int
    job: JobId | None  # None: interrupted before it was queued
    interrupted_by: int | None = None


class _Interrupted(BaseException):
    def __init__(self, number: int) -> None:
        self.number = number


def run_attached(
    pool: Pool,
    spec: JobSpec,
    items: tuple[bytes, ...] = (),
    *,
    say: Say,
    explain: Explain,
    on_queued: Callable[[JobId], None] | None = None,
    on_start: Callable[[JobId], None] | None = None,
    terminal: bool = True,
) -> Outcome:
    """Call it in the main thread: SIGINT, SIGTERM and SIGHUP cancel the job."""
    job = None
    try:
        with _interruptible(), Lender(pool.home, with_stdin=spec.array is None) as lender:
            spec = replace(spec, attach=lender.address)
            answer = pool.submit(spec, items, refuse_unsatisfiable=True)
            if answer.unsatisfiable:
                raise InvalidRequest(misfit_text(answer.unsatisfiable))
            job = queued = JobId(answer.job or 0)
            if on_queued:
                on_queued(job)
            lender.open(before_first=lambda: on_start(queued) if on_start else None)
            courier = Courier(pool, job.job, lender.input) if answer.listens else None
            _see_through(pool, job, lender, say)
            if courier:
                courier.flush()
            return _conclude(pool, job, explain)
    except _Interrupted as interruption:  # the keeper cancels a job whose `run` has gone
        return Outcome(128 + interruption.number, job, interruption.number)


@contextlib.contextmanager
def _interruptible() -> Iterator[None]:
    def interrupt(number: int, _: FrameType | None) -> None:
        raise _Interrupted(number)

    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    heeded = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, interrupt) for number in heeded}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _see_through(pool: Pool, job: JobId, lender: Lender, say: Say) -> None:
    try:
        progress, said = pool.wait([job], QUIET_WAIT), None
        while not set(progress.counts).issubset(FINISHED):
            is_waiting = progress.settled or not lender.has_lent
            if is_waiting and (reason := _why_waiting(pool, job)) and reason != said:
                say(said := reason)
            if progress.settled:  # held, or waiting for a job that is
                time.sleep(STUCK_PAUSE)
            progress = pool.wait([job])
    except _Interrupted as interruption:
        name = signal.Signals(interruption.number).name
        how = "with Ctrl-C" if name == "SIGINT" else f"when its `jobwise run` got {name}"
        pool.change("cancel", Selection((job,)), how, signal.SIGINT if name == "SIGINT" else None)
        if name == "SIGINT":
            say(f"Job {job} was cancelled.")
        raise


def _why_waiting(pool: Pool, job: JobId) -> str | None:
    evidence = pool.evidence(job, sample=False)
    if evidence.waiting is None or evidence.waiting.reason == "starting":
        return None
    summary = explanation(evidence).summary
    if evidence.waiting.reason == "unsatisfiable":  # by its requirements, known only now
        pool.change("cancel", Selection((job,)), "because no node could ever run it")
        raise InvalidRequest(summary)
    return summary


def _conclude(pool: Pool, job: JobId, explain: Explain) -> Outcome:
    status = pool.show(job)
    if (status.state, status.cause) == ("completed", "ok"):
        return Outcome(0, job)
    evidence = pool.evidence(job)
    explain(explanation(evidence))
    tasks = [evidence] if isinstance(evidence, Evidence) else [g.example for g in evidence.groups]
    return Outcome(next(filter(None, map(exit_status, tasks)), 0), job)

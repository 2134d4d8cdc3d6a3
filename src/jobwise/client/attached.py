"""Runs a job with this process's streams or terminal: the core of `run` and `shell`."""

import contextlib
import os
import signal
import time
from collections.abc import Callable, Iterator
from types import FrameType
from typing import NamedTuple

from msgspec.structs import replace

from jobwise.client.console import Console, own_terminal
from jobwise.client.exit_status import NO_STATUS, exit_status
from jobwise.client.pool import Pool
from jobwise.client.preflight import misfit_text
from jobwise.client.stream_relay import StreamRelay
from jobwise.client.stream_server import StreamServer
from jobwise.investigate.explain import explanation
from jobwise.model.errors import InvalidRequest
from jobwise.model.failure.diagnosis import Diagnosis
from jobwise.model.failure.evidence import Evidence
from jobwise.model.ids import JobId
from jobwise.model.job.spec import WITH_CTRL_C, JobSpec
from jobwise.model.pool.queue import FINISHED
from jobwise.transport.requests import Selection

QUIET_WAIT = 1.0  # before we say why the job has not started
STUCK_PAUSE = 0.5

Say = Callable[[str], None]
Explain = Callable[[Diagnosis], None]


class RunResult(NamedTuple):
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
) -> RunResult:
    """Runs a job with our streams. Main thread only: SIGINT, SIGTERM and SIGHUP cancel it.

    `on_start`, and `explain` for a crash in a shell, are called in other threads.
    """
    if spec.site.on:
        raise InvalidRequest(
            "jobwise cannot attach to a job at a site.", "Use `jobwise submit --on` instead."
        )
    # An HTCondor file names its own input, or has none.
    wants_terminal = terminal and not (spec.array or spec.stdin or spec.condor)
    spec = replace(spec, terminal=own_terminal() if wants_terminal else None)
    job = None
    try:
        with _interruptible():
            with contextlib.ExitStack() as lent:
                streams = 0, 1, 2
                if spec.terminal:
                    streams = lent.enter_context(Console(spec.terminal, explain)).streams
                source = lent.enter_context(StreamServer(streams, with_stdin=spec.array is None))
                spec = replace(spec, attach=source.address)
                answer = pool.submit(spec, items, refuse_unsatisfiable=True)
                if answer.unsatisfiable:
                    raise InvalidRequest(misfit_text(answer.unsatisfiable))
                for warning in answer.warnings:
                    say(warning)
                job = queued = JobId(answer.job or 0)
                if on_queued:
                    on_queued(job)
                source.open(before_first=lambda: on_start(queued) if on_start else None)
                relay = StreamRelay(pool, job.job, source) if answer.listens else None
                interruption = _see_through(pool, job, source, say)
                if relay and not interruption:
                    relay.flush()
            if interruption:
                return _cancelled(job, interruption, say)
            if relay and relay.failure:
                say(f"Some of the output of job {job} was lost: {relay.failure.strerror}.")
                return RunResult(NO_STATUS, job)
            return _conclude(pool, job, spec, say, explain)
    except _Interrupted as error:  # the keeper cancels a job whose `run` has gone
        return RunResult(128 + error.number, job, error.number)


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


def _see_through(pool: Pool, job: JobId, source: StreamServer, say: Say) -> int | None:
    """Returns the signal that cut it short, if one did."""
    try:
        progress, said = pool.wait([job], QUIET_WAIT), None
        while not set(progress.counts).issubset(FINISHED):
            is_waiting = progress.settled or not source.has_lent
            if is_waiting and (reason := _why_waiting(pool, job)) and reason != said:
                say(said := reason)
            if progress.settled:  # held, or waiting for a job that is
                time.sleep(STUCK_PAUSE)
            progress = pool.wait([job])
    except _Interrupted as interruption:
        name = signal.Signals(interruption.number).name
        how = WITH_CTRL_C if name == "SIGINT" else f"when its `jobwise run` got {name}"
        pool.change("cancel", Selection((job,)), how, signal.SIGINT if name == "SIGINT" else None)
        return interruption.number
    return None


def _cancelled(job: JobId, number: int, say: Say) -> RunResult:
    if number == signal.SIGINT:
        say(f"Job {job} was cancelled.")
    return RunResult(128 + number, job, number)


def _why_waiting(pool: Pool, job: JobId) -> str | None:
    evidence = pool.evidence(job, sample=False)
    if evidence.waiting is None or evidence.waiting.reason == "starting":
        return None
    summary = explanation(evidence).summary
    if evidence.waiting.reason == "unsatisfiable":  # by its requirements, known only now
        pool.change("cancel", Selection((job,)), "because no node could ever run it")
        raise InvalidRequest(summary)
    return summary


def _conclude(pool: Pool, job: JobId, spec: JobSpec, say: Say, explain: Explain) -> RunResult:
    status = pool.show(job)
    if (status.state, status.cause) == ("completed", "ok"):
        return RunResult(0, job)
    evidence = pool.evidence(job)
    if spec.terminal and isinstance(evidence, Evidence) and evidence.steps:
        step = evidence.steps[0]
        if step.stop and step.stop.detail == WITH_CTRL_C:
            # The key went to the job's terminal, so a script that is running us has yet to hear.
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            os.killpg(os.getpgrp(), signal.SIGINT)
            return _cancelled(job, signal.SIGINT, say)
        if spec.is_shell and not (step.stop or step.lost or step.launch_failure or step.signal):
            return RunResult(exit_status(evidence), job)  # its user saw all that happened in it
    explain(explanation(evidence))
    tasks = [evidence] if isinstance(evidence, Evidence) else [g.example for g in evidence.groups]
    return RunResult(next(filter(None, map(exit_status, tasks)), 0), job)

"""`jobwise run`."""

import os
import signal
import stat
import time
from types import FrameType
from typing import Any

import click
from msgspec.structs import replace

from jobwise.cli.job_options import TAKES_A_COMMAND, TakesAJob, job_options, spec_from
from jobwise.cli.outcome import exit_status, interrupted, report
from jobwise.cli.targets import open_pool
from jobwise.cli.terminal import say, warn
from jobwise.client.courier import Courier
from jobwise.client.lender import Lender
from jobwise.client.pool import Pool
from jobwise.client.preflight import misfit_text
from jobwise.investigate.explain import explanation
from jobwise.model.errors import InvalidRequest
from jobwise.model.evidence import Evidence
from jobwise.model.ids import JobId
from jobwise.model.queue import FINISHED
from jobwise.transport.requests import Selection

QUIET_WAIT = 1.0  # before we say why the job has not started
STUCK_PAUSE = 0.5


class _Interrupted(BaseException):
    def __init__(self, number: int) -> None:
        self.number = number


@click.command("run", cls=TakesAJob, context_settings=TAKES_A_COMMAND)
@job_options
def command(**flags: Any) -> int:
    """Run a command or a job file through the queue, and explain it if it fails.

    Its input and output are this shell's, and Ctrl-C cancels it. The exit status is the job's:
    128+N for signal N, 124 at the time limit, 125 if jobwise could not run it.

    \b
    Examples:
      jobwise run -- ./heat mesh.h5
      jobwise run --memory 2G --time 10m -- python train.py
    """
    (spec, items), warnings = spec_from(flags, attached=True)
    pool = open_pool()
    if spec.retries and stat.S_ISFIFO(os.fstat(0).st_mode):
        warnings.append("A retry gets only what earlier attempts have left of a pipe on stdin.")
    for warning in warnings:
        warn(warning)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _interrupt)
    try:
        with Lender(pool.home, with_stdin=spec.array is None) as lender:
            spec = replace(spec, attach=lender.address)
            answer = pool.submit(spec, items, refuse_unsatisfiable=True)
            if answer.unsatisfiable:
                raise InvalidRequest(misfit_text(answer.unsatisfiable))
            job = JobId(answer.job or 0)
            courier = Courier(pool, job.job, lender.input) if answer.listens else None
            _see_through(pool, job, lender)
            if courier:
                courier.flush()
            return _conclude(pool, job)
    except _Interrupted as interruption:  # the keeper cancels a job whose `run` has gone
        return interrupted(interruption.number)


def _interrupt(number: int, _: FrameType | None) -> None:
    raise _Interrupted(number)


def _see_through(pool: Pool, job: JobId, lender: Lender) -> None:
    try:
        progress, said = pool.wait([job], QUIET_WAIT), None
        while not set(progress.counts).issubset(FINISHED):
            if progress.settled or not lender.has_lent:
                said = _say_why_waiting(pool, job, said)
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


def _say_why_waiting(pool: Pool, job: JobId, said: str | None) -> str | None:
    evidence = pool.evidence(job, sample=False)
    if evidence.waiting is None or evidence.waiting.reason == "starting":
        return said
    summary = explanation(evidence).summary
    if evidence.waiting.reason == "unsatisfiable":  # by its requirements, known only now
        pool.change("cancel", Selection((job,)), "because no node could ever run it")
        raise InvalidRequest(summary)
    if summary != said:
        say(summary)
    return summary


def _conclude(pool: Pool, job: JobId) -> int:
    status = pool.show(job)
    if (status.state, status.cause) == ("completed", "ok"):
        return 0
    evidence = pool.evidence(job)
    report(explanation(evidence))
    tasks = [evidence] if isinstance(evidence, Evidence) else [g.example for g in evidence.groups]
    return next(filter(None, map(exit_status, tasks)), 0)

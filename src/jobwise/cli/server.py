"""`jobwise server`."""

import time

import click
import msgspec

from jobwise.cli.targets import open_pool
from jobwise.cli.terminal import json_option, print_json, say
from jobwise.model.errors import PoolUnavailable
from jobwise.model.settings import Runtime, ServerSettings
from jobwise.model.status import ServerStatus
from jobwise.model.text import counted, one_line
from jobwise.model.units import parse_duration
from jobwise.model.validation import MAX_CPUS
from jobwise.render.jobs import counts_text
from jobwise.system.files import is_locked
from jobwise.transport.discovery import read_owner
from jobwise.transport.requests import AskStatus, Status, Stopping, StopServer

PATIENCE = 60.0


@click.group("server")
def command() -> None:
    """Start, stop or look at the pool's server.

    Any command starts one when it needs one, so this is seldom necessary.
    """


@command.command()
@click.option(
    "--cpus",
    type=click.IntRange(0, MAX_CPUS),
    metavar="N",
    help="How many CPUs jobs may use; 0 runs none. [default: all]",
)
@click.option("--idle-time", metavar="TIME", help="Leave after this long idle. [default: stay]")
@click.option("--take-over", is_flag=True, help="Take the pool from a host that is gone.")
def start(cpus: int | None, idle_time: str | None, take_over: bool) -> None:
    """Start the server, or give a running one these settings.

    \b
    Example:
      jobwise server start --cpus 8
    """
    settings = ServerSettings(cpus, None if idle_time is None else parse_duration(idle_time))
    pool = open_pool()
    if take_over or not pool.is_running():
        pool.start(settings, take_over=take_over)
    answer = pool.ask(AskStatus(settings), Status)
    deadline = time.monotonic() + PATIENCE
    while not answer.ready:
        if time.monotonic() > deadline:
            raise PoolUnavailable("The local worker did not start.", f"See {pool.home.log}.")
        time.sleep(0.01)
        answer = pool.ask(AskStatus(), Status)
    say(_summary(answer.status))


@command.command()
@click.option("--cancel-jobs", is_flag=True, help="Cancel the jobs that are running.")
def stop(cancel_jobs: bool) -> None:
    """Stop the server. Jobs that wait stay queued until it next starts.

    \b
    Example:
      jobwise server stop --cancel-jobs
    """
    pool = open_pool()
    # A server that was killed leaves its claim, and perhaps a worker and jobs: see to them too.
    if (owner := read_owner(pool.home)) is None:
        say("No server is running.")
        return
    queued = pool.ask(StopServer(cancel_jobs), Stopping).queued
    deadline = time.monotonic() + 1
    while is_locked(Runtime(owner.runtime).server_lock) and time.monotonic() < deadline:
        time.sleep(0.005)
    remark = f" Still queued, until the next command: {counted(queued, 'job')}." if queued else ""
    say(f"The server has stopped.{remark}")


@command.command()
@json_option
def status(as_json: bool) -> None:
    """Say whether the server is running. Does not start it.

    \b
    Example:
      jobwise server status --json
    """
    pool = open_pool()
    found = pool.ask_if_running(AskStatus(), Status)
    current = found.status if found else ServerStatus(running=False, home=pool.home.path)
    if as_json:
        print_json(msgspec.structs.asdict(current))
    else:
        print(one_line(_summary(current)))
        if current.jobs:
            print(f"Jobs: {counts_text(current.jobs)}.")


def _summary(status: ServerStatus) -> str:
    if not status.running:
        return f"No server is running for the pool in {status.home}."
    return (
        f"The server is running (pid {status.pid}) with {counted(status.cpus or 0, 'CPU')}, "
        f"for the pool in {status.home}."
    )

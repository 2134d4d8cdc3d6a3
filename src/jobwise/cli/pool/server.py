"""`jobwise server`."""

import grp
import os
import pwd
import re
import time
from collections.abc import Callable, Collection, Iterator
from typing import TextIO

import click
import msgspec

from jobwise.cli.targets import open_pool
from jobwise.cli.terminal import json_option, pid_file_option, print_json, say, warn
from jobwise.client.pool import Pool
from jobwise.client.starter import share
from jobwise.model.errors import InvalidRequest
from jobwise.model.job.validation import MAX_CPUS
from jobwise.model.pool.policy import DEFAULT, Account, Reservation
from jobwise.model.pool.policy_file import read_policy
from jobwise.model.pool.settings import LOST_AFTER, SHARED_HOME, Home, Runtime, ServerSettings
from jobwise.model.pool.status import ServerStatus
from jobwise.model.text import counted, one_line
from jobwise.model.units import parse_duration
from jobwise.render.jobs import counts_text
from jobwise.scheduler.placing.placement import matches
from jobwise.system.files import is_locked
from jobwise.transport import requests
from jobwise.transport.discovery import read_owner


@click.group("server")
def command() -> None:
    """Start, stop or look at the pool's server.

    Any command starts one when it needs one, so this is seldom necessary.

    \b
    Example:
      jobwise server status
    """


@command.command()
@click.option(
    "--cpus",
    type=click.IntRange(0, MAX_CPUS),
    metavar="N",
    help="How many CPUs jobs may use; 0 runs none. [default: all]",
)
@click.option("--gpus", metavar="LIST", help="Which cards, as in 0,1 or `none`. [default: all]")
@click.option("--listen", metavar="HOST[:PORT]", help="Let other machines join, with a join file.")
@click.option("--lost-after", metavar="TIME", help="Give up on a silent node's jobs. [default: 5m]")
@click.option("--idle-time", metavar="TIME", help="Leave after this long idle. [default: stay]")
@click.option("--take-over", is_flag=True, help="Take the pool from a host that is gone.")
@click.option("--shared", is_flag=True, help="As root: serve every user of this machine.")
@pid_file_option
def start(
    cpus: int | None,
    gpus: str | None,
    listen: str | None,
    lost_after: str | None,
    idle_time: str | None,
    take_over: bool,
    shared: bool,
    pid_file: TextIO | None,
) -> None:
    """Start the server, or give a running one these settings.

    \b
    Examples:
      jobwise server start --cpus 8
      jobwise server start --listen 0.0.0.0:7070
      sudo jobwise server start --shared
    """
    settings = ServerSettings(
        cpus,
        gpus,
        None if idle_time is None else parse_duration(idle_time),
        None if listen is None else parse_address(listen),
        LOST_AFTER if lost_after is None else parse_duration(lost_after),
    )
    if shared:
        os.environ.setdefault("JOBWISE_HOME", SHARED_HOME)
    pool = open_pool()
    if shared and not pool.home.is_shared:
        if pool.is_running():
            raise InvalidRequest("The server is running for you alone.", "Stop it first.")
        share(pool.home)
    if take_over or not pool.is_running():
        pool.start(settings, take_over=take_over)
    status = pool.configure(settings).status
    if pid_file:
        print(status.pid, file=pid_file)
    say(_summary(status))
    _voice_doubts(pool)
    if listen is not None:
        say("Copy this file, which is secret, to each machine, for `jobwise worker start --join`:")
        print(status.join_file)


@command.command()
def reload() -> None:
    """Read pool.toml again. With an error in it, the old policy stays.

    \b
    Example:
      jobwise server reload
    """
    pool = open_pool()
    pool.ask(requests.Reload(), requests.Status)
    is_there = os.path.exists(pool.home.policy)
    say(
        f"Read {pool.home.policy}."
        if is_there
        else f"There is no {pool.home.policy}, so the default policy holds."
    )
    _voice_doubts(pool)


def _voice_doubts(pool: Pool) -> None:
    if os.path.exists(pool.home.policy):
        nodes = [node.name for node in pool.ask(requests.ListNodes(), requests.NodeListing).nodes]
        for doubt in doubts(pool.home.policy, nodes):
            warn(f"pool.toml: {doubt}")


def parse_address(text: str) -> tuple[str, int]:
    word = text.removeprefix("tcp://")
    match = re.fullmatch(r"(?:\[([0-9a-fA-F:]+)\]|([\w.*-]*))(?::([0-9]{1,5}))?", word)
    if word.isdecimal():
        return parse_address(f":{word}")
    if not match or int(match[3] or 0) > 65535:
        raise InvalidRequest(f"{text!r} is not an address.", "Write it like 0.0.0.0:7070.")
    host = match[1] or match[2]
    return "0.0.0.0" if host in ("", "*") else host, int(match[3] or 0)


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
    queued = pool.ask(requests.StopServer(cancel_jobs), requests.Stopping).queued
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
    found = pool.ask_if_running(requests.AskStatus(), requests.Status)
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
        f"for the {'shared ' if Home(status.home or '').is_shared else ''}pool in {status.home}."
    ) + (f" It listens on {status.address}." if status.address else "")


def doubts(path: str, nodes: Collection[str]) -> Iterator[str]:
    policy = read_policy(path)
    lists: dict[str, Account | Reservation] = {
        f"{section}.{name}": entry
        for section in ("accounts", "queues", "reservations")
        for name, entry in getattr(policy, section).items()
    }
    for section, look_up in (("users", pwd.getpwnam), ("groups", grp.getgrnam)):
        named = [(f"{section}.{name}", name) for name in getattr(policy, section)]
        named += [(key, name) for key, entry in lists.items() for name in getattr(entry, section)]
        for key, name in named:
            if key != f"{section}.{DEFAULT}" and not _is_known(name, look_up):
                yield f"{key}: This machine has no {section[:-1]} {name}."
    patterns = [("nodes", pattern) for pattern in policy.nodes]
    patterns += [(key, one) for key, entry in lists.items() for one in getattr(entry, "nodes", ())]
    for key, pattern in patterns:
        if nodes and not any(matches(node, (pattern,)) for node in nodes):
            yield f"{key}: No node matches {pattern}."
    for name, reservation in policy.reservations.items():
        if reservation.end <= time.time():
            yield f"reservations.{name}: It is over."
        for account in reservation.accounts:
            entry = policy.accounts.get(account, Account())
            if not (entry.users or entry.groups):
                yield (
                    f"reservations.{name}: Anyone may name the account {account}, "
                    f"until [accounts.{account}] lists its users or groups."
                )


def _is_known(name: str, look_up: Callable[[str], object]) -> bool:
    try:
        look_up(name)
    except (KeyError, ValueError):
        return name.isdecimal()  # one with no entry goes by its number
    return True

"""`jobwise worker`."""

import os
from collections.abc import Callable
from typing import TextIO, TypeVar

import click

from jobwise.cli.targets import open_pool
from jobwise.cli.terminal import pid_file_option, say
from jobwise.client import workers
from jobwise.model.failure.outcomes import card_on
from jobwise.model.job.validation import MAX_CPUS
from jobwise.model.text import as_text
from jobwise.transport.orders import Drain

F = TypeVar("F", bound=Callable[..., object])


def _named(command: F) -> F:
    option = click.option("--name", "flagged", metavar="NAME", hidden=True)  # as for `start`
    return click.argument("name", required=False)(option(command))


@click.group("worker")
def command() -> None:
    """Add a machine to the pool, or take one out.

    \b
    Example:
      jobwise worker start --join join.json
    """


@command.command()
@click.option("--join", metavar="FILE", help="From `server start --listen`. [default: this pool]")
@click.option("--name", metavar="NAME", help="The node's name. [default: the host's]")
@click.option(
    "--cpus",
    type=click.IntRange(1, MAX_CPUS),
    metavar="N",
    help="How many CPUs jobs may use. [default: all]",
)
@click.option("--gpus", metavar="LIST", help="Which cards, as in 0,1 or `none`. [default: all]")
@pid_file_option
def start(
    join: str | None, name: str | None, cpus: int | None, gpus: str | None, pid_file: TextIO | None
) -> None:
    """Start a worker on this machine, and return once it has joined.

    It also resizes a worker that is running, or puts a drained one back to work.

    \b
    Example:
      jobwise worker start --join join.json --cpus 16
    """
    joined, pid = workers.start_worker(open_pool(), name, cpus, gpus, join)
    if pid_file:
        print(pid, file=pid_file)
    say(f"{joined} has joined the pool.")


@command.command()
@_named
@click.option("--reason", metavar="TEXT", help="For `nodes` to show.")
@click.option("--gpu", "card", metavar="ID", help="Only this card.")
def drain(name: str | None, flagged: str | None, reason: str | None, card: str | None) -> None:
    """Let a node finish its jobs and take no more. Without NAME, this machine's.

    \b
    Examples:
      jobwise worker drain gpu3
      jobwise worker drain gpu3 --gpu 1 --reason "fan is loud"
    """
    order = Drain(reason=as_text(os.fsencode(reason or "by `jobwise worker drain`")), card=card)
    drained = workers.drain_worker(open_pool(), name or flagged, order)
    drained = drained if card is None else card_on(drained, card)
    say(f"{drained} takes no more jobs, until `jobwise worker start` is run there.")


@command.command()
@_named
@click.option("--cancel-jobs", is_flag=True, help="Cancel the jobs that are running there.")
def stop(name: str | None, flagged: str | None, cancel_jobs: bool) -> None:
    """Take a node out of the pool. Without NAME, this machine's.

    \b
    Example:
      jobwise worker stop gpu3
    """
    stopped = workers.drain_worker(
        open_pool(), name or flagged, Drain(then_leave=True), cancel_jobs=cancel_jobs
    )
    say(f"{stopped} has left the pool.")

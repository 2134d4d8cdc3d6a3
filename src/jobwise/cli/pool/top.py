"""`jobwise top`."""

import contextlib
import os
import select
import sys
import termios
import tty
from collections.abc import Iterator

import click

from jobwise.cli.targets import open_pool
from jobwise.cli.terminal import json_option, print_json, use_color
from jobwise.client.pool import Pool
from jobwise.model.pool.queue import State
from jobwise.model.pool.status import JobStatus
from jobwise.render.overview import Overview, overview_json, overview_text
from jobwise.transport.requests import AskStatus, ListNodes, NodeListing, Selection, Status

MAX_JOBS = 100  # of each kind
HEIGHT_WITHOUT_TERMINAL = 60


@click.command("top")
@click.option("--once", is_flag=True, help="Print it once, as is done without a terminal.")
@click.option(
    "--interval",
    type=click.FloatRange(0.1, 3600),
    default=2,
    metavar="SECONDS",
    help="[default: 2]",
)
@json_option
def command(once: bool, interval: float, as_json: bool) -> None:
    """Watch the nodes, their GPUs, the queue and the latest failures. Press q to leave.

    \b
    Example:
      jobwise top
    """
    pool, color = open_pool(), use_color(sys.stdout)
    pool.configure(None)  # waits for the server's own worker, which may just be starting
    if as_json:
        print_json(overview_json(_look(pool, whole_queue=True)))
    elif once or not (sys.stdout.isatty() and sys.stdin.isatty()):
        print(overview_text(_look(pool), HEIGHT_WITHOUT_TERMINAL, color=color))
    else:
        _watch(pool, interval, color)


def _look(pool: Pool, *, whole_queue: bool = False) -> Overview:
    def jobs(*states: State) -> tuple[JobStatus, ...]:
        return pool.listing(Selection(states=states), MAX_JOBS).jobs

    def queued(*states: State) -> tuple[JobStatus, ...]:
        return tuple(pool.all_listed(Selection(states=states))) if whole_queue else jobs(*states)

    failed = sorted(jobs("failed", "lost"), key=lambda job: job.ended_at or job.submitted_at)
    return Overview(
        pool.ask(AskStatus(), Status).status.jobs or {},
        pool.ask(ListNodes(), NodeListing).nodes,
        queued("running"),
        queued("pending", "held"),
        failed[::-1],
    )


def _watch(pool: Pool, interval: float, color: bool) -> None:
    from rich.live import Live
    from rich.text import Text

    with (
        contextlib.suppress(KeyboardInterrupt),
        _single_keys(),
        Live(screen=True, auto_refresh=False) as screen,
    ):
        while True:
            text = overview_text(_look(pool), screen.console.height, color=color)
            screen.update(Text.from_ansi(text, no_wrap=True, overflow="ellipsis"), refresh=True)
            if select.select([0], [], [], interval)[0] and os.read(0, 64)[:1] in (b"q", b"Q", b""):
                return


@contextlib.contextmanager
def _single_keys() -> Iterator[None]:
    before = termios.tcgetattr(0)
    tty.setcbreak(0)
    try:
        yield
    finally:
        termios.tcsetattr(0, termios.TCSAFLUSH, before)

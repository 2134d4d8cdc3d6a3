"""`jobwise simulate`."""

import os
import sys
from collections.abc import Callable
from functools import partial

import click

from jobwise.cli.terminal import json_option, print_json, say
from jobwise.investigate.swf import read_trace
from jobwise.model.errors import InvalidRequest
from jobwise.model.job.validation import MAX_CPUS
from jobwise.model.pool.policy import NAMED_POLICIES, Policy
from jobwise.model.pool.policy_file import read_policy
from jobwise.model.pool.settings import NodeOffer
from jobwise.model.pool.workload import Replay
from jobwise.model.text import counted
from jobwise.model.units import format_duration
from jobwise.render.replay_plot import replay_svg
from jobwise.scheduler.simulation import simulate

_COUNT = click.IntRange(1, MAX_CPUS)


@click.command("simulate")
@click.argument("trace_path", metavar="TRACE")
@click.option(
    "--policy",
    "name",
    default="default",
    metavar="NAME",
    help="fcfs, easy, easy-sjbf, default, or the path of a pool.toml.",
)
@click.option("--cpus", type=_COUNT, metavar="N", help="CPUs in all. [default: as the trace says]")
@click.option(
    "--node-cpus",
    type=_COUNT,
    metavar="N",
    help="Split the CPUs into nodes n1, n2, ... of this size.",
)
@click.option("--no-limits", is_flag=True, help="As if no job had given a time limit.")
@click.option(
    "--plot",
    type=click.Path(dir_okay=False, writable=True),
    metavar="FILE.svg",
    help="Draw the load, the queue and the waits.",
)
@json_option
def command(
    trace_path: str,
    name: str,
    cpus: int | None,
    node_cpus: int | None,
    no_limits: bool,
    plot: str | None,
    as_json: bool,
) -> None:
    """Replay a workload trace through the scheduler.

    TRACE is in Standard Workload Format, and may be gzipped; - reads stdin. No pool is needed.

    \b
    Examples:
      jobwise simulate KTH-SP2.swf --policy easy
      jobwise simulate KTH-SP2.swf --policy pool.toml --plot waits.svg
    """
    policy = _policy(name)
    if plot:
        _check_plot(plot)
    trace = read_trace("/dev/stdin" if trace_path == "-" else trace_path)
    arrivals = trace.arrivals
    if no_limits:
        arrivals = [
            one._replace(length=min(one.length, one.time_limit or one.length), time_limit=None)
            for one in arrivals
        ]
    if not (cpus := cpus or trace.cpus):
        cpus = min(max(one.cpus for one in arrivals), MAX_CPUS)
        say(f"The trace gives no MaxProcs, so the widest job's {cpus:,} is used. --cpus sets it.")
    size = node_cpus or cpus
    nodes = [
        NodeOffer(f"n{number}", min(size, cpus - first), 0)
        for number, first in enumerate(range(0, cpus, size), 1)
    ]
    run = partial(simulate, arrivals, nodes, policy)
    replay = _with_bar(run, len(arrivals)) if sys.stderr.isatty() else run()
    if not replay.outcomes:
        raise InvalidRequest(f"No job of the trace can run on {counted(cpus, 'CPU')} under {name}.")
    if trace.skipped:
        say(f"Left out {counted(trace.skipped, 'job')} with no submit time, run time or CPUs.")
    if replay.refused:
        say(f"Left out {counted(replay.refused, 'job')} that the machine or the policy rules out.")
    _report(replay, name, as_json)
    if plot:
        with open(plot, "w", encoding="utf-8") as file:
            file.write(replay_svg(replay, f"{os.path.basename(trace_path)} under {name}"))


def _policy(name: str) -> Policy:
    if policy := NAMED_POLICIES.get(name.lower()):
        return policy
    if not os.path.exists(name):
        raise InvalidRequest(
            f"There is no policy or file named {name}.",
            f"Choose from {', '.join(NAMED_POLICIES)}, or give the path of a pool.toml.",
        )
    return read_policy(name)


def _check_plot(path: str) -> None:
    """Before the replay, which may take minutes."""
    stem, suffix = os.path.splitext(path)
    if suffix.lower() != ".svg":
        raise InvalidRequest("The plot is written as SVG.", f"Name it {stem}.svg.")
    if not os.access(os.path.dirname(path) or ".", os.W_OK):
        raise InvalidRequest(f"Cannot write {path}: its folder is missing or read-only.")


def _with_bar(run: Callable[[Callable[[int], None]], Replay], jobs: int) -> Replay:
    from rich import progress as bars
    from rich.console import Console

    columns = bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeRemainingColumn()
    with bars.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        line = bar.add_task("", total=jobs)
        return run(lambda done: bar.update(line, completed=done))


def _report(replay: Replay, name: str, as_json: bool) -> None:
    if as_json:
        print_json(
            {
                "jobs": len(replay.outcomes),
                "mean_wait_s": replay.mean_wait,
                "max_wait_s": replay.max_wait,
                "mean_bounded_slowdown": replay.mean_bounded_slowdown,
                "utilisation": replay.utilisation,
                "policy": name,
                "cpus": replay.cpus,
            }
        )
        return
    print(f"{counted(len(replay.outcomes), 'job')} on {counted(replay.cpus, 'CPU')}, under {name}")
    for label, value in (
        ("Mean wait", format_duration(replay.mean_wait) if replay.max_wait else "none"),
        ("Longest wait", format_duration(replay.max_wait) if replay.max_wait else "none"),
        ("Mean bounded slowdown", f"{replay.mean_bounded_slowdown:,.1f}"),
        ("Utilisation", f"{replay.utilisation:.1%}"),
    ):
        print(f"  {label:23}{value}")

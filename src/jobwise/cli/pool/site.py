"""`jobwise site`."""

import re
import shlex
from typing import cast

import click
import msgspec

from jobwise.cli.pool.server import parse_address
from jobwise.cli.targets import open_pool
from jobwise.cli.terminal import json_option, print_json, say, shell_words
from jobwise.model.errors import InvalidRequest
from jobwise.model.job.jobfile import DIALECTS
from jobwise.model.job.spec import Dialect
from jobwise.model.job.validation import MAX_CPUS, MAX_GPUS
from jobwise.model.pool.sites import Pilots, Site, SiteEntry, SiteStatus
from jobwise.model.secrets.hiding import hidden
from jobwise.model.text import counted, one_line
from jobwise.model.units import format_duration, format_size, parse_duration, parse_size
from jobwise.render.table import table
from jobwise.system import procfs
from jobwise.transport.requests import AddSite, AskStatus, RemoveSite, SiteListing, Status

MAX_PILOTS = 1000
MIN_PILOT_TIME = 60


@click.group("site")
def command() -> None:
    """Set up the clusters that jobs may run on."""


@command.command()
@click.argument("name")
@click.option("--dialect", type=click.Choice(DIALECTS), help="Its scheduler. [default: NAME]")
@click.option("--queue", metavar="NAME", help="The queue or partition.")
@click.option("--account", metavar="NAME", help="The account or project to charge.")
@click.option("--site-flags", metavar="WORDS", help="More flags for its submit command.")
@click.option(
    "--pilots",
    type=click.IntRange(1, MAX_PILOTS),
    metavar="N",
    help="Hold up to N allocations there.",
)
@click.option(
    "--cpus", type=click.IntRange(1, MAX_CPUS), metavar="N", help="CPUs of each pilot. [default: 1]"
)
@click.option("--gpus", type=click.IntRange(0, MAX_GPUS), metavar="N", help="GPUs of each pilot.")
@click.option("--memory", metavar="SIZE", help="Each pilot's memory. [default: the site's]")
@click.option("--time", metavar="TIME", help="Each pilot's time. [default: 1h]")
@click.option(
    "--idle-time", metavar="TIME", help="Give an idle pilot back after this. [default: 1m]"
)
@click.option(
    "--listen", metavar="HOST[:PORT]", help="Where pilots reach the server. [default: 0.0.0.0]"
)
def add(
    name: str,
    dialect: Dialect | None,
    queue: str | None,
    account: str | None,
    site_flags: str | None,
    pilots: int | None,
    **size: str | int | None,
) -> None:
    """Name a cluster, for `submit --on NAME`. Adding it again changes it.

    With --pilots, the pool also asks it for allocations while jobs wait, runs them there, and gives
    each back when it is idle. That is far faster for many short tasks.

    \b
    Examples:
      jobwise site add big --dialect slurm --queue long --account phys12
      jobwise site add slurm --pilots 4 --cpus 32 --time 8h
    """
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,39}", name):
        raise InvalidRequest(
            f"{name!r} cannot be a site's name.", "Use up to 40 letters, digits and dashes."
        )
    if dialect is None and name not in DIALECTS:
        raise click.UsageError(f"Say which scheduler {name} runs, with --dialect.")
    given = {key: value for key, value in size.items() if value is not None}
    if given and not pilots:
        raise click.UsageError(f"--{min(given).replace('_', '-')} is for pilots; add --pilots N.")
    flags = tuple(shell_words("--site-flags", site_flags))
    site = Site(name, dialect or cast(Dialect, name), queue, account, flags, _pilots(pilots, given))
    from jobwise.sites.allocations import check_site

    env, pool = procfs.environment("self"), open_pool()
    check_site(site, env)
    listen = parse_address(str(given.get("listen", "0.0.0.0")))
    pool.ask(AddSite(SiteEntry(site, env if pilots else {}, listen)), SiteListing)
    say(f"Added {name}. `jobwise submit --on {name}` hands it a job.")
    if site.pilots:
        server = pool.ask(AskStatus(), Status).status
        say(f"While jobs wait, the pool asks it for up to {_pilots_text(site.pilots)}.")
        say(f"They connect to {server.address}, encrypted and each with a key of its own.")
        if server.cpus:
            say("Jobs also run on this machine. On a login node, `jobwise server start --cpus 0`.")


def _pilots(most: int | None, given: dict[str, str | int]) -> Pilots | None:
    if not most:
        return None
    size = Pilots(
        most,
        int(given.get("cpus", 1)),
        parse_duration(str(given.get("time", "1h"))),
        parse_size(str(given["memory"])) if "memory" in given else None,
        int(given.get("gpus", 0)),
        parse_duration(str(given.get("idle_time", "1m"))),
    )
    if size.time_limit < MIN_PILOT_TIME:
        raise InvalidRequest("A pilot needs a --time of a minute or more.")
    return size


def _pilots_text(size: Pilots) -> str:
    parts = [counted(size.cpus, "CPU")]
    parts += [counted(size.gpus, "GPU")] if size.gpus else []
    parts += [format_size(size.memory)] if size.memory else []
    length = format_duration(size.time_limit)
    return f"{counted(size.most, 'pilot')} of {', '.join(parts)} for {length}"


@command.command("list")
@json_option
def list_sites(as_json: bool) -> None:
    """List your sites, and their pilots.

    \b
    Example:
      jobwise site list
    """
    sites = [hidden(one, one.site.flags) for one in open_pool().sites()]
    if as_json:
        print_json(list(map(_site_json, sites)))
    elif sites:
        heading = ("NAME", "DIALECT", "QUEUE", "ACCOUNT", "FLAGS", "AT MOST", "NOW")
        print(table([heading, *map(_row, sites)]))
        for status in (one for one in sites if one.remark):
            print(one_line(f"{status.site.name} says: {status.remark}"))
    else:
        say(
            "No sites. `submit --on slurm` needs none; `jobwise site add` saves settings or pilots."
        )


def _row(status: SiteStatus) -> tuple[str, ...]:
    site = status.site
    now = f"{status.running} running, {status.waiting} waiting" if site.pilots else ""
    words = site.name, site.dialect, site.queue or "", site.account or "", shlex.join(site.flags)
    return *map(one_line, words), _pilots_text(site.pilots) if site.pilots else "", now


def _site_json(status: SiteStatus) -> dict[str, object]:
    size = status.site.pilots
    pilots = size and {
        "most": size.most,
        "cpus": size.cpus,
        "gpus": size.gpus,
        "memory_bytes": size.memory,
        "time_limit_s": size.time_limit,
        "idle_time_s": size.idle_seconds,
        "running": status.running,
        "waiting": status.waiting,
    }
    return msgspec.structs.asdict(status.site) | {"pilots": pilots, "message": status.remark}


@command.command()
@click.argument("name")
def remove(name: str) -> None:
    """Forget a site. Jobs that are there go on, and its pilots leave as soon as they are idle.

    \b
    Example:
      jobwise site remove big
    """
    open_pool().ask(RemoveSite(name), SiteListing)
    say(f"Removed {name}.")

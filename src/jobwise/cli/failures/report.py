"""`jobwise report`."""

import time

import click

from jobwise.cli.targets import open_pool, period_from, period_options, site_jobs
from jobwise.cli.terminal import json_option, print_json, write_page
from jobwise.diagnosis.triage.waste import waste_in
from jobwise.model.failure.outcomes import Period
from jobwise.model.pool.choice import Choice
from jobwise.model.units import SECONDS
from jobwise.render.waste import waste_json, waste_page, waste_text


@click.command("report")
@click.argument("site", metavar="[SITE:]", required=False)
@period_options
@click.option("--user", metavar="NAME", help="Only this user's.")
@click.option("--all-users", is_flag=True, help="At a site, everybody's that it lets you see.")
@click.option("--html", "page", metavar="FILE", help="Also write it as one page, with charts.")
@json_option
def command(
    site: str | None,
    since: str | None,
    until: str | None,
    user: str | None,
    all_users: bool,
    page: str | None,
    as_json: bool,
) -> None:
    """Show failures and wasted hours by cause, user and node.

    It covers every attempt of the last 7 days, unless --since says otherwise. In a shared pool root
    sees all users' jobs, and anybody else their own.

    \b
    Examples:
      jobwise report --since 30d --html month.html
      jobwise report slurm: --all-users --since yesterday
    """
    period = period_from(since, until)
    period = Period(
        period.since or (period.until or time.time()) - 7 * SECONDS["day"], period.until
    )
    # A task's last attempt may lie beyond the period, and its first within it.
    choice = Choice(period=Period(period.since), user=user)
    if site is None:
        outcomes = open_pool().chosen(choice, of_everyone=True)
    else:
        outcomes = site_jobs([site], choice._replace(period=period), of_everyone=all_users).outcomes
    report = waste_in(outcomes, period)
    if as_json:
        print_json(waste_json(report))
    else:
        print(waste_text(report), flush=True)
    if page is not None:
        write_page(page, waste_page(report))

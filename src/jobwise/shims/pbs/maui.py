"""Maui's `showq`, `checkjob` and `showstart`."""

import sys
import time
from collections.abc import Iterator
from heapq import merge
from itertools import chain

from jobwise.model.ids import JobId
from jobwise.model.text import one_line
from jobwise.shims.call import Call, Exit, Flags, table
from jobwise.shims.pbs import terms
from jobwise.shims.queries import EVER, all_rows, listed, nodes_of, why
from jobwise.shims.rows import Row
from jobwise.shims.text import clock, date

_DATE = "%a %b %e %H:%M:%S"
_COLUMNS = "{:>8} {:>10} {:>5} {:>11} {:>20}"
_NEVER_ENDS = "INFINITY"
_BLOCKED = {"held": "Hold", "dependency": "Hold", "unsatisfiable": "Deferred", "limit": "Idle"}


def _span(seconds: float | None) -> str:
    return _NEVER_ENDS if seconds is None else clock(max(seconds, 0), days=":")


def _name(row: Row) -> str:
    return terms.job_id(row).partition(".")[0]


def _state(row: Row) -> str:
    if row.finished:
        return "Removed" if row.state == "cancelled" else "Completed"
    return "Running" if row.state == "running" else _BLOCKED.get(row.reason or "", "Idle")


def showq(call: Call) -> int:
    flags = call.parse(table("getopt", "-r -i -b -u=", moot="-v"))
    rows = [row for row in all_rows(call.pool) if row.user == flags.last("-u", row.user)]
    active = [row for row in rows if row.state == "running"]
    blocked = [row for row in rows if row.reason in _BLOCKED]
    idle = [row for row in rows if row.reason and row.reason not in _BLOCKED]
    idlers, blockers = (sum(len(row.positions) for row in some) for some in (idle, blocked))
    wanted = [name for name in ("-r", "-i", "-b") if name in flags] or ["-r", "-i", "-b"]
    if "-r" in wanted:
        _print_section("ACTIVE JOBS--------------------", "REMAINING", "STARTTIME", active)
        _print_use(call, len(active))
    if "-i" in wanted:
        _print_section("IDLE JOBS----------------------", "WCLIMIT", "QUEUETIME", idle)
        print(f"{idlers} Idle Job{'' if idlers == 1 else 's'}\n")
    if "-b" in wanted:
        _print_section("BLOCKED JOBS----------------", "WCLIMIT", "QUEUETIME", blocked)
    print(
        f"\nTotal Jobs: {len(active) + idlers + blockers}   Active Jobs: {len(active)}"
        f"   Idle Jobs: {idlers}   Blocked Jobs: {blockers}"
    )
    return 0


def _print_section(title: str, time_title: str, date_title: str, rows: list[Row]) -> None:
    print(title)
    print(f"{'JOBNAME':18}", _COLUMNS.format("USERNAME", "STATE", "PROC", time_title, date_title))
    print()
    sys.stdout.writelines(line for _, _, line in merge(*map(_lines, rows)))
    print()


def _lines(row: Row) -> Iterator[tuple[int, int, str]]:
    """One for each task, after its job and index. They may be millions, and differ only in that."""
    job, limit = row.job.id, row.job.resources.time_limit
    left, since = _span(limit and limit - row.elapsed), row.started_at or row.job.submitted_at
    rest = _COLUMNS.format(row.user, _state(row), row.cpus, left, date(since, _DATE))
    if not row.job.array:
        yield job, 0, f"{job:<18} {rest}\n"
    for index in chain.from_iterable(row.indices()):
        yield job, index, f"{f'{job}[{index}]':18} {rest}\n"


def _print_use(call: Call, jobs: int) -> None:
    nodes = [node for node in nodes_of(call.pool) if node.state != "down"]
    cpus, busy = sum(node.cpus for node in nodes), [n.cpus - n.free_cpus for n in nodes]
    used = sum(map(bool, busy))
    print(
        f"{jobs:6} Active Job{'s' if jobs != 1 else ' '}   {sum(busy):4} of {cpus:4}"
        f" Processors Active ({sum(busy) / (cpus or 1):.2%})"
    )
    print(f"{'':21}{used:4} of {len(nodes):4} Nodes Active      ({used / (len(nodes) or 1):.2%})\n")


def _the_job(call: Call, flags: Flags) -> Row:
    if len(flags.operands) != 1:
        raise Exit(1, f"ERROR:    {call.name} needs one job id")
    rows = listed(call.pool, [terms.target(flags.operands[0])], EVER)
    if not rows:
        raise Exit(
            1, f"ERROR:    '{call.name}' failed", f"ERROR:  cannot locate job '{flags.operands[0]}'"
        )
    return next(min(rows, key=lambda row: (row.finished, row.run is not None)).each())


def checkjob(call: Call) -> int:
    row = _the_job(call, call.parse(table("getopt", "", moot="-v")))
    job, limit = row.job, row.job.resources.time_limit
    account = f"  account:{one_line(job.account)}" if job.account else ""
    print(f"\n\nchecking job {_name(row)}\n\nState: {_state(row)}")
    print(f"Creds:  user:{row.user}  group:{job.owner.group}{account}  class:{row.queue}")
    print(f"WallTime: {_span(row.elapsed)} of {_span(limit)}")
    print(f"SubmitTime: {date(job.submitted_at, _DATE)}")
    print(f"  (Time Queued  Total: {_span(row.waited)})\n")
    if row.started_at:
        print(f"StartTime: {date(row.started_at, _DATE)}")
    print(f"Total Tasks: {row.cpus}\n")
    if row.nodes:
        print("Allocated Nodes:")
        print("".join(f"[{node}:{cpus}]" for node, cpus in row.cpus_by_node.items()), end="\n\n")
    if row.state == "held":
        print("Holds:    User")
    if row.state != "running":
        print(why(call.pool, row))
    return 0


def showstart(call: Call) -> int:
    row = _the_job(call, call.parse(table("getopt", "")))
    start, limit, now = row.started_at, row.job.resources.time_limit, time.time()
    if row.reason:
        waiting = call.pool.waiting(JobId(row.job.id, row.index))
        start = now if not waiting or waiting.reason == "starting" else waiting.starts_at
    if start is None or row.finished:
        raise Exit(
            1,
            "ERROR:    'showstart' failed",
            f"ERROR:  cannot determine start time for job '{_name(row)}'",
        )
    print(
        f"job {_name(row)} requires {row.cpus} proc{'s' if row.cpus > 1 else ''} for {_span(limit)}"
    )
    print(f"Earliest start in      {_span(start - now):>11} on {date(start, _DATE)}")
    end = f"{_span(start + limit - now):>11} on {date(start + limit, _DATE)}" if limit else ""
    print(f"Earliest completion in {end or _NEVER_ENDS:>11}")
    print("Best Partition: DEFAULT\n")
    return 0

"""`condor_q` and `condor_history`."""

import os
import time
from collections import Counter
from collections.abc import Iterator
from itertools import groupby, islice

from jobwise.dialects.htcondor.classads import Attributes
from jobwise.dialects.values import whole
from jobwise.model.pool.queue import FINISHED
from jobwise.model.text import one_line
from jobwise.model.units import MIB
from jobwise.shims.call import Call, Flags, table
from jobwise.shims.htcondor import ads, arguments
from jobwise.shims.queries import EVER, MAX_ESTIMATES, all_rows, listed, why
from jobwise.shims.rows import Row, singly
from jobwise.shims.text import clock, date

_QUEUE_OPTIONS = table(
    "words",
    f"-allusers {arguments.FORMATS} -nobatch -batch -hold -held -run -idle -totals -limit="
    " -analyze -better-analyze -submitter=",
    "-global -wide -dag",
)
_HISTORY_OPTIONS = table(
    "words", f"{arguments.FORMATS} -limit= -match= -forwards -completedsince=", "-backwards -wide"
)
_DATE = "%-m/%-d %H:%M"
_ONLY = {"-hold": "held", "-held": "held", "-run": "running", "-idle": "pending"}


def condor_q(call: Call) -> int:
    flags = arguments.parse(call, _QUEUE_OPTIONS)
    flags.operands += flags.all("-submitter")
    everyones = "-allusers" in flags or bool(flags.operands) or call.user == "root"
    states = [state for name, state in _ONLY.items() if name in flags]
    rows = [
        row
        for row in _chosen(call, flags, None)
        if (everyones or row.user == call.user) and row.state in (states or [row.state])
    ]
    if "-limit" in flags:
        limit = whole(flags.last("-limit"))
        rows = singly(task for row in rows for task in islice(row.each(), limit))[:limit]
    if ads.print_formatted(flags, _ads(rows)):
        return 0
    now = date(time.time(), "%m/%d/%y %H:%M:%S")
    print(f"\n\n-- Schedd: {os.uname().nodename} : <127.0.0.1:0?... @ {now}")
    if "-analyze" in flags or "-better-analyze" in flags:
        for row in rows[:MAX_ESTIMATES]:
            said = "Job is running." if row.state == "running" else why(call.pool, row)
            print(f"\n{row.job.id:03}.{row.index or 0:03}:  {said}")
        return 0
    if "-totals" not in flags:
        if "held" in states:
            _print_held(singly(rows))
        elif "running" in states:
            _print_running(rows)
            return 0
        elif "-nobatch" in flags or "-idle" in flags:
            _print_jobs(singly(rows))
        else:
            _print_batches(rows)
        print()
    everything = all_rows(call.pool)
    print(f"Total for query: {_totals(rows)} ")
    if not everyones:
        print(f"Total for {call.user}: {_totals([r for r in everything if r.user == call.user])} ")
    print(f"Total for all users: {_totals(everything)}\n")
    return 0


def condor_history(call: Call) -> int:
    flags = arguments.parse(call, _HISTORY_OPTIONS)
    since = whole(flags.last("-completedsince", "0"), most=2**40) or EVER
    rows = singly(row for row in _chosen(call, flags, since) if row.finished)
    rows.sort(key=lambda row: row.ended_at or 0, reverse="-forwards" not in flags)
    if limit := flags.last("-limit") or flags.last("-match"):
        rows = rows[: whole(limit)]
    if ads.print_formatted(flags, map(ads.job_ad, rows)):
        return 0
    print(" ID     OWNER          SUBMITTED   RUN_TIME     ST COMPLETED   CMD            ")
    for row in rows:
        removed = _letter(row) == "X"
        print(
            f"{ads.proc_id(row):7} {row.user:14} {date(row.job.submitted_at, _DATE):>11}"
            f" {_run_time(row) if row.elapsed >= 1 else '':>12} {_letter(row):2}"
            f" {'' if removed else date(row.ended_at, _DATE):>11}"
            f" {one_line(' '.join(row.job.argv)):15}"
        )
    return 0


def _chosen(call: Call, flags: Flags, since: float | None) -> list[Row]:
    targets, users = arguments.restriction(flags.operands)
    rows = listed(call.pool, targets, since) if targets or not users else []
    if users:
        named = {row.job.id for row in rows}
        rows += [r for r in all_rows(call.pool, since) if r.user in users and r.job.id not in named]
    if "-constraint" not in flags:  # procs that wait stay together, as there may be millions
        return sorted(rows, key=lambda row: (row.job.id, row.index or 0))
    rows = singly(rows)
    verdicts = ads.meeting(flags, list(map(ads.job_ad, rows)))
    return [row for row, met in zip(rows, verdicts, strict=True) if met]


def _ads(rows: list[Row]) -> Iterator[Attributes]:
    yield from map(ads.job_ad, singly(rows))


def _letter(row: Row) -> str:
    return " IRXCH"[ads.status(row)]


def _run_time(row: Row) -> str:
    return f"{int(row.elapsed // 86400)}+{clock(row.elapsed % 86400)}"


def _start(row: Row) -> str:
    when = date(row.job.submitted_at, _DATE)
    return f"{row.job.id:4}.{row.index or 0:<3} {row.user:14} {when:>11}"


def _totals(rows: list[Row]) -> str:
    counts: Counter[str] = Counter()
    for row in rows:
        counts[row.state] += len(row.positions)
    return (
        f"{counts.total()} jobs; 0 completed, 0 removed, {counts['pending']} idle,"
        f" {counts['running']} running, {counts['held']} held, 0 suspended"
    )


def _print_jobs(rows: list[Row]) -> None:
    print(" ID      OWNER            SUBMITTED     RUN_TIME ST PRI SIZE CMD")
    for row in rows:
        command = one_line(" ".join([os.path.basename(row.job.argv[0]), *row.job.argv[1:]]))
        size = row.peak_memory / MIB
        print(f"{_start(row)} {_run_time(row):>12} {_letter(row):2} 0   {size:4.1f} {command}")


def _print_held(rows: list[Row]) -> None:
    print(" ID      OWNER          HELD_SINCE  HOLD_REASON")
    for row in rows:
        print(f"{_start(row)} {ads.hold_reason(row)}")


def _print_running(rows: list[Row]) -> None:
    print(" ID      OWNER            SUBMITTED     RUN_TIME HOST(S)")
    for row in rows:
        print(f"{_start(row)} {_run_time(row):>12} {ads.slot(row)}")


def _print_batches(rows: list[Row]) -> None:
    shows_held = not rows or any(row.state == "held" for row in rows)
    titles = ["DONE", "RUN ", "IDLE", *(["HOLD"] if shows_held else []), "TOTAL"]
    lines = [("OWNER", "BATCH_NAME", "SUBMITTED", titles, "JOB_IDS")]
    for number, group in groupby(rows, lambda row: row.job.id):
        own = list(group)
        first, job = own[0], own[0].job
        last = max((span[-1] for row in own for span in row.indices()), default=None)
        counts = [sum(job.counts.get(state, 0) for state in FINISHED)]
        states = ["running", "pending", *(["held"] if shows_held else [])]
        counts += [sum(len(row.positions) for row in own if row.state == state) for state in states]
        cells = [str(count or "_") for count in (*counts, sum(job.counts.values()))]
        ids = ads.proc_id(first) + ("" if last == first.index else f"-{last}")
        name = ads.batch_name(first) or f"ID: {number}"
        lines.append((first.user, name, date(job.submitted_at, _DATE), cells, ids))
    owners = max(len(line[0]) for line in lines)
    names = max(11 if rows else 13, *(len(line[1]) for line in lines))
    for owner, name, when, cells, ids in lines:
        numbers = " ".join(cell.rjust(6) for cell in cells)
        print(f"{owner:{owners}} {name:{names}} {when:>11} {numbers} {ids}")

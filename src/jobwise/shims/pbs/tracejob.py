"""`tracejob`: a job's history, as the logs of the server (S), scheduler (L) and accounts (A)."""

import time
from collections.abc import Iterator

from jobwise.shims.call import Call, Exit, say, table
from jobwise.shims.pbs import terms
from jobwise.shims.queries import look_up, why
from jobwise.shims.rows import Row, singly
from jobwise.shims.text import date

_OPTIONS = table("getopt", "-a -l -s", moot="-c= -m -n= -q -v -w= -z")


def tracejob(call: Call) -> int:
    flags = call.parse(_OPTIONS, version=terms.VERSION)
    if not flags.operands:
        raise Exit(1, "USAGE: tracejob [-a] [-l] [-s] job_identifier...")
    status = 0
    for target, found in look_up(call.pool, list(map(terms.target, flags.operands))):
        if not found:
            say("", f"tracejob: Couldn't find Job Id {target.word} in logs", "")
            status = 1
        for row in singly(found) if target.tasks else terms.with_parents(found, tasks=False):
            print(f"\nJob: {terms.job_id(row)}\n")
            for at, log, message in _entries(call, row):
                if f"-{log.lower()}" not in flags:
                    print(f"{date(at, '%m/%d/%Y %H:%M:%S'):20} {log:5}{message}")
    return status


def _entries(call: Call, row: Row) -> Iterator[tuple[float, str, str]]:
    job, owner = row.job, f"{row.user}@{row.job.submit_host}"
    names = f"owner = {owner}, job name = {row.name}, queue = {row.queue}"
    yield job.submitted_at, "S", f"Job Queued at request of {owner}, {names}"
    yield job.submitted_at, "A", f"queue={row.queue}"
    record = f"user={row.user} group={job.owner.group} jobname={row.name} queue={row.queue}"
    if row.started_at:
        record += f" start={row.started_at:.0f} exec_host={terms.exec_host(row)}"
        yield row.started_at, "S", f"Job Run on exec_host {terms.exec_host(row)}"
        yield row.started_at, "A", record
    if row.reason:
        yield time.time(), "L", why(call.pool, row)
    elif row.finished and (ended := row.ended_at):
        used = terms.resources_used(row).items()
        ending = f"Exit_status={terms.exit_status(row)}"
        ending += "".join(f" resources_used.{name}={amount}" for name, amount in used)
        if row.state != "completed":
            yield ended, "S", why(call.pool, row)
        yield ended, "S", ending
        yield ended, "A", f"{record} end={ended:.0f} {ending}"

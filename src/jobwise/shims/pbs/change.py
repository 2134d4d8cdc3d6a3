"""`qdel`, `qhold`, `qrls` and `qsig`."""

from collections.abc import Callable

from jobwise.model.job.arrays import parse_array
from jobwise.shims.call import Call, Exit, Flags, say, table
from jobwise.shims.pbs import terms
from jobwise.shims.queries import all_rows, change, look_up, send_signal
from jobwise.shims.rows import Row
from jobwise.shims.text import signal_number


def qdel(call: Call) -> int:
    """It returns as the jobs are signalled: dask expects that before its workers have left."""
    flags = call.parse(table("getopt", "-t=", "-W= -x -p -m= -a"), version=terms.VERSION)
    if [word.lower() for word in flags.operands] == ["all"] and "-t" not in flags:  # Torque's
        rows, status = [row for row in all_rows(call.pool) if row.user == call.user], 0
    else:
        rows, status = _chosen(call, flags, lambda row: True)
    change(call, "cancel", rows, waits=False)
    return status


def qhold(call: Call) -> int:
    flags = call.parse(table("getopt", "-t=", "-h="), version=terms.VERSION)
    rows, status = _chosen(call, flags, lambda row: row.state != "running")
    change(call, "hold", rows)
    return status


def qrls(call: Call) -> int:
    flags = call.parse(table("getopt", "-t=", "-h="), version=terms.VERSION)
    rows, status = _chosen(call, flags, lambda row: True)
    change(call, "release", rows)
    return status


def qsig(call: Call) -> int:
    flags = call.parse(table("getopt", "-s="), version=terms.VERSION)
    name = flags.last("-s", "TERM")
    number = signal_number({"suspend": "STOP", "resume": "CONT"}.get(name, name))
    rows, status = _chosen(call, flags, lambda row: row.state == "running")
    send_signal(call, rows, number)
    return status


def _chosen(call: Call, flags: Flags, fits: Callable[[Row], bool]) -> tuple[list[Row], int]:
    if not flags.operands:
        raise Exit(2, f"usage: {call.name} job_identifier...")
    targets = list(map(terms.target, flags.operands))
    if "-t" in flags:  # Torque's
        targets = [
            one._replace(tasks=one.tasks or parse_array(flags.last("-t"))) for one in targets
        ]
    chosen, status = [], 0
    for target, rows in look_up(call.pool, targets):
        fitting = [row for row in rows if not row.finished and fits(row)]
        chosen += fitting
        if not rows:
            status, problem = terms.UNKNOWN_JOB, "Unknown Job Id"
        elif all(row.finished for row in rows):
            status, problem = terms.JOB_FINISHED, "Job has finished"
        elif not fitting:
            status, problem = terms.WRONG_STATE, "Request invalid for state of job"
        else:
            continue
        say(f"{call.name}: {problem} {target.word}")
    return chosen, status

"""`bkill`, `bstop` and `bresume`."""

import signal

from jobwise.shims.call import Call, Exit, Flags, say, table
from jobwise.shims.lsf import terms
from jobwise.shims.queries import change, look_up, send_signal
from jobwise.shims.rows import Row
from jobwise.shims.text import signal_number

_FILTERS = "-J= -q= -u= -m="


def bkill(call: Call) -> int:
    flags = call.parse(table("words", f"-s= {_FILTERS}", "-b -r -d -C="), version=terms.VERSION)
    number = signal_number(flags.last("-s", "KILL"))
    rows, shown, status = _chosen(call, flags, ("pending", "held", "running"))
    if number == signal.SIGKILL:
        change(call, "cancel", rows)
    else:
        send_signal(call, rows, number)
    for job in shown:
        print(f"Job <{job}> is being {'terminated' if number == signal.SIGKILL else 'signaled'}")
    return status


def bstop(call: Call) -> int:
    flags = call.parse(table("words", _FILTERS), version=terms.VERSION)
    rows, shown, status = _chosen(call, flags, ("pending", "held"), "Job has already started")
    change(call, "hold", rows)
    for job in shown:
        print(f"Job <{job}> is being stopped")
    return status


def bresume(call: Call) -> int:
    flags = call.parse(table("words", _FILTERS), version=terms.VERSION)
    rows, shown, status = _chosen(call, flags, ("held",), "Job is not suspended")
    change(call, "release", rows)
    for job in shown:
        print(f"Job <{job}> is being resumed")
    return status


def _chosen(
    call: Call, flags: Flags, states: tuple[str, ...], otherwise: str = ""
) -> tuple[list[Row], list[str], int]:
    """The rows in these states, the ids to report, and the exit status."""
    targets = list(map(terms.target, flags.operands))
    if not targets and not any(name in flags for name in ("-J", "-q", "-u", "-m")):
        raise Exit(terms.FAILURE, "Job ID or one of '-m', '-u', '-q' and '-J' must be specified.")
    if not targets or any(target.job == 0 for target in targets):
        rows = [row for row in terms.chosen_rows(call, flags) if row.state in states]
        if not rows:
            raise Exit(terms.FAILURE, "No matching job found")
        if not targets and "-J" not in flags:  # without 0, only the latest job
            rows = [row for row in rows if row.job.id == rows[-1].job.id]
        _, bracket, tasks = flags.last("-J").rpartition("[")
        ids = (f"{row.job.id}[{tasks}" if bracket else str(row.job.id) for row in rows)
        return rows, list(dict.fromkeys(ids)), 0
    rows, shown = [], []
    for target, found in look_up(call.pool, targets):
        if fitting := [row for row in found if row.state in states]:
            rows += fitting
            shown.append(target.word)
        elif not all(row.finished for row in found):
            say(f"Job <{target.word}>: {otherwise}")
        else:
            problem = "Job has already finished" if found else "No matching job found"
            say(f"Job <{target.word}>: {problem}")
    return rows, shown, terms.FAILURE if len(shown) < len(targets) else 0

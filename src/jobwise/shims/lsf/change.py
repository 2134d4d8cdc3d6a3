"""`bkill` and `bresume`."""

import signal

from jobwise.shims.call import Call, Exit, Flags, say, table
from jobwise.shims.lsf import terms
from jobwise.shims.rows import Row, all_rows, change, look_up, send_signal
from jobwise.shims.text import signal_number

_FILTERS = "-J= -q= -u= -m="


def bkill(call: Call) -> int:
    flags = call.parse(table("words", f"-s= {_FILTERS}", "-b -r -d -C="), version=terms.VERSION)
    number = signal_number(flags.last("-s", "KILL"))
    rows, shown, status = _chosen(call, flags)
    if number == signal.SIGKILL:
        change(call, "cancel", rows)
    else:
        send_signal(call, rows, number)
    for job in shown:
        print(f"Job <{job}> is being {'terminated' if number == signal.SIGKILL else 'signaled'}")
    return status


def bresume(call: Call) -> int:
    rows, shown, status = _chosen(call, call.parse(table("words", _FILTERS), version=terms.VERSION))
    change(call, "release", rows)
    for job in shown:
        print(f"Job <{job}> is being resumed")
    return status


def _chosen(call: Call, flags: Flags) -> tuple[list[Row], list[str], int]:
    """The unfinished rows, the ids to report, and the exit status."""
    targets = list(map(terms.target, flags.operands))
    if not targets and not any(name in flags for name in ("-J", "-q", "-u", "-m")):
        raise Exit(terms.FAILURE, "Job ID or one of '-m', '-u', '-q' and '-J' must be specified.")
    if not targets or any(target.job == 0 for target in targets):
        rows = [r for r in all_rows(call.pool) if terms.is_chosen(call, flags, r, by_id=False)]
        if not rows:
            raise Exit(terms.FAILURE, "No matching job found")
        if not targets and "-J" not in flags:  # without 0, only the latest job
            rows = [row for row in rows if row.job.id == rows[-1].job.id]
        return rows, list(dict.fromkeys(str(row.job.id) for row in rows)), 0
    rows, shown = [], []
    for target, found in look_up(call.pool, targets):
        if unfinished := [row for row in found if not row.finished]:
            rows += unfinished
            shown.append(target.word)
        else:
            problem = "Job has already finished" if found else "No matching job found"
            say(f"Job <{target.word}>: {problem}")
    return rows, shown, terms.FAILURE if len(shown) < len(targets) else 0

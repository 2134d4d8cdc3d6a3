"""`qselect`."""

import time

from jobwise.shims.call import Call, Exit, Flags, table
from jobwise.shims.pbs import terms
from jobwise.shims.queries import all_rows
from jobwise.shims.rows import Row

_OPTIONS = table("getopt", "-A= -h= -H -J -N= -q= -s= -T -u= -x")
_STATES = "BCEFHMQRSTUWX"


def qselect(call: Call) -> int:
    flags = call.parse(_OPTIONS, version=terms.VERSION)
    if flags.operands:
        raise Exit(2, "usage: qselect [options]")
    for name, letters in (("-s", _STATES), ("-h", "nuops")):
        if not all(text and set(text) <= set(letters) for text in flags.all(name)):
            raise Exit(2, f"qselect: illegal {name} value")
    # C is Torque's F, and Torque lists such jobs unasked.
    has_history = "-x" in flags or "-H" in flags or "C" in flags.last("-s")
    rows = all_rows(call.pool, time.time() - terms.HISTORY if has_history else None)
    for row in terms.with_parents(rows, tasks="-T" in flags):
        if _is_chosen(row, flags) and not ("-T" in flags and row.grouped):
            print(terms.job_id(row))
    return 0


def _is_chosen(row: Row, flags: Flags) -> bool:
    state, holds = terms.state(row), terms.hold_types(row)
    users = [user.partition("@")[0] for user in flags.items("-u")]
    queue, at, _ = flags.last("-q", row.queue).partition("@")
    return (
        state in flags.last("-s", state).replace("C", "F")
        and ("-H" not in flags or state == "F")
        and ("-J" not in flags or row.job.array is not None)
        and ("-u" not in flags or row.user in users)
        and (queue == row.queue or bool(at and not queue))
        and set(flags.last("-h", holds)) == {holds}
        and flags.last("-N", row.name) == row.name
        and ("-A" not in flags or flags.last("-A") == row.job.account)
    )

"""`scancel`."""

import signal

from jobwise.dialects.source import clean
from jobwise.model import hostlist
from jobwise.model.errors import InvalidRequest
from jobwise.shims.call import Call, Flags, say, table
from jobwise.shims.queries import all_rows, change, look_up, send_signal
from jobwise.shims.rows import Row
from jobwise.shims.slurm import terms
from jobwise.shims.text import signal_number

OPTIONS = table(
    "getopt",
    "-s|--signal= -b|--batch -f|--full -n|--name|--jobname= -u|--user= --me -t|--state="
    " -p|--partition= -A|--account= -w|--nodelist= -Q|--quiet -v|--verbose",
    moot="-M|--clusters= --ctld -H|--hurry",
)
_FILTERS = ("-n", "-u", "--me", "-t", "-p", "-A", "-w")


def scancel(call: Call) -> int:
    flags = call.parse(OPTIONS, version=terms.VERSION)
    targets = terms.targets(flags.operands, "Invalid job id {}")
    if not targets and not any(name in flags for name in _FILTERS):
        raise InvalidRequest("No job identification provided")
    if step := next((one.word for one in targets if "." in one.word), None):
        raise InvalidRequest(f"{step} is a step, which is not supported.", "Signal its srun.")
    number = signal_number(flags.last("-s", "KILL"))
    cancels, status = number == signal.SIGKILL, 0
    rows = [] if targets else all_rows(call.pool)
    for target, found in look_up(call.pool, targets, None):
        rows += found
        if "-v" in flags:
            say(f"scancel: {'Terminating' if cancels else f'Signal {number} to'} job {target.word}")
        # Slurm says nothing of a job that cannot be cancelled because it has gone.
        if not found and "-Q" not in flags and ("-v" in flags or not cancels):
            say(f"scancel: error: Kill job error on job id {target.word}: Invalid job id specified")
            status = int(not cancels)
    rows = [row for row in rows if _is_chosen(row, flags, call.user, named=bool(targets))]
    if cancels:
        change(call, "cancel", rows)
    else:
        send_signal(call, rows, number, script_only="-b" in flags)
        if "-f" in flags and "-b" not in flags:  # otherwise a script is spared
            send_signal(call, rows, number, script_only=True)
    return status


def _is_chosen(row: Row, flags: Flags, user: str, *, named: bool) -> bool:
    anyones = (named or user == "root") and "--me" not in flags
    users = flags.all("-u") or [row.user if anyones else user]
    nodes = hostlist.expand(",".join(flags.items("-w")))
    return (
        (row.user in users or str(row.job.owner.uid) in users)
        and row.job.name == clean(flags.last("-n", row.job.name))
        and terms.state(row) in terms.states(flags.items("-t") or ["all"])
        and row.queue == flags.last("-p", row.queue)
        and (row.job.account or "") == flags.last("-A", row.job.account or "")
        and (not nodes or not set(nodes).isdisjoint(row.nodes))
    )

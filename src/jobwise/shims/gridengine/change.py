"""`qdel`, `qhold` and `qrls`. Grid Engine prints even their refusals on stdout."""

from jobwise.model.errors import InvalidRequest
from jobwise.shims.call import Call, Exit, Flags, say, table
from jobwise.shims.gridengine import terms
from jobwise.shims.queries import change
from jobwise.shims.rows import Row, Target
from jobwise.transport.requests import Action

_OPTIONS = table("words", "-u= -t=", moot="-f -h=")


def qdel(call: Call) -> int:
    found, complete = _chosen(call, call.parse(_OPTIONS, version=terms.VERSION))
    change(call, "cancel", [row for _, rows in found for row in rows])
    for target, rows in found:
        for job in dict.fromkeys(row.job.id for row in rows):
            for line in _deletions(call.user, target, [row for row in rows if row.job.id == job]):
                print(line)
    return int(not complete)


def _deletions(user: str, target: Target, rows: list[Row]) -> list[str]:
    job, lines = rows[0].job, []
    for row in rows:
        what = f"job-array task {job.id}.{row.index}" if job.array else f"job {job.id}"
        if row.state == "running":
            lines.append(f"{user} has registered the {what} for deletion")
        elif target.tasks and row.grouped:
            lines.append(
                f"{user} has deleted job-array tasks {terms.task_ids(row)} of job {job.id}"
            )
        else:
            lines.append(f"{user} has deleted {what if target.tasks else f'job {job.id}'}")
    return list(dict.fromkeys(lines))


def qhold(call: Call) -> int:
    return _modify(call, "hold", "pending")


def qrls(call: Call) -> int:
    return _modify(call, "release", "held")


def _modify(call: Call, action: Action, state: str) -> int:
    found, complete = _chosen(call, call.parse(_OPTIONS, version=terms.VERSION))
    rows = [row for _, own in found for row in own if row.state == state]
    change(call, action, rows)
    for job in dict.fromkeys(row.job.id for row in rows):
        print(f"modified hold of job {job}")
    if action == "hold":
        for job in dict.fromkeys(r.job.id for _, own in found for r in own if r.state == "running"):
            say(f"qhold: what is running of job {job} goes on")
    return 0 if complete else 3


def _chosen(call: Call, flags: Flags) -> tuple[list[tuple[Target, list[Row]]], bool]:
    """And whether every job was found."""
    users = terms.users(call, flags.items("-u"))
    if not flags.operands and "-u" not in flags:
        raise Exit(1, f"usage: {call.name} [options] job_task_list")
    if len(flags.all("-t")) > 1:
        raise InvalidRequest("A second -t is not supported.", "Name tasks as in 12.1-5 13.2.")
    tasks = ",".join(flags.items("-t"))
    found = [
        (target, [row for row in rows if target.job or terms.is_owned(row, users)])
        for target, rows in terms.find(call, flags.operands or ["*"], tasks=tasks)
    ]
    if not flags.operands:
        return found, True
    for target in (target for target, rows in found if not rows):
        by_name = f"The job {target.word} of user(s) {','.join(users)} does not exist"
        print(f'denied: job "{target.word}" does not exist' if target.job else by_name)
    return found, all(rows for _, rows in found)

"""`condor_rm`, `condor_hold` and `condor_release`."""

from typing import NamedTuple

from jobwise.model.ids import JobId
from jobwise.shims.call import Call, Exit, Flags, say, table
from jobwise.shims.htcondor import ads, arguments
from jobwise.shims.queries import EVER, all_rows, change, look_up
from jobwise.shims.rows import Row, singly
from jobwise.transport.requests import Action

EVICTION_PATIENCE = 15.0
_OPTIONS = table("words", "-all -constraint= -forcex", "-reason= -subcode=")


class Verb(NamedTuple):
    action: Action
    name: str
    done: str
    states: tuple[str, ...]  # that it applies to
    otherwise: str = ""


def condor_rm(call: Call) -> int:
    flags, states = arguments.parse(call, _OPTIONS), ("pending", "running", "held")
    if "-forcex" in flags:  # for a job that is being removed, and here has gone already
        done = "removed locally (remote state unknown)"
        return _act(call, flags, Verb("cancel", "remove", done, (*states, "cancelled")))
    return _act(call, flags, Verb("cancel", "remove", "marked for removal", states))


def condor_hold(call: Call) -> int:
    verb = Verb("hold", "hold", "held", ("pending", "running"), "already held")
    return _act(call, arguments.parse(call, _OPTIONS), verb)


def condor_release(call: Call) -> int:
    verb = Verb("release", "release", "released", ("held",), "not held to be released")
    return _act(call, arguments.parse(call, _OPTIONS), verb)


def _act(call: Call, flags: Flags, verb: Verb) -> int:
    targets, users = arguments.restriction(flags.operands)
    by_rule = "-all" in flags or "-constraint" in flags
    if not (targets or users or by_rule):
        raise Exit(1, "You did not specify any jobs")
    rows = all_rows(call.pool) if users or by_rule else []
    own = [row for row in rows if call.user in (row.user, "root")]
    groups = [(f' of user "{user}"', [row for row in rows if row.user == user]) for user in users]
    if "-all" in flags:
        groups.append(("", own))
    if "-constraint" in flags:
        tasks = singly(own)
        verdicts = ads.meeting(flags, list(map(ads.job_ad, tasks)))
        met = [row for row, meets in zip(tasks, verdicts, strict=True) if meets]
        groups.append((f" matching constraint ({' && '.join(flags.all('-constraint'))})", met))
    chosen: list[Row] = []
    done, failed = [], []
    for target, found in look_up(call.pool, targets, EVER if "-forcex" in flags else None):
        if not target.tasks:
            groups.append((f" in cluster {target.job}", found))
        elif found and found[0].state in verb.states:
            chosen += found
            done.append(f"Job {target.word} {verb.done}")
        else:
            failed.append(f"Job {target.word} {verb.otherwise if found else 'not found'}")
    for which, found in groups:
        if fitting := [row for row in found if row.state in verb.states]:
            chosen += fitting
            done.append(f"All jobs{which} have been {verb.done}")
        else:
            failed.append(f"Couldn't find/{verb.name} all jobs{which}")
    _apply(call, verb.action, [row for row in chosen if not row.finished])
    for line in done:
        print(line)
    for line in failed:
        say("", line)
    return int(bool(failed))


def _apply(call: Call, action: Action, rows: list[Row]) -> None:
    change(call, action, rows)
    if action == "hold":  # HTCondor takes a running job off its node
        running = [row for row in rows if row.state == "running"]
        change(call, "requeue", running)
        if running:
            call.pool.wait([JobId(row.job.id, row.index) for row in running], EVICTION_PATIENCE)

"""`qstat`, as PBS Pro prints it."""

import time
from collections import Counter

from jobwise.dialects.description import QUEUE
from jobwise.model.errors import InvalidRequest
from jobwise.model.text import one_line
from jobwise.model.units import KIB, MIB
from jobwise.shims.call import Call, Flags, say, table
from jobwise.shims.pbs import terms
from jobwise.shims.pbs.terms import Attributes, print_full
from jobwise.shims.queries import MAX_ESTIMATES, all_rows, look_up, queues_of, why
from jobwise.shims.rows import Row, singly
from jobwise.shims.text import clock, date

_OPTIONS = table("getopt", "-f -F= -x -H -a -u= -n -1 -t -r -i -s -J -w -B -Q -q", moot="-E -e")
KEEP_COMPLETED = 300  # for which Torque's `qstat -f ID` answers for a job that has ended


def qstat(call: Call) -> int:
    flags = call.parse(_OPTIONS, version=terms.VERSION)
    if flags.last("-F", "json").lower() != "json":
        raise InvalidRequest(f"-F {flags.last('-F')} is not supported.", "Use -F json.")
    if any(name in flags for name in ("-B", "-Q", "-q")):
        _print_totals(call, flags)
        return 0
    rows, status = _chosen(call, flags)
    if "-f" in flags:
        full = _full_as_torque if _may_be_for_torque(flags) else _full
        print_full(flags, "Jobs", "Job Id: ", {terms.job_id(row): full(row) for row in rows})
    elif rows and any(name in flags for name in ("-a", "-u", "-n", "-r", "-i", "-s", "-H")):
        _print_alternative(call, rows, flags)
    elif rows:
        _print_usual(rows, wide="-w" in flags)
    return status


def _chosen(call: Call, flags: Flags) -> tuple[list[Row], int]:
    history, status = "-x" in flags or "-H" in flags, 0
    ids = [word for word in flags.operands if word[:1].isdigit()]
    queues = [word.partition("@")[0] for word in flags.operands if word not in ids]
    rows: list[Row] = []
    if queues or not ids:
        everything = all_rows(call.pool, time.time() - terms.HISTORY if history else None)
        own = [row for row in everything if not queues or "" in queues or row.queue in queues]
        rows += terms.with_parents(own, tasks="-t" in flags)
    for target, found in look_up(call.pool, list(map(terms.target, ids))):
        if not found:
            say(f"qstat: Unknown Job Id {target.word}")
            status = terms.UNKNOWN_JOB
        elif not history and all(_has_gone(row, flags) for row in found):
            hint = "use -x or -H to obtain historical job information"
            say(f"qstat: {target.word} Job has finished, {hint}")
            status = terms.JOB_FINISHED
        else:
            rows += (
                singly(found) if target.tasks else terms.with_parents(found, tasks="-t" in flags)
            )
    states = (
        ("F" if "-H" in flags else "")
        + ("RB" if "-r" in flags else "")
        + ("QH" if "-i" in flags else "")
    )
    users = [user.partition("@")[0] for user in flags.items("-u")]
    rows = [row for row in rows if not states or terms.state(row) in states]
    rows = [row for row in rows if row.job.array or "-J" not in flags]
    return [row for row in rows if not users or row.user in users], status


def _may_be_for_torque(flags: Flags) -> bool:
    return "-f" in flags and not any(name in flags for name in ("-x", "-H", "-F"))


def _has_gone(row: Row, flags: Flags) -> bool:
    is_kept = _may_be_for_torque(flags) and time.time() < (row.ended_at or 0) + KEEP_COMPLETED
    return terms.state(row) == "F" and not is_kept


def _cut(text: str, width: int) -> str:
    return f"{text[: width - 1]}*" if len(text) > width else text.ljust(width)


def _word(text: str) -> str:
    """Clients count the words of a line."""
    return text.replace(" ", "_")


def _print_usual(rows: list[Row], *, wide: bool) -> None:
    width = 30 if wide else 16
    print(f"{'Job id':{width}}  {'Name':16} {'User':16}  Time Use S Queue")
    print(f"{'-' * width}  {'-' * 16} {'-' * 16}  -------- - -----")
    for row in rows:
        # CPU time is known only at the end, and 00:00:00 would look like a job that hangs.
        used = clock(row.cpu_seconds if row.finished else row.elapsed) if row.run else "0"
        print(
            f"{terms.job_id(row):{width + 1}} {_cut(_word(row.name), 16)} {_cut(row.user, 16)}"
            f"  {used:>8} {terms.state(row)} {row.queue:16}"
        )


def _print_alternative(call: Call, rows: list[Row], flags: Flags) -> None:
    print(f"\n{QUEUE}: \n{'':60}Req'd  Req'd   Elap")
    print("Job ID          Username Queue    Jobname    SessID NDS TSK Memory Time  S Time")
    print("--------------- -------- -------- ---------- ------ --- --- ------ ----- - -----")
    for number, row in enumerate(rows):
        limit = row.job.resources.time_limit
        more = [terms.exec_host(row) or " -- "] if "-n" in flags else []
        if "-s" in flags:
            is_explained = row.state != "running" and number < MAX_ESTIMATES
            more.append(why(call.pool, row) if is_explained else " -- ")
        print(
            f"{terms.job_id(row):15} {_cut(row.user, 8)} {_cut(row.queue, 8)}"
            f" {_cut(_word(row.name), 10)} {'-- ':>6} {row.node_count:3} {row.cpus:3}"
            f" {_size(row.memory) if row.memory else '-- ':>6}"
            f" {clock(limit)[:-3] if limit else '-- ':>5} {terms.state(row)}"
            f" {clock(row.elapsed)[:-3] if row.run else '-- ':>5}"
            + "".join(f" {text}" if "-1" in flags else f"\n   {text}" for text in more)
        )


def _size(amount: int) -> str:
    return f"{amount // (KIB * MIB)}gb" if amount % (KIB * MIB) == 0 else f"{-(-amount // MIB)}mb"


def _full(row: Row) -> Attributes:
    job, asked = row.job, row.job.resources
    wanted = {
        "mem": row.memory and _size(row.memory),
        "ncpus": row.cpus,
        "ngpus": int(asked.gpus * row.node_count) or None,
        "nodect": row.node_count,
        "select": f"{row.node_count}:ncpus={-(-row.cpus // row.node_count)}",
        "walltime": asked.time_limit and clock(asked.time_limit),
    }
    begins = job.waiting.starts_at if job.waiting and row.reason == "begin" else None
    waiting = job.waiting.detail if job.waiting and row.reason else None
    attributes = {
        "Job_Name": row.name,
        "Job_Owner": f"{row.user}@{job.submit_host}",
        "resources_used": terms.resources_used(row) or None,
        "job_state": terms.state(row),
        "queue": row.queue,
        "server": QUEUE,
        "Account_Name": job.account and one_line(job.account),
        "ctime": date(job.submitted_at),
        "Error_Path": f"{job.submit_host}:{row.path(job.stderr)}",
        "exec_host": terms.exec_host(row) or None,
        "Execution_Time": date(begins) or None,
        "Hold_Types": terms.hold_types(row),
        "Join_Path": "oe" if job.stdout == job.stderr else "n",
        "mtime": date(row.ended_at or row.started_at or job.submitted_at),
        "Output_Path": f"{job.submit_host}:{row.path(job.stdout)}",
        "qtime": date(job.submitted_at),
        "Resource_List": {name: value for name, value in wanted.items() if value},
        "stime": date(row.started_at) or None,
        "comment": f"Not Running: {one_line(waiting)}" if waiting else None,
        "Exit_status": terms.exit_status(row) if row.finished else None,
        "run_count": row.run.attempts if row.run else None,
        "array": "True" if row.grouped else None,
        "array_index": None if row.grouped else row.index,
    }
    return {name: value for name, value in attributes.items() if value is not None}


def _full_as_torque(row: Row) -> Attributes:
    attributes = _full(row)
    if attributes["job_state"] == "F":
        attributes |= {"job_state": "C", "exit_status": attributes.pop("Exit_status")}
    return attributes


def _print_totals(call: Call, flags: Flags) -> None:
    rows, of_server = terms.with_parents(all_rows(call.pool), tasks=False), "-B" in flags
    counts = {
        name: Counter(terms.state(row) for row in rows if of_server or row.queue == name)
        for name in ([QUEUE] if of_server else flags.operands or queues_of(rows))
    }
    if "-f" in flags:
        kind = "Server" if of_server else "Queue"
        own: Attributes = {"queue_type": "Execution", "enabled": "True", "started": "True"}
        own = {"server_state": "Active", "default_queue": QUEUE} if of_server else own
        items = {name: own | {"total_jobs": n.total()} for name, n in counts.items()}
        print_full(flags, kind, f"{kind}: ", items)
    elif of_server:
        print("Server             Max   Tot   Que   Run   Hld   Wat   Trn   Ext Status")
        print("---------------- ----- ----- ----- ----- ----- ----- ----- ----- -----------")
        print(f"{QUEUE:16} {0:5} {len(rows):5} {_counts(counts[QUEUE])} Active")
    elif "-Q" in flags:
        print("Queue              Max   Tot Ena Str   Que   Run   Hld   Wat   Trn   Ext Type")
        print("---------------- ----- ----- --- --- ----- ----- ----- ----- ----- ----- ----")
        for name, n in counts.items():
            print(f"{name:16} {0:5} {n.total():5} yes yes {_counts(n)} Exec")
    else:
        print(f"\nserver: {QUEUE}\n")
        print("Queue            Memory CPU Time Walltime Node   Run   Que   Lm  State")
        print("---------------- ------ -------- -------- ---- ----- ----- ----  -----")
        for name, n in counts.items():
            running, queued = n["R"] + n["B"], n["Q"] + n["H"] + n["W"]
            print(f"{name:16}   --      --       --     --  {running:5} {queued:5}   --   E R")


def _counts(n: Counter[str]) -> str:
    return " ".join(f"{count:5}" for count in (n["Q"], n["R"] + n["B"], n["H"], n["W"], 0, 0))

"""`squeue`."""

import os
import time

from jobwise.dialects.description import QUEUE
from jobwise.dialects.values import positive
from jobwise.model import hostlist
from jobwise.model.text import one_line
from jobwise.shims import text
from jobwise.shims.call import Call, Exit, Flags, table
from jobwise.shims.queries import EVER, listed, with_estimates
from jobwise.shims.rows import Row, Target, singly
from jobwise.shims.slurm import listing, terms
from jobwise.shims.slurm.listing import Field, RowFilter

OPTIONS = table(
    "getopt",
    "-h|--noheader -j|--jobs= -u|--user|--users= --me -t|--states= -n|--name= -p|--partition="
    " -A|--account= -w|--nodelist= -q|--qos= -o|--format= -O|--Format= -l|--long -r|--array"
    " --start -S|--sort= -i|--iterate=",
    moot="-a|--all --hide -M|--clusters= --local --noconvert --only-job-state -P|--priority",
)
_SHORT = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R"
_LONG = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R"
_START = "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R"
_NULL = "(null)"


def _nodes_or_reason(row: Row) -> str:
    if row.state in ("pending", "held", "failed"):
        return f"({terms.reason(row)})"
    return hostlist.compress(row.nodes)


def _time_limit(row: Row) -> str:
    return terms.short_duration(row.job.resources.time_limit)


def _time_left(row: Row) -> str:
    limit = row.job.resources.time_limit
    return terms.short_duration(limit and max(limit - int(row.elapsed), 0))


def _memory(row: Row) -> str:
    return terms.size(row.job.resources.memory_per_cpu or row.job.resources.memory)


def _directive(letter: str, names: str, title: str, option: str, unset: str = _NULL) -> Field[Row]:
    return Field(letter, names, title, lambda row: terms.directive(row, option) or unset)


FIELDS: list[Field[Row]] = [
    Field("i", "jobarrayid", "JOBID", terms.job_id),
    Field("A", "jobid", "JOBID", terms.raw_id),
    Field("F", "arrayjobid", "ARRAY_JOB_ID", lambda row: row.job.id),
    Field("K", "arraytaskid", "ARRAY_TASK_ID", terms.task_ids),
    Field("j", "name", "NAME", lambda row: row.name),
    Field("u", "username", "USER", lambda row: row.user),
    Field("U", "userid", "UID", lambda row: row.job.owner.uid),
    Field("g", "groupname", "GROUP", lambda row: row.job.owner.group or _NULL),
    Field("P", "partition", "PARTITION", lambda row: row.queue),
    Field("a", "account", "ACCOUNT", lambda row: one_line(row.job.account or _NULL)),
    Field("T", "state", "STATE", terms.state),
    Field("t", "statecompact", "ST", lambda row: terms.CODES[terms.state(row)]),
    Field("r", "reason", "REASON", terms.reason),
    Field("R", "reasonlist", "NODELIST(REASON)", _nodes_or_reason),
    Field("N", "nodelist", "NODELIST", lambda row: hostlist.compress(row.nodes)),
    Field("B", "batchhost", "EXEC_HOST", lambda row: next(iter(row.nodes), "n/a")),
    Field("Y", "schednodes", "SCHEDNODES", lambda row: _NULL),
    Field("M", "timeused", "TIME", lambda row: terms.short_duration(row.elapsed), whole=True),
    Field("l", "timelimit", "TIME_LIMIT", _time_limit, whole=True),
    Field("L", "timeleft", "TIME_LEFT", _time_left, whole=True),
    Field("V", "submittime", "SUBMIT_TIME", lambda row: terms.date(row.job.submitted_at, "N/A")),
    Field("S", "starttime", "START_TIME", lambda r: terms.date(terms.expected_start(r), "N/A")),
    Field("e", "endtime", "END_TIME", lambda row: terms.date(terms.expected_end(row), "N/A")),
    Field("C", "numcpus", "CPUS", lambda row: row.cpus),
    Field("c", "mincpus", "MIN_CPUS", lambda row: row.job.resources.cpus),
    Field("D", "numnodes", "NODES", lambda row: row.node_count),
    Field("", "numtasks", "TASKS", lambda row: row.job.resources.total_ranks),
    Field("", "cpus-per-task", "CPUS_PER_TASK", lambda row: row.job.resources.cpus),
    Field("m", "minmemory", "MIN_MEMORY", _memory),
    Field("b", "tres-per-node gres", "TRES_PER_NODE", lambda row: terms.gres(row) or "N/A"),
    Field("d", "mintmpdisk", "MIN_TMP_DISK", lambda row: 0),
    Field("z", "sct", "S:C:T", lambda row: "*:*:*"),
    Field("", "pendingtime", "PENDING_TIME", lambda row: int(row.waited)),
    Field("", "tres-alloc tres", "TRES_ALLOC", terms.tres),
    Field("E", "dependency", "DEPENDENCY", lambda row: terms.dependency(row) or _NULL),
    Field("Z", "workdir", "WORK_DIR", lambda row: one_line(row.job.cwd)),
    Field("o", "command", "COMMAND", lambda row: one_line(" ".join(row.job.argv))),
    Field("", "stdin", "STDIN", lambda row: row.path(row.job.stdin)),
    Field("", "stdout", "STDOUT", lambda row: row.path(row.job.stdout)),
    Field("", "stderr", "STDERR", lambda row: row.path(row.job.stderr)),
    Field("", "exit_code", "EXIT_CODE", lambda row: row.exit_code << 8 | row.signal),
    Field("", "cluster", "CLUSTER", lambda row: QUEUE),
    Field("Q", "prioritylong", "PRIORITY", lambda row: int(row.state != "held")),
    Field("p", "priority", "PRIORITY", lambda row: f"{row.state != 'held':.14f}"),
    _directive("k", "comment", "COMMENT", "--comment"),
    _directive("q", "qos", "QOS", "--qos"),
    _directive("f", "feature", "FEATURES", "--constraint"),
    _directive("v", "reservation", "RESERVATION", "--reservation"),
    _directive("w", "wckey", "WCKEY", "--wckey"),
    _directive("y", "nice", "NICE", "--nice", "0"),
    _directive("n", "reqnodes", "REQ_NODES", "--nodelist", ""),
    _directive("x", "excnodes", "EXC_NODES", "--exclude", ""),
]


def squeue(call: Call) -> int:
    flags = call.parse(OPTIONS, version=terms.VERSION)
    usual = _START if "--start" in flags else _LONG if "-l" in flags else None
    if "-O" in flags:
        layout = listing.parse_long(FIELDS, flags.last("-O"))
    elif chosen := flags.last("-o") or usual or os.environ.get("SQUEUE_FORMAT"):
        layout = listing.parse_short(FIELDS, chosen)
    elif chosen := os.environ.get("SQUEUE_FORMAT2"):
        layout = listing.parse_long(FIELDS, chosen)
    else:
        layout = listing.parse_short(FIELDS, _SHORT)
    while True:
        rows = _chosen(call, flags)
        if "-h" not in flags and ("-l" in flags or "-i" in flags):
            print(text.date(time.time(), "%a %b %d %H:%M:%S %Y"))
        listing.print_table(layout, rows, header="-h" not in flags)
        if "-i" not in flags:
            return 0
        print(flush=True)
        time.sleep(positive(flags.last("-i")))


def _is_forgotten(call: Call, job: int) -> bool:
    """By Slurm, that is. Cromwell takes any other answer to mean that the job is alive."""
    lately = time.time() - terms.MIN_JOB_AGE
    return all(
        x.finished and (x.ended_at or 0) < lately
        for x in listed(call.pool, [Target.of(job, None)], EVER)
    )


def _chosen(call: Call, flags: Flags) -> list[Row]:
    wanted = terms.states(flags.items("-t") or ["PD", *([] if "--start" in flags else ["R"])])
    targets = terms.targets([*flags.all("-j"), *flags.operands])
    since = None if wanted <= {"PENDING", "RUNNING"} else time.time() - terms.MIN_JOB_AGE
    if targets or "-n" in flags:  # a job that is asked for is shown however long ago it ended
        since = since and EVER
    users = [call.user] if "--me" in flags else flags.items("-u")
    chosen = RowFilter(wanted, users, *map(flags.items, ("-n", "-w", "-p", "-A")))
    rows = chosen.rows(call, targets, since)
    if len(targets) == 1 and not rows and _is_forgotten(call, targets[0].job):
        raise Exit(1, "slurm_load_jobs error: Invalid job id specified")
    if "-q" in flags:
        rows = [row for row in rows if terms.directive(row, "--qos") in flags.items("-q")]
    rows = with_estimates(call, rows) if "--start" in flags else rows
    rows = singly(rows) if "-r" in flags else rows
    # Held jobs have no priority, and Slurm lists the newest of them first.
    rows.sort(key=lambda row: (1, -row.job.id) if row.state == "held" else (0, row.job.id))
    listing.sort(FIELDS, rows, flags.items("-S") or (["S", "i"] if "--start" in flags else "Pt"))
    return rows

"""`qstat`."""

import os
import time
from xml.sax.saxutils import escape

from jobwise.dialects.description import QUEUE
from jobwise.model.errors import InvalidRequest
from jobwise.model.text import one_line
from jobwise.shims.call import Call, Exit, Flags, table
from jobwise.shims.gridengine import columns, terms
from jobwise.shims.queries import all_rows, nodes_of, queues_of, why
from jobwise.shims.rows import Row
from jobwise.shims.text import date

_OPTIONS = table("words", "-u= -s= -q= -g= -j= -f -r -xml -ext -urg -pri", moot="-ne -explain=")
_SCHEMA = "http://arc.liv.ac.uk/repos/darcs/sge/source/dist/util/resources/schemas/qstat/qstat.xsd"
_RECENT = 3600  # for `-s z`


def qstat(call: Call) -> int:
    flags = call.parse(_OPTIONS, version=terms.VERSION)
    if flags.operands:
        raise InvalidRequest(f'invalid option argument "{flags.operands[0]}"')
    if "-xml" in flags and (other := next((n for n in ("-j", "-f") if n in flags), None)):
        raise InvalidRequest(f"-xml is not supported together with {other}.")
    if "t" in flags.last("-g") or set(flags.last("-s")) - set("prszhaujod"):
        name = "-g" if "t" in flags.last("-g") else "-s"
        raise InvalidRequest(f"{name} {flags.last(name)} is not supported.")
    if "-j" in flags:
        _print_details(call, flags.all("-j"))
    elif "c" in flags.last("-g"):
        _print_queues(call)
    elif "-xml" in flags:
        _print_xml(_chosen(call, flags), flags)
    elif "-f" in flags:
        _print_by_node(call, _chosen(call, flags), columns.chosen(flags))
    elif rows := _chosen(call, flags):
        _print_jobs(rows, flags)
    return 0


def _print_jobs(rows: list[Row], flags: Flags) -> None:
    shown = columns.chosen(flags)
    header = " ".join(column.heading for column in shown)
    print(f"{header}\n{'-' * (len(header) - 1)}")
    for row in rows:
        print(columns.line(row, shown))
        if "-r" in flags:
            print(f"       Full jobname:     {row.name}")
            print(f"       Hard Resources:   {_resources(row)}")


def _chosen(call: Call, flags: Flags) -> list[Row]:
    letters = flags.last("-s", "prs").replace("a", "prs")
    wanted = {"r": ["r"], "p": ["qw", "hqw"], "h": ["hqw"], "z": ["z"]}
    states = [state for letter in letters for state in wanted.get(letter, [])]
    users, queues = terms.users(call, flags.items("-u")), flags.items("-q")
    rows = [
        row
        for row in all_rows(call.pool, time.time() - _RECENT if "z" in letters else None)
        if columns.state(row) in states
        and terms.is_owned(row, users)
        and (not queues or row.queue in (queue.partition("@")[0] for queue in queues))
    ]
    if "d" in flags.last("-g"):
        rows = [task for row in rows for task in row.each()]
    return sorted(rows, key=lambda row: (row.state != "running", row.job.id))


def _resources(row: Row) -> str:
    asked = row.job.resources
    amounts = {"h_rt": asked.time_limit, "h_vmem": asked.memory_per_cpu, "gpu": asked.gpus}
    return ",".join(f"{name}={int(amount)}" for name, amount in amounts.items() if amount)


def _print_by_node(call: Call, rows: list[Row], shown: list[columns.JobColumn]) -> None:
    print("queuename                      qtype resv/used/tot. load_avg arch          states")
    arch = "lx-" + os.uname().machine.replace("x86_64", "amd64").replace("aarch64", "arm64")
    for node in nodes_of(call.pool):
        name, slots = (
            f"{QUEUE}@{node.name}",
            f"0/{node.cpus - node.free_cpus}/{node.cpus}",
        )
        state = {"up": "", "down": "au"}.get(node.state, "d")
        print(f"{'-' * 81}\n{name:30.30} BIP   {slots:14} {'-NA-':8} {arch:13} {state}")
        for row in rows:
            if row.state == "running" and node.name in row.nodes:
                print(columns.line(row, shown))
    if waiting := [row for row in rows if row.reason]:
        print(f"\n{'#' * 76}\n{' - PENDING JOBS' * 5}\n{'#' * 76}")
        print("\n".join(columns.line(row, shown) for row in waiting))


def _print_queues(call: Call) -> None:
    nodes = nodes_of(call.pool)
    total, used = sum(n.cpus for n in nodes), sum(n.cpus - n.free_cpus for n in nodes)
    free = sum(node.free_cpus for node in nodes if node.state == "up")
    print("CLUSTER QUEUE                   CQLOAD   USED    RES  AVAIL  TOTAL aoACDS  cdsuE  ")
    print("-" * 80)
    counts = "".join(f"{n:6} " for n in (used, 0, free, total, 0, total - used - free))
    for name in queues_of(all_rows(call.pool)):
        print(f"{name:30.30} {'-NA-':>7} {counts}")


def _print_xml(rows: list[Row], flags: Flags) -> None:
    print(f"<?xml version='1.0'?>\n<job_info  xmlns:xsd=\"{_SCHEMA}\">")
    for section, running in (("queue_info", True), ("job_info", False)):
        print(f"  <{section}>")
        for row in (row for row in rows if (row.state == "running") == running):
            print(f'    <job_list state="{"running" if running else "pending"}">')
            for name, value in columns.elements(row, flags).items():
                print(f"      <{name}>{escape(str(value))}</{name}>")
            print("    </job_list>")
        print(f"  </{section}>")
    print("</job_info>")


def _print_details(call: Call, words: list[str]) -> None:
    found = terms.find(call, words)
    jobs = {row.job.id: row for _, rows in found for row in rows}
    if not jobs:
        raise Exit(1, "Following jobs do not exist: ", ", ".join(one.word for one, _ in found))
    for row in jobs.values():
        job = row.job
        fields = {
            "job_number": job.id,
            "submission_time": date(job.submitted_at),
            "owner": row.user,
            "uid": str(job.owner.uid),
            "group": job.owner.group,
            "sge_o_host": job.submit_host,
            "account": job.account or "sge",
            "cwd": job.cwd,
            "hard resource_list": _resources(row),
            "job_name": row.name,
            "job_args": ",".join(job.argv[1:]),
            "script_file": job.argv[0],
            "jid_predecessor_list": ",".join(str(one.job) for one in job.awaiting),
            "job-array tasks": job.array and "{}-{}:{}".format(*job.array.ranges[0]),
            "scheduling info": row.reason and why(call.pool, row),
        }
        print("=" * 62)
        for name, value in fields.items():
            if value:
                print(f"{name + ':':28}{one_line(str(value))}")

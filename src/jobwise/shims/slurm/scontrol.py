"""`scontrol`: show, hold, release, requeue, update, top and ping."""

import os
import signal
import time

from jobwise.dialects.description import QUEUE
from jobwise.dialects.placing import parse_begin
from jobwise.dialects.slurm import reader
from jobwise.dialects.values import whole
from jobwise.model import hostlist
from jobwise.model.errors import InvalidRequest
from jobwise.model.ids import JobId
from jobwise.model.job.arrays import MAX_TASKS
from jobwise.model.pool.status import NodeStatus
from jobwise.model.text import one_line
from jobwise.model.units import MIB
from jobwise.shims.call import Call, Exit, say, table
from jobwise.shims.queries import EVER, all_rows, change, listed, look_up, nodes_of, queues_of
from jobwise.shims.rows import Row
from jobwise.shims.slurm import sinfo, terms
from jobwise.transport.requests import Revision, Selection

OPTIONS = table(
    "getopt",
    "-o|--oneliner",
    moot="-a|--all -d|--details -M|--clusters= --local -Q|--quiet -v|--verbose --hide",
)
_NULL = "(null)"
Record = list[str]


def scontrol(call: Call) -> int:
    flags = call.parse(OPTIONS, version=terms.VERSION)
    action, *words = flags.operands or [""]
    match action.lower():
        case "show" if words:
            kind, _, name = words[0].partition("=")
            for record in _show(call, kind.lower(), [name] if name else words[1:]):
                print(" ".join(record) if "-o" in flags else "\n   ".join(record) + "\n")
            return 0
        case "hold" | "uhold" | "release" | "requeue" if words:
            return _change(call, action.lower(), words)
        case "ping":
            nodes_of(call.pool)
            print(f"Slurmctld(primary) at {os.uname().nodename} is UP")
            return 0
        case "version":
            print(terms.VERSION)
            return 0
        case "update" if words:
            return _update(call, words)
        case "top" if words:
            return _revise(call, words, {}, Revision(place="first"))
    raise InvalidRequest(
        f"{' '.join(flags.operands) or 'The interactive mode'} is not supported.",
        "Use show, hold, release, requeue, update or top, with what they act on.",
    )


def _change(call: Call, action: str, words: list[str]) -> int:
    status = 0
    ids = (word.lower().removeprefix("jobid=").removeprefix("job=") for word in words)
    for target, rows in look_up(call.pool, terms.targets(ids)):
        requeues, problem = action == "requeue", None
        if not rows:
            problem = "Invalid job id specified"
        elif requeues and all(row.state in ("pending", "held") for row in rows):
            problem = "Job is pending execution"
        elif requeues:
            # A job that requeues itself, as submitit's do, must see this command succeed.
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            change(call, "rerun", [row for row in rows if row.finished])
            change(call, "requeue", [row for row in rows if row.state == "running"])
        elif all(row.finished for row in rows):
            problem = "Job has already finished"
        if problem:
            say(f"{problem} for job {target.word}")
            say(*([] if requeues else [f"slurm_suspend error: {problem}"]))
            status = 1
        elif not requeues:
            change(call, "release" if action == "release" else "hold", listed(call.pool, [target]))
    return status


def _update(call: Call, words: list[str]) -> int:
    if words[0].lower() in ("job", "jobid"):  # as in `update job 12 TimeLimit=30`
        words = ["=".join(words[:2]), *words[2:]]
    ids, options, limit, begins_at = [], {}, None, None
    for word in words:
        name, _, value = word.replace("+=", "=+").partition("=")
        match name.lower():
            case "job" | "jobid":
                ids.append(value)
            case "timelimit":
                seconds = reader.parse_time(value.removeprefix("+"))
                plus = "+" if value.startswith("+") else ""
                options["time"] = f"{plus}{seconds or 0:.0f}s" if seconds or plus else "none"
            case "arraytaskthrottle":
                limit = whole(value)
            case "starttime" | "eligibletime":
                begins_at = parse_begin(value)
            case _:
                raise InvalidRequest(
                    f"update {name} is not supported.",
                    "Use TimeLimit, StartTime, ArrayTaskThrottle or `jobwise update`.",
                )
    if not ids or (not options and limit is None and begins_at is None):
        raise InvalidRequest("update needs a job and a change, as in JobId=12 TimeLimit=2:00:00.")
    return _revise(call, ids, options, Revision(array_limit=limit, begins_at=begins_at))


def _revise(call: Call, ids: list[str], options: dict[str, str], revision: Revision) -> int:
    problems: list[str] = []
    for target, rows in look_up(call.pool, terms.targets(ids)):
        if target.tasks:
            problems.append(f"Only a whole job can be changed, not {target.word}")
        elif all(row.finished for row in rows):
            problem = "Job has already finished" if rows else "Invalid job id specified"
            problems.append(f"{problem} for job {target.word}")
        else:
            chosen = Selection((JobId(target.job),))
            problems += call.pool.revise("update", chosen, options, revision).refusals
    say(*problems)
    return int(bool(problems))


def _show(call: Call, kind: str, words: list[str]) -> list[Record]:
    def asks_for(name: str, least: int) -> bool:
        return len(kind) >= least and name.startswith(kind)

    if asks_for("hostnames", 5):
        text = ",".join(words) or os.environ.get("SLURM_JOB_NODELIST")
        if not text:
            raise Exit(0, "scontrol: error: host list is empty")
        print("\n".join(hostlist.expand(text)))
    elif asks_for("hostlistsorted", 5):
        hosts = hostlist.expand(",".join(words))
        if len(kind) > len("hostlist"):
            hosts.sort(key=lambda host: (host.rstrip("0123456789"), len(host), host))
        print(hostlist.compress(hosts))
    elif asks_for("jobs", 1) or kind == "jobid":
        return _jobs(call, words)
    elif asks_for("nodes", 1):
        nodes = {node.name: node for node in nodes_of(call.pool)}
        names = hostlist.expand(",".join(words)) or list(nodes)
        if missing := [name for name in names if name not in nodes]:
            print(f"Node {missing[0]} not found")
            raise Exit(1)
        return [_node(nodes[name]) for name in names]
    elif asks_for("partitions", 1) or kind == "partitionname":
        everything = nodes_of(call.pool)
        return [_partition(name, everything) for name in words or queues_of(all_rows(call.pool))]
    elif asks_for("config", 1):
        _print_config()
    else:
        raise InvalidRequest(
            f"show {kind} is not supported.",
            "Use job, node, partition, config, hostnames or hostlist.",
        )
    return []


def _jobs(call: Call, words: list[str]) -> list[Record]:
    targets = terms.targets(words)
    rows = listed(call.pool, targets, EVER if targets else time.time() - terms.MIN_JOB_AGE)
    if targets and not rows:
        raise Exit(1, "slurm_load_jobs error: Invalid job id specified")
    if not rows:
        print("No jobs in the system")
    return [_job(row) for row in rows]


def _job(row: Row) -> Record:
    job, asked = row.job, row.job.resources
    array = f"ArrayJobId={job.id} ArrayTaskId={terms.task_ids(row)} " if job.array else ""
    if job.array and job.array.limit:
        array += f"ArrayTaskThrottle={job.array.limit} "
    submitted = terms.date(job.submitted_at, "Unknown")
    memory = "MinMemoryCPU" if asked.memory_per_cpu else "MinMemoryNode"
    comment = terms.directive(row, "--comment")
    return [
        f"JobId={terms.raw_id(row)} {array}JobName={row.name}",
        f"UserId={row.user}({job.owner.uid}) GroupId={job.owner.group or _NULL} MCS_label=N/A",
        f"Priority={int(row.state != 'held')} Nice=0 Account={one_line(job.account or _NULL)}"
        f" QOS={terms.directive(row, '--qos') or _NULL}",
        f"JobState={terms.state(row)} Reason={terms.reason(row)}"
        f" Dependency={terms.dependency(row) or _NULL}",
        f"Requeue=1 Restarts={row.run.attempts - 1 if row.run else 0}"
        f" BatchFlag={int(not job.attached)} Reboot=0 ExitCode={row.exit_code}:{row.signal}",
        f"RunTime={terms.duration(row.elapsed)} TimeLimit={terms.duration(asked.time_limit)}"
        " TimeMin=N/A",
        f"SubmitTime={submitted} EligibleTime={terms.eligible(row)}",
        f"StartTime={terms.date(terms.expected_start(row), 'Unknown')}"
        f" EndTime={terms.date(terms.expected_end(row), 'Unknown')} Deadline=N/A",
        f"Partition={row.queue} AllocNode:Sid={job.submit_host}:0",
        f"ReqNodeList={terms.directive(row, '--nodelist') or _NULL}"
        f" ExcNodeList={terms.directive(row, '--exclude') or _NULL}",
        f"NodeList={hostlist.compress(row.nodes)}",
        *([f"BatchHost={row.nodes[0]}"] if row.nodes else []),
        f"NumNodes={row.node_count} NumCPUs={row.cpus} NumTasks={asked.total_ranks}"
        f" CPUs/Task={asked.cpus} ReqB:S:C:T=0:0:*:*",
        f"TRES={terms.tres(row)}",
        f"MinCPUsNode={asked.cpus} {memory}={terms.size(asked.memory_per_cpu or asked.memory)}"
        " MinTmpDiskNode=0",
        f"Features={terms.directive(row, '--constraint') or _NULL} DelayBoot=00:00:00",
        f"Command={one_line(' '.join([os.path.join(job.cwd, job.argv[0]), *job.argv[1:]]))}",
        f"WorkDir={one_line(job.cwd)}",
        *([f"Comment={comment} "] if comment else []),
        f"StdErr={row.path(job.stderr)}",
        f"StdIn={row.path(job.stdin)}",
        f"StdOut={row.path(job.stdout)}",
        *([f"TresPerNode={terms.gres(row)}"] if asked.gpus else []),
    ]


def _node(node: NodeStatus) -> Record:
    busy, memory = node.cpus - node.free_cpus, terms.size(node.memory_bytes // MIB * MIB)
    states = {"draining": "MIXED+DRAIN", "drained": "IDLE+DRAIN"}
    cards = f",gres/gpu={node.gpus}" if node.gpus else ""
    return [
        f"NodeName={node.name} CoresPerSocket=1 ",
        f"CPUAlloc={busy} CPUEfctv={node.cpus} CPUTot={node.cpus} CPULoad=N/A",
        f"AvailableFeatures={sinfo.features(node)}",
        f"ActiveFeatures={sinfo.features(node)}",
        f"Gres={sinfo.gres(node)}",
        f"NodeAddr={node.name} NodeHostName={node.name}",
        f"RealMemory={node.memory_bytes // MIB} FreeMem=N/A Sockets={node.cpus} Boards=1",
        f"State={states.get(node.state, sinfo.state(node).upper())} ThreadsPerCore=1 TmpDisk=0"
        " Weight=1 Owner=N/A MCS_label=N/A",
        f"Partitions={QUEUE} ",
        f"CfgTRES=cpu={node.cpus},mem={memory},billing={node.cpus}{cards}",
        f"AllocTRES={f'cpu={busy}' if busy else ''}",
    ]


def _partition(name: str, nodes: tuple[NodeStatus, ...]) -> Record:
    cpus, gpus = sum(node.cpus for node in nodes), sum(node.gpus for node in nodes)
    memory = terms.size(sum(node.memory_bytes // MIB for node in nodes) * MIB)
    cards = f",gres/gpu={gpus}" if gpus else ""
    return [
        f"PartitionName={one_line(name)}",
        "AllowGroups=ALL AllowAccounts=ALL AllowQos=ALL",
        f"AllocNodes=ALL Default={'YES' if name == QUEUE else 'NO'} QoS=N/A",
        "DefaultTime=NONE DisableRootJobs=NO ExclusiveUser=NO GraceTime=0 Hidden=NO",
        "MaxNodes=UNLIMITED MaxTime=UNLIMITED MinNodes=0 LLN=NO MaxCPUsPerNode=UNLIMITED",
        f"Nodes={hostlist.compress(node.name for node in nodes) or _NULL}",
        f"State=UP TotalCPUs={cpus} TotalNodes={len(nodes)} SelectTypeParameters=NONE",
        "DefMemPerNode=UNLIMITED MaxMemPerNode=UNLIMITED",
        f"TRES=cpu={cpus},mem={memory},node={len(nodes)},billing={cpus}{cards}",
    ]


def _print_config() -> None:
    settings = {
        "AccountingStorageType": "accounting_storage/slurmdbd",
        "ClusterName": QUEUE,
        "KillWait": "5 sec",
        "MaxArraySize": MAX_TASKS,
        "MinJobAge": f"{terms.MIN_JOB_AGE} sec",
        "SelectType": "select/cons_tres",
        "SLURM_VERSION": terms.VERSION.split()[1],
    }
    print(f"Configuration data as of {terms.date(time.time(), '')}")
    for name, value in settings.items():
        print(f"{name:23} = {value}")

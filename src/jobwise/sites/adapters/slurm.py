"""Slurm."""

import os
import re
from collections.abc import Collection, Sequence

from jobwise.dialects.sheet import AFTER, array_text, limit_text
from jobwise.model import hostlist
from jobwise.model.job.spec import Dependency, JobSpec
from jobwise.model.text import one_line
from jobwise.model.units import clock_seconds
from jobwise.sites import adapter
from jobwise.sites.adapters import slurm_clusters as clusters
from jobwise.sites.adapters.flags import ScriptAdapter
from jobwise.sites.commands import failure

_ENDINGS = {
    "COMPLETED": None,
    "FAILED": None,
    "CANCELLED": "cancelled",
    "TIMEOUT": "time-limit",
    "DEADLINE": "time-limit",
    "OUT_OF_MEMORY": "out-of-memory",
    "NODE_FAIL": "node-failure",
    "BOOT_FAIL": "node-failure",
    "PREEMPTED": "preempted",
}
_SIGNALS = {125: 9}  # Slurm's own number for a kill for memory
_LAUNCH_FAILED = 53  # in place of a signal
_WAITING = ("PENDING", "CONFIGURING", "REQUEUED", "REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT")
_STUCK = re.compile(
    r"JobHeld|Partition(?:Time|Node)Limit|PartitionConfig|BadConstraints|Invalid(?:Account|QOS)"
    r"|Max\w*Per(?:Job|Node)|NotAllowed|requeued[ _]held"
)
# Slurm's reasons that do not speak for themselves.
_MEANINGS = {
    "Priority": "other jobs are ahead of it",
    "Resources": "the nodes that it needs are busy",
    "BeginTime": "it may not start yet",
    "JobHeldUser": "`scontrol release` lets it start",
    "JobHeldAdmin": "an administrator holds it",
    "PartitionConfig": "it asks for more than its partition has",
    "PartitionNodeLimit": "its partition does not offer that many nodes",
    "PartitionTimeLimit": "it asks for more time than its partition allows",
    "BadConstraints": "no node has all that it asks for",
}
_QUEUED = "ArrayJobID ArrayTaskID State exit_code NodeList StartTime EndTime TimeLimit Reason"
_ACCOUNTED = "JobID,State,ExitCode,NodeList,Start,End,Timelimit"
_TOLD = (
    "JobID,JobName,User,Partition,State,ExitCode,Elapsed,Timelimit,ReqMem,MaxRSS,NodeList,WorkDir"
)
_SHOWN = "scontrol"


class Slurm(ScriptAdapter):
    dialect = "slurm"
    programs = ("sbatch", "squeue", "scancel")
    canceller = ("scancel", "--quiet")
    settings = (b"SLURM_CONF", b"SLURM_CLUSTERS")
    ignored = (
        *(b"SQUEUE_", b"SCANCEL_", b"SACCT_", b"SLURM_TIME_FORMAT", b"SBATCH_WAIT"),
        *(b"SBATCH_ARRAY_INX", b"SBATCH_ERROR", b"SBATCH_INPUT", b"SBATCH_REQUEUE"),
        *(b"SLURM_JOB", b"SLURM_ARRAY_", b"SLURM_STEP", b"SLURM_MEM_", b"SLURM_CPU"),
        *(b"SLURM_NTASKS", b"SLURM_NPROCS"),
    )
    awaits_one_task = True
    least_index = 0
    one_range = False
    size_options = (
        "-t -N -n --ntasks-per-node --ntasks-per-gpu -c --cpus-per-gpu --mincpus --mem"
        " --mem-per-cpu --mem-per-gpu --gres -G --gpus-per-node --gpus-per-task --tres-per-task"
        " --exclusive --signal"
    )
    withheld = r"--requeue|--no-requeue|--parsable|-Q|-v|-W|--kill-on-invalid-dep"
    blocking = ("-W", "--wait")
    sets_time = r"^(?:-t|--time(?:-min)?(?:=|$))"
    dotted_tasks = True
    job_id = r"\d{1,12}(?:_\d{1,9})?(?:@\w[\w.-]*)?"

    def remedies(self, spec: JobSpec, complaint: str) -> list[str]:
        if "Invalid job array specification" in complaint:
            return ["Its indices must be below the site's MaxArraySize. Pilots have no such limit."]
        return super().remedies(spec, complaint)

    def submission(self, request: adapter.Request) -> tuple[list[str], bytes]:
        words = ["sbatch", *self.size_flags(request.spec), "--parsable", "--no-requeue"]
        words += [f"--job-name={one_line(request.spec.name)}", "--export=ALL"]
        output = adapter.output_of(request.folder, request.tag, "%a" if request.array else None)
        words += [f"--chdir={request.folder}", f"--output={output}"]
        if array := request.array:
            words.append(f"--array={array_text(array)}{limit_text(array)}")
        last = adapter.site_flags(request.site, "-p", "-A")
        if request.after:
            awaited = ",".join(_dependency(*each) for each in request.after)
            words += [f"--dependency={awaited}", "--kill-on-invalid-dep=yes"]
            receipts = (receipt for _, receipt in request.after)
            last += clusters.flag(clusters.shared_with(receipts, self._offered(request)))
        return [*words, *last], request.script

    def receipt_in(self, answer: str) -> str | None:
        found = re.search(r"(?m)^(\d+)(?:;(\S+))?$", answer)
        return clusters.qualified(found[1], found[2]) if found else None

    def receipt_of(self, request: adapter.Request, job: str, cluster: str) -> str:
        return clusters.qualified(job, cluster if self._offered(request) else "")

    def find(self, request: adapter.Request) -> str | None:
        fields, offered = "ArrayJobID Cluster State NodeList STDOUT", self._offered(request)
        for job, cluster, state, nodes, output in self._queue(fields, offered, [request.tag]):
            # Slurm also lists a job that it has refused for its size, as failed on no node.
            if request.tag in output and (nodes or state != "FAILED"):
                return self.receipt_of(request, job, cluster)
        return None

    def look(self, receipts: Collection[str]) -> adapter.Listing:
        listing: adapter.Listing = {}
        for cluster, jobs in clusters.by_cluster(receipts).items():
            for job, index, *fields in self._queue(_QUEUED, cluster, jobs):
                if (receipt := clusters.qualified(job, cluster)) in receipts:
                    listing.setdefault(receipt, {})[adapter.number(index)] = _report(*fields)
        return listing

    def look_back(self, receipts: Collection[str]) -> adapter.Listing:
        listing: adapter.Listing = {}
        for cluster, jobs in clusters.by_cluster(receipts).items():
            rows = self.commands.ask(
                *("sacct", *self._about(cluster), "-X", "-n", "-P", "-o", _ACCOUNTED),
                *("-j", ",".join(jobs)),
                SLURM_TIME_FORMAT="%s",
            )
            for row in (line.split("|") for line in rows.splitlines() if line.count("|") == 6):
                job, _, index = row[0].partition("_")
                report = _report(*row[1:])
                if report.phase == "over" and (index.isdecimal() or not index):
                    listing.setdefault(clusters.qualified(job, cluster), {})[
                        adapter.number(index)
                    ] = report
        return listing

    def task_id(self, receipt: str, index: int) -> str:
        job, cluster = clusters.parts(receipt)
        return clusters.qualified(f"{job}_{index}", cluster)

    def cancel(self, receipt: str, indices: Sequence[int] | None) -> None:
        job, cluster = clusters.parts(receipt)
        for batch in adapter.in_batches(
            [job] if indices is None else [f"{job}_{i}" for i in indices]
        ):
            self.commands.run(*self.canceller, *self._about(cluster), *batch)

    def investigate(self, job: str, info: adapter.SiteJobInfo) -> None:
        job, cluster = clusters.parts(job)
        scontrol, sacct = ((name, *self._about(cluster)) for name in ("scontrol", "sacct"))
        shown = self.commands.run(*scontrol, "show", "job", job)
        if shown.status and "Invalid job id" not in shown.err + shown.out:
            info.gaps.append(str(failure("scontrol", shown)))
        for block in re.findall(r"(?ms)^JobId=.*?(?=^JobId=|\Z)", shown.out):
            _read_job(block, info)
        is_remembered = bool(info.tasks)
        _read_accounts(self.consult(info, *sacct, "-P", "-j", job, "-o", _TOLD), info)
        if not info.tasks:  # a small cluster may keep only a file of completed jobs
            done = self.commands.run(*sacct, "-c", "-P", "-j", job, "-o", "JobID,JobName,State")
            _read_accounts(done.out, info)
        if is_remembered:
            script = self.commands.run(*scontrol, "write", "batch_script", job, "-").out
        else:
            script = self.commands.run(*sacct, "--batch-script", "-j", job).out
        info.script = script[script.index("#!") :] if "#!" in script else None
        for task, one in info.tasks.items():
            if info.directory and _SHOWN not in one.accounts:  # accounting keeps no names
                one.outputs.append(f"{info.directory}/slurm-{task.replace('.', '_')}.out")

    def _offered(self, request: adapter.Request) -> str:
        words = [*self.size_flags(request.spec), *request.site.flags]
        return clusters.offered(words, self.commands.env)

    def _about(self, cluster: str) -> list[str]:
        """The other commands heed SLURM_CLUSTERS, but sacct does not."""
        return clusters.flag(cluster or os.fsdecode(self.commands.env.get(b"SLURM_CLUSTERS", b"")))

    def _queue(self, fields: str, cluster: str, sought: Collection[str]) -> list[list[str]]:
        """Naming jobs would make an error of one that Slurm has forgotten."""
        names = fields.split()
        rows = self.commands.ask(
            *("squeue", "--noheader", "--all", "--array", "--states=all", f"--user={os.geteuid()}"),
            *self._about(cluster),
            f"--Format={','.join(f'{name}:|' for name in names)}",
            SLURM_TIME_FORMAT="%s",
        )
        split = [line.removesuffix("|").split("|", len(names) - 1) for line in rows.splitlines()]
        unread = ("|".join(row) for row in split if len(row) != len(names))
        adapter.check_understood("squeue", "\n".join(unread), sought)
        return [[field.strip() for field in row] for row in split if len(row) == len(names)]


def _read_job(block: str, info: adapter.SiteJobInfo) -> None:
    fields = dict(re.findall(r"(\w+)=(\S*)", block))
    fields |= re.findall(r"(?m)\b(JobName|Command|WorkDir|StdOut|StdErr)=(.*)$", block)
    told = {name: value for name, value in fields.items() if value != "(null)"}
    owner, state = told.get("UserId", "").partition("(")[0], told.get("JobState")
    info.note(name=told.get("JobName"), owner=owner, queue=told.get("Partition"))
    info.note(nodes=told.get("NodeList"), ran_for=told.get("RunTime"))
    info.note(time_limit=told.get("TimeLimit"))
    info.directory, info.script_path = told.get("WorkDir"), told.get("Command")
    one = info.of(told.get("ArrayJobId", told["JobId"]), told.get("ArrayTaskId"))
    one.accounts[_SHOWN], one.running = block, state == "RUNNING"
    one.waiting = told.get("Reason", "None") if state == "PENDING" else None
    # Some versions leave the patterns in.
    values = {"j": "JobId", "A": "ArrayJobId", "a": "ArrayTaskId", "x": "JobName"}
    spelled = {letter: told.get(name, told["JobId"]) for letter, name in values.items()}
    spelled |= {"u": owner, "N": told.get("BatchHost", ""), "%": "%"}
    one.outputs = [
        re.sub(r"%(\d?\d?)([jAaxuN%])", lambda m: spelled[m[2]].zfill(int(m[1] or 0)), told[key])
        for key in ("StdOut", "StdErr")
        if key in told and "BatchHost" in told
    ]


def _read_accounts(table: str, info: adapter.SiteJobInfo) -> None:
    heading, *lines = table.splitlines() or [""]
    for line in lines:
        row = dict(zip(heading.split("|"), line.split("|"), strict=False))
        task, _, step = row.get("JobID", "").partition(".")
        one = info.of(*task.split("_", 1))
        one.accounts["sacct"] = one.accounts.get("sacct", heading) + f"\n{line}"
        if not step:
            one.running = row.get("State") == "RUNNING"
            info.note(name=row.get("JobName"), owner=row.get("User"), queue=row.get("Partition"))
            info.note(nodes=row.get("NodeList"), ran_for=row.get("Elapsed"))
            info.note(time_limit=row.get("Timelimit"), memory_asked=row.get("ReqMem"))
            info.directory = info.directory or row.get("WorkDir")


def _dependency(wanted: Dependency, receipt: str) -> str:
    kind = "aftercorr" if wanted.paired else AFTER[wanted.until]
    job, _ = clusters.parts(receipt)
    return f"{kind}:{job}" + ("" if wanted.index is None else f"_{wanted.index}")


def _ending(status: str) -> tuple[int | None, int | None]:
    """The exit code and the signal, from `0:9` or, as squeue had it before 23.02, a wait status."""
    if found := re.fullmatch(r"(\d+):(\d+)", status):
        return int(found[1]), int(found[2])
    whole = adapter.number(status)
    return (whole >> 8, whole & 0x7F) if whole is not None and 0 <= whole < 65536 else (None, None)


def _report(
    state: str, status: str, nodes: str, start: str, end: str, limit: str, reason: str = ""
) -> adapter.SiteReport:
    word, reason = state.partition(" ")[0], "" if reason == "None" else reason
    if word in _WAITING:
        words = f"{reason} ({_MEANINGS[reason]})" if reason in _MEANINGS else reason
        stuck = _STUCK.search(reason)
        return adapter.SiteReport(
            "waiting", words, bool(stuck), lingers=bool(stuck and "requeued" in reason)
        )
    hosts = () if nodes.startswith(("None", "(null)")) else tuple(hostlist.expand(nodes))
    started = adapter.number(start) if hosts else None
    if word not in _ENDINGS:
        return adapter.SiteReport("running", state, nodes=hosts, started_at=started)
    code, signal = _ending(status)
    if code == 0 and word != "COMPLETED":  # 0 for want of any
        code = None
    if reason == "JobLaunchFailure" and signal and signal < _LAUNCH_FAILED:
        reason = ""  # some versions say so of any script that a signal has ended
    words = f"{state} ({reason})" if reason else state
    return adapter.SiteReport(
        "over",
        words,
        cause=_ENDINGS[word],
        exit_code=None if signal else code,
        signal=_SIGNALS.get(signal, signal) if signal else None,
        nodes=hosts,
        started_at=started,
        ended_at=adapter.number(end),
        time_limit=clock_seconds(limit) or None,
    )


ADAPTER: type[adapter.Adapter] = Slurm

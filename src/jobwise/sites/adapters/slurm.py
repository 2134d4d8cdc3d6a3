"""Slurm."""

import os
import re
import time
from collections.abc import Collection, Iterable, Sequence

from msgspec.structs import replace

from jobwise.dialects.sheet import AFTER, array_text, limit_text
from jobwise.model import hostlist
from jobwise.model.failure.outcomes import Period
from jobwise.model.job.spec import Dependency, JobSpec
from jobwise.model.pool.sites import Site
from jobwise.model.text import first_few, one_line
from jobwise.model.units import clock_seconds
from jobwise.sites import adapter
from jobwise.sites.adapters import slurm_clusters as clusters
from jobwise.sites.adapters.flags import ScriptAdapter
from jobwise.sites.adapters.slurm_accounts import Accounts, meaning_of
from jobwise.sites.commands import failure, in_brief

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
_LONGEST_WAIT = 30 * 86400  # for nodes that are down, Slurm expects a year
_QUEUED = "ArrayJobID ArrayTaskID State exit_code NodeList StartTime EndTime TimeLimit Reason"
_ACCOUNTED = "JobID,State,ExitCode,NodeList,Start,End,Timelimit"


class Slurm(ScriptAdapter):
    dialect = "slurm"
    programs = ("sbatch", "squeue", "scancel")
    canceller = ("scancel", "--quiet")
    version_command = ("sbatch", "--version")
    ping_command = ("sinfo", "--noheader", "--summarize")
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

    def lack_of_history(self) -> str | None:
        if self.commands.run("sacct", "--noheader", "--allocations", "--starttime=now").status:
            return "It has no `sacct`, so `why slurm:ID` forgets a job minutes after its end."
        return None

    def remedies(self, spec: JobSpec, complaint: str) -> list[str]:
        if "Invalid job array specification" in complaint:
            return ["Its indices must be below the site's MaxArraySize. Pilots have no such limit."]
        return super().remedies(spec, complaint)

    def objections(self, spec: JobSpec, site: Site) -> Iterable[str]:
        tasks = [f"--array={array_text(spec.array)}"] if spec.array else []
        words = *self.size_flags(spec), *tasks, *adapter.site_flags(site, "-p", "-A")
        trial = self.commands.run("sbatch", "--test-only", *words, "--wrap=true")
        if spec.resources.including and "node configuration is not available" in trial.err:
            # A trial has only the nodes that are named, though the job would get others too.
            wishes = replace(spec.site, overridden=(*spec.site.overridden, "nodelist"))
            anywhere = replace(spec, resources=replace(spec.resources, including=()), site=wishes)
            flags = tuple(word for word in site.flags if not word.startswith("--nodelist="))
            yield from self.objections(anywhere, replace(site, flags=flags))
        elif trial.status:
            if "Unable to contact" in trial.err or "timed out" in trial.err:
                raise failure("sbatch", trial)
            said = re.sub(r"sbatch: (?:error: )?|allocation failure: ", "", trial.err)
            rows = self.commands.run("sinfo", "--noheader", "--format=%R|%F|%c|%m|%l|%G").out
            offered = (row.split("|") for row in rows.splitlines() if row.count("|") == 5)
            partitions = [
                f"{name} (nodes {nodes.rpartition('/')[2]}, CPUs {cpus}, memory {memory}M,"
                f" time {limit}{'' if gres == '(null)' else f', {gres}'})"
                for name, nodes, cpus, memory, limit, gres in offered
            ]
            named = [one for one in partitions if one.startswith(f"{site.queue} (")]
            yield f"{in_brief(said).rstrip('.')}. It has {first_few(named or partitions, 6)}."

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

    def excluding(
        self, request: adapter.Request, nodes: Sequence[str], has_others: bool
    ) -> adapter.Request:
        """Slurm can tell whether the job would start elsewhere. Its last --exclude wins."""
        line = " ".join(self.submission(request)[0])
        own = re.findall(r" (?:--exclude[= ]|-x ?)(\S+)", line)[-1:]
        without = adapter.with_flags(request, [f"--exclude={','.join([*own, *nodes])}"])
        command, *words = self.submission(without)[0]
        trial = self.commands.run(
            command, "--test-only", *words, "--wrap=true", SLURM_TIME_FORMAT="%s"
        )
        start = re.search(r"to start at (\d+) ", trial.err)
        return without if start and int(start[1]) < time.time() + _LONGEST_WAIT else request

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

    def cancellations(self, receipt: str, indices: Sequence[int] | None) -> Iterable[Sequence[str]]:
        job, cluster = clusters.parts(receipt)
        jobs = [job] if indices is None else [f"{job}_{index}" for index in indices]
        return ([*self._about(cluster), *batch] for batch in adapter.in_batches(jobs))

    def investigate(self, job: str, info: adapter.SiteJobInfo) -> None:
        job, cluster = clusters.parts(job)
        Accounts(self.commands, self._about(cluster), info).gather(job)

    def search(
        self, period: Period, name: str | None, user: str | None, info: adapter.SiteJobInfo
    ) -> None:
        words = ["--allusers" if user is None else f"--user={user}"]
        for flag, at in (("--starttime", period.since), ("--endtime", period.until)):
            words.append(f"{flag}={time.strftime('%Y-%m-%dT%H:%M:%S', time.localtime(at))}")
        words += [] if name is None else [f"--name={name}"]
        Accounts(self.commands, self._about(""), info).search(words)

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
        words = f"{reason} ({meaning})" if (meaning := meaning_of(reason)) else reason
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

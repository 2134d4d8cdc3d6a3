"""Grid Engine."""

import os
import re
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from string import Template
from xml.etree import ElementTree

from msgspec.structs import replace

from jobwise.dialects.sheet import array_text
from jobwise.model.job.spec import JobSpec
from jobwise.model.pool.sites import Site
from jobwise.model.ranges import runs_of
from jobwise.sites import adapter
from jobwise.sites.adapters.flags import ScriptAdapter, plain_name
from jobwise.sites.commands import SiteError, failure, in_brief


class GridEngine(ScriptAdapter):
    dialect = "gridengine"
    programs = ("qsub", "qstat", "qdel", "qconf")
    canceller = ("qdel",)
    version_command = ("qstat", "-help")
    ping_command = ("qstat", "-g", "c")
    settings = (b"SGE_ROOT", b"SGE_CELL", b"SGE_QMASTER_PORT")
    waits_until = ("ended",)
    launcher = "qrsh"
    size_options = "-l -pe -soft -hard -notify"
    withheld = r"-(?:r|c|ckpt|terse|sync|verbose|shell)"
    blocking = ("-sync",)
    sets_time = r"\b[hs]_rt="
    job_id = r"\d{1,12}(?:\.\d{1,9})?"

    def objections(self, spec: JobSpec, site: Site) -> Iterable[str]:
        self.commands.ask(*self.ping_command)
        words = *self.size_flags(spec), *adapter.site_flags(site, "-q", "-A")
        trial = self.commands.run("qsub", *words, "-w", "v", "-b", "y", "true")
        if trial.status or "no suitable queues" in trial.out + trial.err:
            yield in_brief(re.sub(r"Job \d+ |Exiting\.", "", trial.out + trial.err))

    def submission(self, request: adapter.Request) -> tuple[list[str], bytes]:
        words = ["qsub", *self.size_flags(request.spec), "-terse", "-r", "n"]
        words += ["-N", plain_name(request.spec.name), "-S", "/bin/sh", "-b", "n"]
        words += [
            "-wd",
            request.folder,
            "-o",
            request.output,
            "-j",
            "y",
            *(["-V"] if request.exports else []),
        ]
        if array := request.array:
            words += ["-t", array_text(array), *(["-tc", str(array.limit)] if array.limit else [])]
        for flag, paired in (("-hold_jid", False), ("-hold_jid_ad", True)):
            if jobs := [job for wanted, job in request.after if wanted.paired == paired]:
                words += [flag, ",".join(jobs)]
        return [*words, *adapter.site_flags(request.site, "-q", "-A")], request.script

    def receipt_in(self, answer: str) -> str | None:
        found = re.search(r"(?m)^(\d+)(?:\.[\d:-]+)?$", answer)
        return found[1] if found else None

    def find(self, request: adapter.Request) -> str | None:
        name = plain_name(request.spec.name)
        alike = {
            e.findtext("JB_job_number", "") for e in self._queue() if e.findtext("JB_name") == name
        }
        return next((j for j, text in self._details(alike).items() if request.tag in text), None)

    def look(self, receipts: Collection[str]) -> adapter.Listing:
        listing: adapter.Listing = {}
        for entry in self._queue():
            if (job := entry.findtext("JB_job_number", "")) in receipts:
                report = _queued(entry)
                for index in _indices(entry.findtext("tasks")):
                    listing.setdefault(job, {})[index] = report
        waiting = [j for j in listing if any(r.phase == "waiting" for r in listing[j].values())]
        for job, text in self._details(waiting).items():
            if reason := _reason(text):
                for index, report in listing.get(job, {}).items():
                    if report.phase == "waiting":
                        listing[job][index] = replace(report, words=f"{report.words}: {reason}")
        return listing

    def look_back(self, receipts: Collection[str]) -> adapter.Listing:
        return {
            job: {
                adapter.number(_fields(record).get("taskid")): _accounted(record)
                for record in _blocks(self.commands.run("qacct", "-j", job).out)
            }
            for job in receipts
        }

    def cancellations(self, receipt: str, indices: Sequence[int] | None) -> Iterable[Sequence[str]]:
        runs = [f"{receipt}.{run[0]}-{run[-1]}" for run in runs_of(sorted(indices or ()))]
        return adapter.in_batches([receipt] if indices is None else runs)

    def investigate(self, job: str, info: adapter.SiteJobInfo) -> None:
        whole, _, task = job.partition(".")
        shown = self._details([whole]).get(whole, "")
        told = dict(re.findall(r"(?m)^(\w+):\s+(.*)$", shown))
        if told:
            info.note(name=told.get("job_name"), owner=told.get("owner"))
            info.directory = told.get("cwd") or told.get("sge_o_home")
            script = told.get("script_file", "")
            info.script_path = os.path.join(told.get("sge_o_workdir", ""), script)
            states = [e for e in self._queue(told["owner"]) if e.findtext("JB_job_number") == whole]
            waits = any(_queued(entry).phase == "waiting" for entry in states)
            reason = (_reason(shown) or self._verified(whole)) if waits else ""
            for entry in states:
                for index in _indices(entry.findtext("tasks")):
                    if task in ("", str(index)):
                        one = info.of(whole, index)
                        # The job's variables may hold secrets, and say nothing of how it fares.
                        one.accounts["qstat"] = re.sub(r"(?m)^env_list:.*$", "", shown)
                        report = _queued(entry)
                        one.running = report.phase == "running"
                        if not (one.running or report.stuck):
                            one.waiting = ": ".join(filter(None, [report.words, reason]))
        accounted = self.commands.run("qacct", "-j", whole, *(["-t", task] if task else []))
        if accounted.status and "not found" not in accounted.err + accounted.out:
            info.gaps.append(str(failure("qacct", accounted)))
        for record in _blocks(accounted.out):
            fields = _fields(record)
            info.of(whole, fields.get("taskid")).accounts["qacct"] = record
            info.note(name=fields.get("jobname"), owner=fields.get("owner"))
            info.note(queue=fields.get("qname"), nodes=fields.get("hostname"))
            info.note(ran_for=fields.get("ru_wallclock"))
            info.directory = info.directory or fields.get("cwd")
        for label, one in info.tasks.items():
            if one.running or "qacct" in one.accounts:
                one.outputs = _outputs(label, told, info)

    def _queue(self, user: str | None = None) -> Iterator[ElementTree.Element]:
        answer = self.commands.run("qstat", "-xml", "-s", "a", "-u", user or adapter.own_name())
        try:
            root = ElementTree.fromstring(answer.out)
        except ElementTree.ParseError as error:
            raise failure("qstat", answer) from error
        if answer.status or root.tag != "job_info":
            raise SiteError(f"qstat failed: {in_brief(answer.err or ' '.join(root.itertext()))}.")
        return root.iter("job_list")

    def _verified(self, job: str) -> str:
        """Most sites keep no reasons for waiting. This asks for them, and alters nothing."""
        report = self.commands.run("qalter", "-w", "p", job).out
        return in_brief(" ".join(re.findall(r"(?m)^Job \d+ (.*)$", report)))

    def _details(self, jobs: Collection[str]) -> dict[str, str]:
        shown = self.commands.run("qstat", "-j", ",".join(jobs)).out if jobs else ""
        numbered = ((re.search(r"job_number:\s+(\d+)", block), block) for block in _blocks(shown))
        return {found[1]: block for found, block in numbered if found}


def _outputs(task: str, told: dict[str, str], info: adapter.SiteJobInfo) -> list[str]:
    """Accounting keeps no names and seldom a directory, so these are where they usually are."""
    name, (job, _, index) = info.facts.get("name", ""), task.partition(".")
    values = {"JOB_ID": job, "JOB_NAME": name, "TASK_ID": index or "undefined"}
    home = os.path.expanduser(f"~{info.facts.get('owner', '')}")
    paths = []
    for folder in [info.directory] if info.directory else [os.getcwd(), home]:
        for key, letter in (("stdout_path_list", "o"), ("stderr_path_list", "e")):
            named = told.get(key, "").rpartition(":")[2]
            path = os.path.join(folder, Template(named).safe_substitute(values, HOME=home))
            paths.append(
                os.path.join(path, f"{name}.{letter}{task}")
                if not named or os.path.isdir(path)
                else path
            )
    return list(filter(os.path.exists, paths)) or paths[:1]


def _blocks(text: str) -> list[str]:
    return re.split(r"(?m)^={20,}\n", text)[1:]


def _fields(record: str) -> dict[str, str]:
    return dict(re.findall(r"(?m)^(\w+) +(.*?) *$", record))


def _indices(tasks: str | None) -> Iterator[int | None]:
    if not tasks:
        yield None
    for first, last, step in re.findall(r"(\d+)(?:-(\d+)(?::(\d+))?)?", tasks or ""):
        yield from range(int(first), int(last or first) + 1, int(step or 1))


def _queued(entry: ElementTree.Element) -> adapter.SiteReport:
    state = entry.findtext("state", "")
    if "q" in state or "E" in state:
        return adapter.SiteReport("waiting", state, stuck="E" in state, lingers="E" in state)
    host = entry.findtext("queue_name", "").partition("@")[2]
    return adapter.SiteReport("running", state, nodes=(host,) if host else ())


def _reason(details: str) -> str:
    if error := re.search(
        r"(?m)^error reason.*?(?:\]: (?:error: )?|:\s+(?!\s|\d\d/))(.*)", details
    ):
        return in_brief(error[1])
    reason = details.partition("scheduling info:")[2]
    return "" if "is turned off" in reason else in_brief(reason)


def _accounted(record: str) -> adapter.SiteReport:
    fields = _fields(record)
    failed, status = fields.get("failed", "?"), fields.get("exit_status", "").partition(" ")[0]
    code = adapter.number(status)
    if code == 0 and failed != "0":  # 0 for want of any
        code = None
    signal = code - 128 if code and 128 < code <= 192 and failed != "0" else None
    said = adapter.ending_in(record)
    limit = re.search(r"h_rt=(\d+)\b(?!:)", record)
    return adapter.SiteReport(
        "over",
        in_brief(f"failed {failed}, exit_status {status}"),
        cause=said.cause if said else None,
        exit_code=None if signal else code,
        signal=signal,
        nodes=tuple(filter(None, [fields.get("hostname")])),
        started_at=_time(fields.get("start_time", "")),
        ended_at=_time(fields.get("end_time", "")),
        time_limit=int(limit[1]) if limit else None,
    )


def _time(text: str) -> float | None:
    try:
        return time.mktime(time.strptime(text))
    except ValueError:  # each descendant of Grid Engine has a format of its own
        return None


ADAPTER: type[adapter.Adapter] = GridEngine

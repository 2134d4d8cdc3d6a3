"""LSF 10."""

import json
import os
import re
from collections.abc import Collection, Iterable

from jobwise.dialects.lsf.writer import CONDITIONS
from jobwise.dialects.sheet import array_text, limit_text
from jobwise.model.job.spec import JobSpec
from jobwise.model.pool.sites import Site
from jobwise.model.text import first_few
from jobwise.sites import adapter
from jobwise.sites.adapters.flags import ScriptAdapter, plain_name
from jobwise.sites.commands import SiteError, failure, in_brief

_ENDINGS = (*adapter.SITE_ENDINGS, "resource-limit")
_END = re.compile(r"(?m)^\w{3} [\w :]+: (?:(Done successfully)|Exited(?: with exit code (\d+))?)")
_HISTORY = ("bhist", "-l", "-n", "0")  # bjobs forgets a finished job after an hour or so
_QUEUED = "jobid jobindex stat exit_code exit_reason pend_reason exec_host runtimelimit"
_TOLD = "jobid jobindex stat job_name user queue exec_host sub_cwd exec_cwd output_file error_file"


class Lsf(ScriptAdapter):
    dialect = "lsf"
    programs = ("bsub", "bjobs", "bkill")
    canceller = ("bkill",)
    version_command = ("bsub", "-V")
    ping_command = ("lsid",)
    settings = (b"LSF_ENVDIR",)
    ignored = (b"LSB_BJOBS_FORMAT", b"BSUB_QUIET", b"BSUB_STDERR")
    one_range = False
    launcher = "blaunch"
    size_options = "-n -nnodes -R -M -W -gpu -x -wa -wt"
    withheld = r"-(?:r|rn|Q|k|mig|ar|rnc|K|ti|tn)"
    blocking = ("-K", "-I")
    sets_time = r"^-W$"
    dotted_tasks = True
    job_id = r"\d{1,12}(?:\[\d{1,9}\])?"

    def objections(self, spec: JobSpec, site: Site) -> Iterable[str]:
        """LSF has no trial, so this reads the time limit of the queue that the job names."""
        blocks = re.split(r"(?m)^QUEUE: *", self.commands.ask("bqueues", "-l"))[1:]
        queues = {block.split()[0]: block for block in blocks if block.strip()}
        names = (site.queue or "").split()
        if missing := [name for name in names if name not in queues]:
            yield f"There is no queue {missing[0]}. It has {first_few(list(queues), 12)}."
        elif len(names) == 1:  # a default limit comes before the maximum
            limits = re.findall(r"(?m)^ *RUNLIMIT *\n *([\d.]+) min", queues[names[0]])
            if limits and (spec.resources.time_limit or 0) > 60 * float(limits[-1]):
                yield f"The queue {names[0]} allows at most {float(limits[-1]):g} minutes."

    def submission(self, request: adapter.Request) -> tuple[list[str], bytes]:
        name = plain_name(request.spec.name)
        if array := request.array:
            name += f"[{array_text(array)}]{limit_text(array)}"
        words = ["bsub", *self.size_flags(request.spec), "-rn", "-J", name]
        words += ["-cwd", request.folder, "-o", request.output]
        if request.after:
            awaited = (
                f"{CONDITIONS[wanted.until]}({job}{'[*]' if wanted.paired else ''})"
                for wanted, job in request.after
            )
            words += ["-w", " && ".join(awaited), "-ti"]
        return [*words, *adapter.site_flags(request.site, "-q", "-P")], request.script

    def receipt_in(self, answer: str) -> str | None:
        found = re.search(r"Job <(\d+)> is submitted", answer)
        return found[1] if found else None

    def find(self, request: adapter.Request) -> str | None:
        records = self._records("jobid output_file")
        return next((r["JOBID"] for r in records if request.tag in r.get("OUTPUT_FILE", "")), None)

    def look(self, receipts: Collection[str]) -> adapter.Listing:
        listing: adapter.Listing = {}
        for record in self._records(_QUEUED, *receipts):
            index = adapter.number(record.get("JOBINDEX")) or None
            listing.setdefault(record["JOBID"], {})[index] = _report(record)
        return listing

    def look_back(self, receipts: Collection[str]) -> adapter.Listing:
        listing: adapter.Listing = {}
        for block in _blocks(_unfolded(self.commands.run(*_HISTORY, *receipts).out)):
            job = re.match(r"Job <(\d+)(?:\[(\d+)\])?>", block)
            end = next(reversed(list(_END.finditer(block))), None)  # of its last run
            reason = re.search(r"Completed <exit>(?:; (TERM_[^;.\n]*))?", block)
            if job and (end or reason):
                placed = re.search(r"(?:[Dd]ispatched|Started)[^<\n]*((?:<[^<>]+> ?)+)", block)
                record = {
                    "STAT": "DONE" if end and end[1] and not reason else "EXIT",
                    "EXIT_CODE": (end and end[2]) or "",
                    "EXIT_REASON": (reason and reason[1]) or "",
                    "EXEC_HOST": ":".join(re.findall(r"<(.*?)>", placed[1] if placed else "")),
                }
                listing.setdefault(job[1], {})[adapter.number(job[2])] = _report(record)
        return listing

    def task_id(self, receipt: str, index: int) -> str:
        return f"{receipt}[{index}]"

    def investigate(self, job: str, info: adapter.SiteJobInfo) -> None:
        try:
            records = self._records(_TOLD, job)
        except SiteError as error:
            info.gaps.append(str(error))
            records = []
        source = ("bjobs", "-l") if records else _HISTORY
        shown = _unfolded(self.consult(info, *source, job))
        if "Job <" not in shown:
            return
        told = dict(re.findall(r", ([A-Z][\w ]*?)(?: \(overwrite\))? <([^<>]*)>", shown))
        keys = ("JOB_NAME", "USER", "QUEUE", "SUB_CWD", "OUTPUT_FILE", "ERROR_FILE")
        labels = ("Job Name", "User", "Queue", "CWD", "Output File", "Error File")
        whole, _, index = job.rstrip("]").partition("[")
        from_history = {key: told.get(label, "") for key, label in zip(keys, labels, strict=True)}
        blocks = _blocks(shown)
        for record in records or [from_history | {"JOBINDEX": index or "0"}]:
            task = adapter.number(record.get("JOBINDEX")) or None
            one, heading = info.of(whole, task), f"Job <{whole}[{task}]>"
            one.accounts[source[0]] = next((b for b in blocks if b.startswith(heading)), shown)
            one.running = record.get("STAT") == "RUN"
            info.note(name=record.get("JOB_NAME"), owner=record.get("USER"))
            info.note(queue=record.get("QUEUE"), nodes=",".join(_hosts(record)))
            home = os.path.expanduser(f"~{record.get('USER', '')}")
            directory = (record.get("EXEC_CWD") or record.get("SUB_CWD", "")).replace("$HOME", home)
            info.directory = directory or None
            for path in filter(None, (record.get("OUTPUT_FILE"), record.get("ERROR_FILE"))):
                named = path.replace("%J", whole).replace("%I", record.get("JOBINDEX", "0"))
                one.outputs.append(os.path.join(directory, named))
        info.script = self.commands.run("bjobs", "-script", job).out or None

    def _records(self, fields: str, *jobs: str) -> list[dict[str, str]]:
        """bjobs fails if any one job is unknown, and then has a record with an ERROR for it."""
        answer = self.commands.run("bjobs", "-a", "-json", "-o", fields, *jobs)
        try:
            records = json.loads(answer.out[answer.out.index("{") :], strict=False)["RECORDS"]
        except (ValueError, KeyError) as error:
            raise failure("bjobs", answer) from error
        return [record for record in records if "JOBID" in record and "ERROR" not in record]


def _unfolded(text: str) -> str:
    return re.sub(r"\n {21}", "", text)


def _blocks(text: str) -> list[str]:
    return re.split(r"(?m)^(?=Job <)", text)


def _hosts(record: dict[str, str]) -> tuple[str, ...]:
    slots = filter(None, record.get("EXEC_HOST", "").split(":"))
    return tuple(dict.fromkeys(slot.rpartition("*")[2] for slot in slots))


def _report(record: dict[str, str]) -> adapter.SiteReport:
    state = record.get("STAT", "")
    if state in ("PEND", "PSUSP", "WAIT", "PROV"):
        reason = in_brief(record.get("PEND_REASON", "")).rstrip(";")
        return adapter.SiteReport(
            "waiting", reason, stuck=state == "PSUSP" or "never satisfied" in reason
        )
    if state not in ("DONE", "EXIT", "ZOMBI"):  # UNKWN too: the node may yet come back
        return adapter.SiteReport("running", state, nodes=_hosts(record))
    reason = in_brief(record.get("EXIT_REASON", ""))
    said = adapter.ending_in(reason, _ENDINGS)
    cause = "node-failure" if state == "ZOMBI" else said.cause if said else None
    minutes = re.match(r"\d+(?:\.\d+)?(?![\d:])", record.get("RUNTIMELIMIT", ""))
    return adapter.SiteReport(
        "over",
        f"{state}, {reason}" if reason else state,
        cause=cause,
        exit_code=0 if state == "DONE" else adapter.number(record.get("EXIT_CODE")) or None,
        nodes=_hosts(record),
        time_limit=float(minutes[0]) * 60 if minutes else None,
    )


ADAPTER: type[adapter.Adapter] = Lsf

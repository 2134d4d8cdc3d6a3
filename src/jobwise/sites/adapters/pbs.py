"""PBS Professional and OpenPBS. Torque's endings are read too."""

import contextlib
import math
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence

from jobwise.diagnosis.readers.schedulers import PBS_CODES
from jobwise.dialects import values
from jobwise.dialects.script import language_of
from jobwise.dialects.sheet import AFTER, limit_text
from jobwise.model.errors import InvalidRequest
from jobwise.model.job.spec import JobSpec
from jobwise.model.pool.sites import Site
from jobwise.model.text import first_few
from jobwise.model.units import clock_seconds
from jobwise.sites import adapter
from jobwise.sites.adapters.flags import ScriptAdapter, plain_name
from jobwise.sites.commands import CommandResult, failure, in_brief

_ID = re.compile(r"(\d+)(?:\[(\d*)\])?(?:\.([^.@]*))?")  # number, index and server
_NOT_THERE = re.compile(r"Unknown Job Id|Job has finished")
_WAITING = {"Q": "queued", "H": "held", "W": "not due yet", "T": "in transit", "M": "moved"}
_NO_HISTORY = "This server keeps no history, so it forgets a job as soon as that ends."
_TERMINATED = "91"  # the substate of a job that was deleted


class Pbs(ScriptAdapter):
    dialect = "pbs"
    programs = ("qsub", "qstat", "qdel", "pbsnodes")
    canceller = ("qdel",)
    version_command = ("qstat", "--version")
    ping_command = ("qstat", "-B")
    settings = (b"PBS_CONF_FILE", b"PBS_SERVER", b"PBS_DEFAULT")
    pairs_tasks = False
    least_index = 0
    launcher = "pbsdsh or pbs_tmrsh"
    size_options = "-l -L"
    withheld = r"-[rcfkRzb]|-W block="
    blocking = ("-I",)
    dotted_tasks = True
    sets_time = r"walltime="
    job_id = r"\d{1,12}(?:\[\d{0,9}\])?(?:\.\w[\w.-]*)?"

    def objections(self, spec: JobSpec, site: Site) -> Iterable[str]:
        """PBS has no trial, so this reads the limits of the queue that the job names."""
        blocks = re.split(r"(?m)^Queue: *", self.commands.ask("qstat", "-Q", "-f"))[1:]
        queues = {block.split()[0]: block for block in blocks if block.strip()}
        name, wanted = (site.queue or "").partition("@")[0], spec.resources
        if name and name not in queues:
            yield f"There is no queue {name}. It has {first_few(list(queues), 12)}."
        most = dict(re.findall(r"resources_max\.(\w+) = (\S+)", queues.get(name, "")))
        for key, asked, read in (
            ("walltime", wanted.time_limit, values.clock),
            ("ncpus", wanted.total_cpus, int),
            ("nodect", wanted.nodes, int),
            ("mem", (wanted.memory or 0) * (wanted.nodes or 1), lambda text: values.size(text, 1)),
        ):
            if key in most and (asked or 0) > (read(most[key]) or math.inf):
                yield f"The queue {name} allows a {key} of at most {most[key]}."

    def submission(self, request: adapter.Request) -> tuple[list[str], bytes]:
        words = ["qsub", *self.size_flags(request.spec), "-r", "y" if request.array else "n"]
        # PBS insists that an array be rerunnable. A second start finds the claim, and runs nothing.
        words += ["-N", plain_name(request.spec.name), "-S", "/bin/sh"]
        words += ["-o", request.output, "-j", "oe", *(["-V"] if request.exports else [])]
        if array := request.array:
            first, last, step = array.ranges[0]
            last, step = (last, step) if last > first else (first + 1, 2)  # the end must be higher
            words += ["-J", f"{first}-{last}:{step}{limit_text(array)}"]
        if request.after:
            awaited = ",".join(f"{AFTER[wanted.until]}:{job}" for wanted, job in request.after)
            words += ["-W", f"depend={awaited}"]
        return [*words, *adapter.site_flags(request.site, "-q", "-A")], request.script

    def receipt_in(self, answer: str) -> str | None:
        found = re.search(r"(?m)^\d+(?:\[\])?\.\S+$", answer)
        return found[0] if found else None

    def find(self, request: adapter.Request) -> str | None:
        alike = self.commands.ask(
            "qselect", "-u", adapter.own_name(), "-N", plain_name(request.spec.name)
        )
        jobs = _jobs(self._status(alike.split()))
        return next((j for j, told in jobs if request.tag in told.get("Output_Path", "")), None)

    def look(self, receipts: Collection[str]) -> adapter.Listing:
        return _listing(self._status(list(receipts)), receipts)

    def look_back(self, receipts: Collection[str]) -> adapter.Listing:
        return _listing(self._history(list(receipts)) or "", receipts)

    def lack_of_history(self) -> str | None:
        return _NO_HISTORY if self._history(["0"]) is None else None

    def task_id(self, receipt: str, index: int) -> str:
        return re.sub(r"^(\d+)(?:\[\])?", rf"\1[{index}]", receipt)

    def investigate(self, job: str, info: adapter.SiteJobInfo) -> None:
        # Nobody types the brackets that PBS wants after the id of an array.
        spellings = list(dict.fromkeys([job, re.sub(r"^\d+(?=\.|$)", r"\g<0>[]", job)]))
        if (shown := self._history(spellings)) is None:
            shown = self._status(spellings)
            info.gaps += [] if shown else [_NO_HISTORY]
        for block in re.split(r"(?m)^(?=Job Id:)", shown)[1:]:
            ((name, told),) = _jobs(block)
            if not (found := _ID.match(name)) or found[2] == "":
                continue  # an array as a whole
            one, report = info.of(found[1], found[2]), _report(told)
            # The job's variables may hold secrets, and say nothing of how it fares.
            one.accounts["qstat"] = re.sub(r"(?m)^ +Variable_List = .*\n", "", block)
            one.running = report.phase == "running"
            one.waiting = report.words if report.phase == "waiting" else None
            info.note(name=told.get("Job_Name"), queue=told.get("queue"))
            info.note(owner=told.get("Job_Owner", "").partition("@")[0])
            info.note(nodes=",".join(_hosts(told)), ran_for=told.get("resources_used.walltime"))
            info.note(time_limit=told.get("Resource_List.walltime"))
            info.note(memory_asked=told.get("Resource_List.mem"))
            if origin := re.search(r"PBS_O_WORKDIR=([^,]+)", told.get("Variable_List", "")):
                info.directory = origin[1]
                if script := _script_in(
                    told.get("Submit_arguments") or told.get("submit_args", "")
                ):
                    info.script_path = os.path.join(origin[1], script)
            if report.phase == "over" and report.nodes:  # until then they are on the node
                one.outputs = list(_outputs(name, found[2] or "", told))

    def _history(self, jobs: Sequence[str]) -> str | None:
        """As `_status`, with jobs that have ended. None if the server keeps none."""
        answer = self.commands.run("qstat", "-x", "-f", "-t", *jobs)
        is_xml = answer.out.startswith("<")  # which is what -x means to Torque
        is_off = is_xml or "not configured to maintain job history" in answer.err
        return None if is_off else _unfolded(answer)

    def _status(self, jobs: Sequence[str]) -> str:
        return _unfolded(self.commands.run("qstat", "-f", "-t", *jobs)) if jobs else ""


def _unfolded(answer: CommandResult) -> str:
    """The listing with its folded lines joined. qstat fails for an unknown job, but goes on."""
    complaints = answer.err.strip().splitlines()
    if answer.status and not (complaints and all(map(_NOT_THERE.search, complaints))):
        raise failure("qstat", answer)
    return answer.out.replace("\n\t", "")


def _listing(shown: str, receipts: Collection[str]) -> adapter.Listing:
    # Each server counts its jobs for itself.
    asked = {found.group(1, 3): job for job in receipts if (found := _ID.match(job))}
    adapter.check_understood("qstat", shown.partition("Job Id:")[0], [job for job, _ in asked])
    listing: adapter.Listing = {}
    for job, told in _jobs(shown):
        if (found := _ID.match(job)) and found.group(1, 3) in asked and found[2] != "":
            tasks = listing.setdefault(asked[found.group(1, 3)], {})
            tasks[adapter.number(found[2])] = _report(told)
    return listing


def _script_in(arguments: str) -> str | None:
    """The script among qsub's arguments. There is none if it came on stdin."""
    with contextlib.suppress(InvalidRequest):
        _, operands = language_of("pbs").options.parse(words := arguments.split())
        return operands[0] if operands and "--" not in words and operands[0] != "-" else None
    return None


def _outputs(job: str, index: str, told: dict[str, str]) -> Iterator[str]:
    joined = told.get("Join_Path")
    for key, ending, is_used in (("Output", "OU", joined != "eo"), ("Error", "ER", joined != "oe")):
        path = told.get(f"{key}_Path", "").partition(":")[2].replace("^array_index^", index)
        if path and is_used:
            # Given a folder, PBS copies the file there under its name in the spool.
            yield os.path.join(path, f"{job}.{ending}") if os.path.isdir(path) else path


def _jobs(text: str) -> Iterator[tuple[str, dict[str, str]]]:
    for block in re.split(r"(?m)^Job Id: *", text)[1:]:
        yield block.partition("\n")[0].strip(), dict(re.findall(r"(?m)^ +(\S+) = (.*)$", block))


def _hosts(told: dict[str, str]) -> tuple[str, ...]:
    chunks = filter(None, told.get("exec_host", "").split("+"))
    return tuple(dict.fromkeys(chunk.partition("/")[0] for chunk in chunks))


def _report(told: dict[str, str]) -> adapter.SiteReport:
    state, comment = told.get("job_state", ""), in_brief(told.get("comment", ""))
    if state in _WAITING:
        held = state == "H" and "depend" not in told
        return adapter.SiteReport(
            "waiting", comment or _WAITING[state], stuck=held or "Can Never Run" in comment
        )
    if state not in ("F", "X", "C"):
        return adapter.SiteReport("running", state, nodes=_hosts(told))
    status = adapter.number(told.get("Exit_status") or told.get("exit_status"))
    cause: str | None = PBS_CODES.get(-status) if status else None
    if not cause and (told.get("substate") == _TERMINATED or "terminated" in comment):
        cause = "cancelled"
    return adapter.SiteReport(
        "over",
        ", ".join(filter(None, [comment, None if status is None else f"Exit_status = {status}"])),
        cause=cause,
        exit_code=status if status is not None and 0 <= status < 256 else None,
        signal=status - 256 if status and status > 256 else None,
        nodes=_hosts(told),
        time_limit=clock_seconds(told.get("Resource_List.walltime", "")) or None,
    )


ADAPTER: type[adapter.Adapter] = Pbs

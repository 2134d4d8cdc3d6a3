"""What `scontrol` and `sacct` tell of a Slurm job that jobwise never ran."""

import contextlib
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from msgspec.structs import replace

from jobwise.dialects.options import Flag, split_words
from jobwise.dialects.script import directives, is_read, language_of
from jobwise.model import hostlist
from jobwise.model.errors import InvalidRequest
from jobwise.model.failure.outcomes import AttemptSummary
from jobwise.model.job.arrays import parse_array
from jobwise.model.job.spec import Resources
from jobwise.model.units import MIB, clock_seconds
from jobwise.sites.adapter import SiteJobInfo, TaskOutputs, number
from jobwise.sites.adapters.flags import spelled
from jobwise.sites.commands import CommandResult, Commands, failure
from jobwise.system.files import open_regular

# Slurm's reasons for a wait that do not speak for themselves, as patterns.
_MEANINGS = {
    "Priority": "other jobs are ahead of it",
    "Resources": "the nodes that it needs are busy",
    "BeginTime": "it may not start yet",
    "Dependency": "a job that it depends on has not ended",
    "JobArrayTaskLimit": "the array already runs as many tasks as its % allows",
    "JobHeldUser": "its owner holds it, until `scontrol release`",
    "JobHeldAdmin": "an administrator holds it",
    "PartitionConfig": "it asks for more than its partition has",
    "PartitionNodeLimit": "its partition does not offer that many nodes",
    "PartitionTimeLimit": "it asks for more time than its partition allows",
    "BadConstraints": "no node has all that it asks for",
    "ReqNodeNotAvail.*": "nodes that it needs are down, or reserved before it would end",
    r"(?:QOS|Assoc)\w*Minutes\w*": "the account's or the QOS's allowance of time is used up",
    r"(?:QOS|Assoc)(?:Grp\w+|MaxJobs\w*|Max\w+PerUser\w*)": "a site's limit is reached",
}
_SHOWN = "scontrol"
_QUOTED = ("JobID", "State", "ExitCode", "Elapsed", "Timelimit", "ReqMem", "MaxRSS", "NodeList")
_ALWAYS = ",".join(_QUOTED) + ",JobIDRaw,JobName,User,Partition,WorkDir,Start,End,AllocTRES"
_ALWAYS += ",TotalCPU,NTasks,NNodes,TRESUsageInTot"
# Slurm 24.05 added the names of the streams, and 21.08 the command line.
_FIELDS = (f"{_ALWAYS},SubmitLine,StdOut,StdErr", f"{_ALWAYS},SubmitLine", _ALWAYS)
_APART = "\x1f"  # names and paths may hold the usual |
_NO_VALUE = ("(null)", "None assigned", "Partition_Limit", "UNLIMITED", "Unknown", "00:00:00")
_MOST_SCRIPT_QUERIES = 20
_MOST_WAITING = 20_000  # tasks that are counted one by one


def meaning_of(reason: str) -> str | None:
    return next((text for name, text in _MEANINGS.items() if re.fullmatch(name, reason)), None)


class Accounts:
    """Fills `info`. `about` are the flags that name the job's cluster."""

    def __init__(self, commands: Commands, about: list[str], info: SiteJobInfo) -> None:
        self._commands, self._about, self._info = commands, about, info
        self._unstarted = ""  # the tasks of an array that have no record of their own
        self._asked: dict[tuple[str, str], dict[str, str]] = {}  # by folder and script
        self._script_queries = 0

    def search(self, flags: Sequence[str]) -> None:
        accounted = self._account(*flags)
        if accounted.status:
            raise failure("sacct", accounted)
        self._script_queries = _MOST_SCRIPT_QUERIES
        self._read_table(accounted.out)

    def _account(self, *flags: str) -> CommandResult:
        sacct = "sacct", *self._about, "-P", f"--delimiter={_APART}", *flags, "-o"
        for fields in _FIELDS:
            accounted = self._commands.run(*sacct, fields, SLURM_TIME_FORMAT="%s")
            if "Invalid field" not in accounted.err:
                break
        return accounted

    def gather(self, job: str) -> None:
        info, run = self._info, self._commands.run
        shown = run("scontrol", *self._about, "show", "job", job)
        if shown.status and "Invalid job id" not in shown.err + shown.out:
            info.gaps.append(str(failure("scontrol", shown)))
        for block in re.findall(r"(?ms)^JobId=.*?(?=^JobId=|\Z)", shown.out):
            self._read_job(block)
        if info.tasks:
            script = run("scontrol", *self._about, "write", "batch_script", job, "-").out
        else:
            script = run("sacct", *self._about, "--batch-script", "-j", job).out
        info.script = script[script.index("#!") :] if "#!" in script else None
        if (accounted := self._account("-j", job)).status:
            info.gaps.append(str(failure("sacct", accounted)))
        self._read_table(accounted.out)
        if not info.tasks:  # a small cluster may keep only a file of completed jobs
            sacct = "sacct", *self._about, "-P", f"--delimiter={_APART}", "-c", "-j", job
            self._read_table(run(*sacct, "-o", "JobID,JobName,State").out)
        self._count_unstarted(job.partition("_")[0])

    def _read_job(self, block: str) -> None:
        info, fields = self._info, dict(re.findall(r"(\w+)=(\S*)", block))
        fields |= re.findall(r"(?m)\b(JobName|Command|WorkDir|StdOut|StdErr)=(.*)$", block)
        told = {name: value for name, value in fields.items() if value not in _NO_VALUE}
        told["User"], state = told.get("UserId", "").partition("(")[0], told.get("JobState")
        self._note(
            told | {"Elapsed": told.get("RunTime", ""), "Timelimit": told.get("TimeLimit", "")}
        )
        info.directory, info.script_path = told.get("WorkDir"), told.get("Command")
        one = self._task(told.get("ArrayJobId", told["JobId"]), told.get("ArrayTaskId", ""))
        one.accounts[_SHOWN], one.running = block, state == "RUNNING"
        _describe(one, told)
        if state == "PENDING":
            one.waiting = told.get("Reason", "None")
            if meaning := meaning_of(one.waiting):
                info.remarks.append(f"{one.waiting} means that {meaning}.")
            info.note(depends_on=told.get("Dependency"), expected_to_start=told.get("StartTime"))
        if "BatchHost" in told:  # some versions leave the patterns in
            one.outputs = [_filled(told[key], told) for key in ("StdOut", "StdErr") if key in told]

    def _read_table(self, table: str) -> None:
        heading, *lines = table.split("\n")
        names, is_remembered = heading.split(_APART), bool(self._info.tasks)
        for cells in (line.split(_APART) for line in lines):
            if not (row := dict(zip(names, cells, strict=False))).get("State"):
                continue  # the rest of a command line that holds a line break
            task, _, step = row["JobID"].partition(".")
            if is_remembered and "_[" in task and row["State"] == "PENDING":
                continue  # accounting lags behind the controller
            job, _, index = task.partition("_")
            one, quoted = self._task(job, index.strip("[]")), [n for n in _QUOTED if n in row]
            above = one.accounts.get("sacct", "|".join(quoted))
            one.accounts["sacct"] = f"{above}\n{'|'.join(row[name] for name in quoted)}"
            told = {name: value for name, value in row.items() if value and value not in _NO_VALUE}
            if step:
                _add_step(one, told)
            else:
                self._note(told)
                _describe(one, told)
                _add_request(one, told)
                self._info.directory = self._info.directory or told.get("WorkDir")
            if not step and _SHOWN not in one.accounts:
                one.running = row["State"] == "RUNNING"
                one.waiting = "PENDING" if row["State"] == "PENDING" else None
                told |= {"JobId": told.get("JobIDRaw", job), "ArrayJobId": job}
                told |= {"ArrayTaskId": index} if index else {}
                one.outputs = self._outputs(told) if "NodeList" in told else []

    def _outputs(self, told: Mapping[str, str]) -> list[str]:
        """The names that accounting has kept, or else those that the job asked for."""
        asked = {"-o": "slurm-%A_%a.out" if "ArrayTaskId" in told else "slurm-%j.out"}
        if "StdOut" not in told:
            asked |= self._directives(told) | _values(_submitted(told)[0])
        patterns = told.get("StdOut", asked["-o"]), told.get("StdErr", asked.get("-e"))
        folder = told.get("WorkDir", "")
        return [os.path.join(folder, _filled(each, told)) for each in patterns if each and folder]

    def _directives(self, told: Mapping[str, str]) -> dict[str, str]:
        """Few sites keep scripts, and each takes a query, so the file will do as it is now."""
        folder, (_, words) = told.get("WorkDir", ""), _submitted(told)
        if (key := (folder, "".join(words[:1]) or told.get("JobName", ""))) not in self._asked:
            script = self._info.script
            if script is None and words and (fd := open_regular(os.path.join(*key))) is not None:
                with open(fd, errors="replace") as file:
                    script = file.read(MIB)
            if script is None and self._script_queries:
                self._script_queries -= 1
                query = "sacct", *self._about, "--batch-script", "-j", told["JobID"]
                script = "#!" + self._commands.run(*query).out.partition("#!")[2]
            found = directives((script or "").split("\n"))
            lines = (one.text for one in found if is_read(one, language_of("slurm")))
            self._asked[key] = _values(flag for line in lines for flag in _parsed(line)[0])
        return self._asked[key]

    def _note(self, told: Mapping[str, str]) -> None:
        note, get = self._info.note, told.get
        note(name=get("JobName"), owner=get("User"), queue=get("Partition"), nodes=get("NodeList"))
        note(ran_for=get("Elapsed"), time_limit=get("Timelimit"), memory_asked=get("ReqMem"))

    def _task(self, job: str, index: str) -> TaskOutputs:
        if index and not index.isdecimal():
            self._unstarted = self._unstarted or index
        return self._info.of(job, index)

    def _count_unstarted(self, job: str) -> None:
        """Beside tasks that have started, each of the others is a task too."""
        tasks = self._info.tasks
        if len(tasks) == 1:
            return
        if not self._unstarted:
            tasks.pop(job, None)  # the array as a whole, which accounting has yet to split
        with contextlib.suppress(InvalidRequest):  # Slurm cuts a long list short
            if len(array := parse_array(self._unstarted)) <= _MOST_WAITING:
                rest = tasks.pop(job)
                waiting = rest.waiting and TaskOutputs(waiting=rest.waiting)
                for position in range(len(array)):
                    own = waiting if waiting and position else rest
                    tasks.setdefault(f"{job}.{array.index_at(position)}", own)


def _parsed(line: str) -> tuple[list[Flag], list[str]]:
    with contextlib.suppress(InvalidRequest):
        words = split_words(line, escapes=True, hash_in_word=True)
        return language_of("slurm").options.parse(words)
    return [], []


def _submitted(told: Mapping[str, str]) -> tuple[list[Flag], list[str]]:
    """The flags of the command that submitted a job, and the script with its arguments."""
    command, _, line = told.get("SubmitLine", "").partition(" ")
    flags, words = _parsed_once(line) if command.endswith("sbatch") else ([], [])
    return flags, [] if "--wrap" in _values(flags) else words


_parsed_once = lru_cache(maxsize=1)(_parsed)  # an array's tasks follow each other


def _values(flags: Iterable[Flag]) -> dict[str, str]:
    return {flag.option.names[0]: flag.value for flag in flags}


def _describe(task: TaskOutputs, told: Mapping[str, str]) -> None:
    # The controller is heard first. Accounting calls a job "allocation" until it has caught up.
    task.name = task.name or told.get("JobName")
    task.owner, task.directory = told.get("User", task.owner), told.get("WorkDir", task.directory)
    nodes = tuple(hostlist.expand(told["NodeList"])) if "NodeList" in told else ()
    times = number(told.get("Start")), number(told.get("End"))
    task.attempt = AttemptSummary("", None, nodes, (), *times)
    held = dict(re.findall(r"([\w/]+)=(\d+)(?:,|$)", told.get("AllocTRES", "")))
    task.cpus, task.gpus = int(held.get("cpu", 1)), int(held.get("gres/gpu", 0))
    flags, words = _submitted(told)
    kept = (flag for flag in flags if flag.option.names[0] not in ("-a", "-d"))
    task.submitted_with = (
        (*(word for flag in kept for word in spelled(flag)), *words) if words else ()
    )


def _add_request(task: TaskOutputs, told: Mapping[str, str]) -> None:
    if task.attempt and "AllocTRES" in told:
        nodes = number(told.get("NNodes")) or 1
        memory = _memory_in(told["AllocTRES"]) // nodes or None
        limit = clock_seconds(told.get("Timelimit", "")) or None
        cpus = max(task.cpus // nodes, 1)
        task.asked = Resources(cpus, None, memory, limit, nodes, gpus=task.gpus / nodes)
        task.attempt = replace(task.attempt, cpu_seconds=clock_seconds(told.get("TotalCPU", "")))


def _add_step(task: TaskOutputs, told: Mapping[str, str]) -> None:
    """MaxRSS is that of one task, whereas a request is for a node."""
    if not (task.attempt and task.asked):
        return
    on_a_node = _memory_in(told.get("TRESUsageInTot", "")) // (number(told.get("NNodes")) or 1)
    peak = max(task.attempt.peak_memory or 0, _memory_in(f"mem={told.get('MaxRSS')}"), on_a_node)
    task.attempt = replace(task.attempt, peak_memory=peak or None)
    if (ranks := number(told.get("NTasks")) or 1) > task.asked.total_ranks:
        task.asked = replace(task.asked, ranks=ranks, cpus=max(task.cpus // ranks, 1))


def _memory_in(resources: str) -> int:
    found = re.search(r"(?:^|,)mem=(\d+(?:\.\d+)?)([KMGTP]?)", resources)
    return round(float(found[1]) * 1024 ** " KMGTP".index(found[2] or " ")) if found else 0


def _filled(pattern: str, told: Mapping[str, str]) -> str:
    """A name with Slurm's patterns replaced, as sbatch(1) describes them."""
    if "\\" in pattern:
        return pattern.replace("\\", "")
    job, node = told["JobId"], told.get("BatchHost") or told.get("NodeList", "")
    values = {"j": job, "J": job, "A": told.get("ArrayJobId", job), "n": "0", "t": "0", "%": "%"}
    values |= {"a": told.get("ArrayTaskId", "4294967294"), "x": told.get("JobName", "")}
    values |= {"u": told.get("User", ""), "N": next(iter(hostlist.expand(node)), ""), "s": "batch"}

    def value(found: re.Match[str]) -> str:
        return values[found[2]].zfill(min(int(found[1] or 0), 10) if found[2] in "jJAant" else 0)

    return re.sub(r"%(\d{0,3})([jJAantxuNs%])", value, pattern)

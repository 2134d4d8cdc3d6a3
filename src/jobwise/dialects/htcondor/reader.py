"""Reads an HTCondor submit file into one job, whose tasks are the file's procs."""

import math
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache

import msgspec

from jobwise.dialects import options as why
from jobwise.dialects import values
from jobwise.dialects.htcondor import classads, commands, requests, syntax, tasks
from jobwise.dialects.htcondor.statements import DATED, Statements
from jobwise.dialects.mail import notifications
from jobwise.dialects.source import Problems, clean, nearest, suggestion
from jobwise.model.errors import InvalidRequest
from jobwise.model.job.arrays import Array
from jobwise.model.job.context import Context
from jobwise.model.job.jobfile import JobFile, JobFileError
from jobwise.model.job.spec import Batch, Condor, JobSpec, Resources, SiteRequest

MAX_SIZED_TASKS = 100_000  # of one statement, when their requests depend on their own values
CHECKED_TASKS = 200  # of one statement, besides its last

_UNIVERSES = ("vanilla", "parallel", "local", "scheduler", "mpi", "container", "docker")
_FIELDS = {
    "executable": "argv",
    "initialdir": "cwd",
    "input": "stdin",
    "output": "stdout",
    "error": "stderr",
    "log": "event_log",
    "container_image": "container",
    "requirements": "requirements",
    "transfer_input_files": "inputs",
    "transfer_output_remaps": "remaps",
}


_MAILED = {"always": "end", "complete": "end", "error": "failure", "start": "start"}


def read_submit_file(
    text: str, path: str, submitter: Context, assignments: Sequence[str], run_commands: bool
) -> JobFile:
    report = Problems()
    statements = Statements(path, submitter, report, run_commands)
    statements.read(text, assignments)
    if not statements.batches:
        errors = [problem for problem in report.problems() if problem.severity == "error"]
        if errors:
            raise JobFileError(errors[0].message, errors[0].line)
        last_line = text.rstrip("\n").count("\n") + 1
        report.line = last_line
        if statements.complete:
            report.add("error", "The file has no `queue` statement, so it makes no job.")
        table = {os.fsencode(key): os.fsencode(value) for key, value in statements.table.items()}
        statements.batches.append((Batch(table, 0), last_line, statements.lines))
        statements.pending.clear()
    for key, report.line in statements.pending.items():
        report.add("warning", f"{key} has no effect: it is below the last `queue`.")
    return _Reader(path, submitter, report, statements).read()


class _Reader:
    def __init__(self, path: str, submitter: Context, report: Problems, statements: Statements):
        self.submitter, self.report, self.statements = submitter, report, statements
        self.path = path
        self.spec = JobSpec(
            clean(os.path.basename(path)), (b"",), submitter.cwd, {}, submitter, dialect="htcondor"
        )
        self.used = set(statements.macros.used)
        self.decisive = set(self.used)  # used for more than a task's own values
        self.expressions: dict[str, int | None] = {}  # each with its line
        self.sizes: dict[tuple[str, ...], Resources] = {}
        self.shared: tuple[str, ...] | None = None
        self.lines: dict[str, int] = {}
        self.named = False
        self.memory_steps: tuple[int, ...] = ()
        self.at_once: int | None = None

    def read(self) -> JobFile:
        filled = [entry for entry in self.statements.batches if entry[0].size]
        batches = tuple(batch for batch, _, _ in filled)
        process = 0
        for batch, line, lines in filled or self.statements.batches[:1]:
            self._read_batch(batch, process, line, lines)
            process += batch.size
        self._review_keys()
        self._check_expressions()
        self.report.line = self.statements.batches[-1][1]
        if not process and self.statements.complete and self.statements.queued:
            self.report.add("error", "The file queues no job.")
        spec = msgspec.structs.replace(
            self.spec,
            resources=self._largest(),
            array=Array(((0, process - 1, 1),), self.at_once) if process > 1 else None,
            condor=msgspec.structs.replace(
                self.spec.condor or Condor(),
                batches=batches,
                is_complete=process == 1 and self.used.isdisjoint(tasks.KNOWN_LATER),
                retry_memory=self.memory_steps,
            ),
        )
        counted = self.statements.complete and process > 0
        free = self._free_macros() if process == 1 and counted else frozenset()
        return JobFile(
            clean(self.path), spec, self.report.problems(), self.named, self.lines, counted, free
        )

    def _free_macros(self) -> frozenset[str]:
        """There are none if the same text could give another job when it is read again."""
        statements = self.statements
        has_items = any(batch.variables for batch, _, _ in statements.batches)
        tells_time = self.spec.begins_at is not None or self.used & {*DATED, *tasks.RANDOM}
        if statements.includes or has_items or tells_time:
            return frozenset()
        return frozenset(statements.given - statements.lines.keys() - self.decisive)

    @contextmanager
    def _within(
        self, task: tasks.Proc, line: int, lines: dict[str, int], *, decides: bool = True
    ) -> Iterator[None]:
        task.macros.used = set()
        with self.report.at(line):
            try:
                yield
            except tasks.WrongValue as error:
                self.report.line = lines.get(task.keys.get(error.command, error.command), line)
                raise
        self.used |= task.macros.used
        if decides:
            self.decisive |= task.macros.used

    def _read_batch(self, batch: Batch, process: int, line: int, lines: dict[str, int]) -> None:
        def task_at(offset: int) -> tasks.Proc:
            return tasks.Proc(batch, offset, self.submitter, 0, process + offset, 0)

        first = task_at(0)
        where = {command: lines[key] for command, key in first.keys.items() if key in lines}
        if not process:
            self.lines = {field: where[name] for name, field in _FIELDS.items() if name in where}
            with self._within(first, line, lines):
                self._read_job(first, where)
            with self._within(first, line, lines, decides=False):
                self.spec = tasks.describe(first, self.spec)
        self._review_values(first, line, lines)
        for offset in self._varying(batch, first, line):
            task = task_at(offset) if offset else first
            with self._within(task, line, lines):
                self._read_size(task)
        checked = CHECKED_TASKS if process < CHECKED_TASKS else 1
        for offset in {*range(min(checked, batch.size)), max(batch.size - 1, 0)}:
            task = task_at(offset) if offset else first
            with self._within(task, line, lines):
                if process + offset:
                    tasks.describe(task, self.spec)  # for its errors
                self._gather_expressions(task, line, lines)

    def _varying(self, batch: Batch, first: tasks.Proc, line: int) -> range:
        """The tasks that could ask for something else than the first."""
        first.macros.used = set()
        for command in (*commands.SIZE, *commands.SHARED):
            with suppress(tasks.WrongValue):  # reported where the value is read for its meaning
                first.text(command)
        variables = set(map(os.fsdecode, batch.variables))
        if batch.variables and not batch.rows and first.macros.used & variables:
            return range(0)  # its items are unknown
        if first.macros.used & tasks.TASK_MACROS:
            offsets = range(max(batch.size, 1))
        elif first.macros.used & variables:
            offsets = range(0, batch.size, batch.count or 1)
        else:
            offsets = range(1)
        if len(offsets) > MAX_SIZED_TASKS:
            raise JobFileError(
                f"At most {MAX_SIZED_TASKS:,} jobs of a statement may each compute their requests.",
                line,
            )
        return offsets

    def _read_job(self, task: tasks.Proc, where: dict[str, int]) -> None:
        attributes = task.attributes()
        name = syntax.unquoted(task.text("batch_name") or attributes.get("jobbatchname", ""))
        self.named = bool(name)
        self.at_once = task.get("max_materialize", tasks.number) or None
        executable, is_held = task.text("executable"), bool(task.get("hold", syntax.boolean))
        universe = task.text("universe").lower() or "vanilla"
        self.spec = msgspec.structs.replace(
            self.spec,
            name=clean(name or os.path.basename(executable) or self.spec.name),
            hold=is_held,
            retries=tasks.plain_retries(task),
            container=_image(task),
            begins_at=task.get("deferral_time", _moment),
            notify=notifications(
                [task.text("notification").lower()], _MAILED, clean(task.text("notify_user"))
            ),
            site=SiteRequest(account=clean(task.text("accounting_group")) or None),
            condor=Condor(
                requirements=clean(task.text("requirements")) or None,
                rank=clean(task.text("rank")) or None,
                starts_held=is_held,
                parallel=universe in ("parallel", "mpi"),
            ),
        )
        if universe not in _UNIVERSES:
            refusal = f"The {universe} universe is not supported.{suggestion(universe, _UNIVERSES)}"
            raise tasks.WrongValue("universe", InvalidRequest(refusal))
        if universe in ("container", "docker") and not self.spec.container:
            refusal = f"The {universe} universe needs a {universe}_image."
            raise tasks.WrongValue("universe", InvalidRequest(refusal))
        if "machine_count" in where and universe not in ("parallel", "mpi"):
            self.report.line = where["machine_count"]
            self.report.add("warning", "machine_count has no effect outside the parallel universe.")

    def _read_size(self, task: tasks.Proc) -> None:
        shared = tuple(map(task.text, commands.SHARED))
        self.shared = self.shared or shared
        for command, ours, theirs in zip(commands.SHARED, self.shared, shared, strict=True):
            if ours != theirs:
                refusal = InvalidRequest("It must be the same for every job.", "Split the file.")
                raise tasks.WrongValue(command, refusal)
        attributes = task.attributes()
        limit = attributes.get("maxruntime", "")
        key = (*map(task.text, commands.SIZE), limit)
        if key in self.sizes:
            return
        self.sizes[key] = Resources(nodes=1)
        known = tuple(attributes.items())
        cpus = task.get("request_cpus", lambda text: requests.amount(text, known)) or 1
        known += (("RequestCpus", str(cpus)),)
        gpus = task.get("request_gpus", lambda text: requests.amount(text, known))
        times = [task.get(command, tasks.number) for command in commands.SIZE[3:]]
        if limit:
            times.append(
                task.get(
                    "my.maxruntime", lambda text: requests.amount(syntax.unquoted(text), known)
                )
            )
        parallel = self.spec.condor is not None and self.spec.condor.parallel
        nodes = task.get("machine_count", tasks.number) if parallel else 1
        if not nodes:
            raise InvalidRequest("The parallel universe needs a machine_count of 1 or more.")
        memory = task.get("request_memory", lambda text: requests.memory(text, known))
        if slip := values.missing_unit(task.text("request_memory"), "GB"):
            self.report.line = self.statements.lines.get(task.keys["request_memory"])
            self.report.add("warning", slip)
        self.sizes[key] = size = Resources(
            cpus,
            memory=memory,
            time_limit=values.bounded_time(min(filter(None, times), default=0)),
            nodes=1,
            gpus=gpus or 0,
            **requests.of_cards(task, self.report) if gpus else {},
        )
        self.memory_steps = self.memory_steps or requests.memory_steps(task, memory)
        if nodes > 1:  # which counts slots, of which a machine may have several
            each = memory and values.ceiling(memory, cpus)
            changes = {
                "memory": None,
                "memory_per_cpu": each,
                "gpus": 0,
                "gpus_per_rank": gpus or 0,
            }
            self.sizes[key] = msgspec.structs.replace(size, ranks=nodes, nodes=None, **changes)

    def _largest(self) -> Resources:
        sizes = list(dict.fromkeys(self.sizes.values())) or [Resources(nodes=1)]
        if len(sizes) == 1:
            return sizes[0]
        self.report.add("note", "The jobs ask for different resources; each gets the largest.")
        memories = [size.memory or math.inf for size in sizes]
        return msgspec.structs.replace(
            sizes[0],
            cpus=max(size.cpus for size in sizes),
            gpus=max(size.gpus for size in sizes),
            memory=sizes[memories.index(max(memories))].memory,
            time_limit=max(sizes, key=lambda size: size.time_limit or math.inf).time_limit,
        )

    def _review_values(self, task: tasks.Proc, line: int, lines: dict[str, int]) -> None:
        for key in lines:
            command = commands.command_of(key)
            if not command and not key.startswith("my."):
                continue
            with self._within(task, lines[key], lines, decides=command in commands.REFUSED):
                task.macros.undefined.clear()
                text = task.text(key)
                if command in commands.REFUSED and text and text.lower() != "false":
                    raise InvalidRequest(f"{command} is not supported.", commands.REFUSED[command])
                if command in commands.NOTED:
                    self.report.add("note", f"{key} has no effect here: {commands.NOTED[command]}.")
                elif command == "accounting_group":
                    self.report.add("note", f"{key} has no effect here: {why.SITE}.")
                elif "$$" in task.macros.used and command:
                    raise InvalidRequest("$$() is not supported.", "Find the value in the job.")
                elif command and command not in commands.SIZE and re.search(r"\s#", text):
                    self.report.add(
                        "warning", f"The # is part of {key}: it starts no comment here."
                    )
                for reference in sorted(task.macros.undefined):
                    self.report.add("warning", f"{reference} is not defined, and so is empty.")
        with self._within(task, line, lines):
            unknown = not self.statements.complete
            if not task.text("executable") and not task.text("shell") and not unknown:
                raise InvalidRequest("No executable is set above this `queue`.")

    def _gather_expressions(self, task: tasks.Proc, line: int, lines: dict[str, int]) -> None:
        keys = [task.keys.get(name, name) for name in (*commands.POLICY, "requirements", "rank")]
        keys += [task.keys.get("retry_until", ""), *(f"my.{name}" for name in task.attributes())]
        for key in keys:
            if text := task.text(key):
                self.expressions.setdefault(text, lines.get(key, line))

    def _check_expressions(self) -> None:
        checked = []
        for text, line in self.expressions.items():
            with self.report.at(line):
                if len(text) > classads.MAX_EXPRESSION_LENGTH:
                    classads.invalid_names({"long": text})
                checked.append(text)
        with self.report.at(next(iter(self.expressions.values()), None)):
            try:
                invalid = classads.invalid_names({f"e{n}": t for n, t in enumerate(checked)})
            except classads.ClassAdsUnavailable as error:
                self.report.add("warning", f"Expressions were not checked. {error}")
                return
            for text in (checked[int(name[1:])] for name in invalid):
                self.report.line = self.expressions[text]
                self.report.add(
                    "error", f"{text!r} is not a ClassAd expression. Text needs quotes."
                )

    def _review_keys(self) -> None:
        every_expression = " ".join(self.expressions).lower()
        acted_on: tuple[str, ...] = (
            "my.maxruntime",
            "my.parallelshutdownpolicy",
            "my.jobbatchname",
        )
        acted_on += ("my.singularityimage",)
        for key, line in self.statements.lines.items():
            self.report.line = line
            if commands.command_of(key) or key in self.statements.pending or key in acted_on:
                continue
            if key.startswith("my."):
                if key[3:] not in every_expression:
                    self.report.add(
                        "note", f"+{key[3:]} has no effect here: no expression uses it."
                    )
            elif key not in self.used:
                meant = _nearest_command(key)
                self.report.add(
                    "warning",
                    f"{key} has no effect: it is not a command, and nothing uses it as a macro."
                    + (f" Did you mean {meant}?" if meant else ""),
                )


@lru_cache(maxsize=256)  # each node of a DAG has the same unused macros
def _nearest_command(key: str) -> str | None:
    return nearest(key, commands.KNOWN)


def _moment(text: str) -> float:
    value = classads.constant(text, {"CurrentTime": "time()", "QDate": "time()"})
    if not isinstance(value, int | float) or not 0 <= value < 1 << 36:
        raise InvalidRequest(f"{text!r} is not a time in seconds since 1970.")
    return value


def _image(task: tasks.Proc) -> bytes | None:
    if docker := task.text("docker_image"):
        return os.fsencode(f"docker://{docker.removeprefix('docker://')}")
    image = syntax.unquoted(task.text("container_image") or task.text("my.singularityimage"))
    if not image or re.match("(?:docker|oras|library)://", image):
        return os.fsencode(image) or None
    if re.match(r"[\w+]+://", image):
        refusal = InvalidRequest(f"{image} is a URL, which is not supported.", "Download it first.")
        raise tasks.WrongValue("container_image", refusal)
    path = os.path.join(os.fsdecode(task.submitter.cwd), task.text("initialdir"), image)
    return os.fsencode(os.path.normpath(path))

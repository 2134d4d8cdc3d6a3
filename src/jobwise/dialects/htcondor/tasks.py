"""One task of a submit file: its `queue` statement's macros, expanded with the task's own values.

A job keeps its statements unexpanded, so its size does not grow with its number of tasks. Nothing
here opens a file.
"""

import fnmatch
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import msgspec

from jobwise.dialects import patterns, values
from jobwise.dialects.htcondor import classads, commands, syntax
from jobwise.dialects.htcondor.macros import Macros
from jobwise.dialects.source import clean
from jobwise.model.errors import InvalidRequest
from jobwise.model.job.context import Context
from jobwise.model.job.spec import Batch, Condor, Exports, JobSpec, Transfer

T = TypeVar("T")

DEFAULT_MAX_RETRIES = 2  # when retry_until or success_exit_code comes without max_retries
TASK_MACROS = frozenset({"process", "procid", "step", "row", "itemindex", "jobid"})
_PAST = re.compile(r"(?i)Num(?:JobStarts|Holds)|Memory(?:Usage|Provisioned)|LastHoldReason")
RANDOM = frozenset({"$random_choice", "$random_integer"})
KNOWN_LATER = RANDOM | {"cluster", "clusterid", "jobid", "node"}


class WrongValue(InvalidRequest):
    """A wrong value, with its command, so that the reader can name its line."""

    def __init__(self, command: str, error: InvalidRequest) -> None:
        super().__init__(f"{command}: {error.message}", error.hint)
        self.command = command


class Proc:
    def __init__(
        self, batch: Batch, offset: int, submitter: Context, cluster: int, process: int, node: int
    ) -> None:
        """`offset` counts the tasks of this statement, and `process` those of the whole job."""
        table = {os.fsdecode(key): os.fsdecode(value) for key, value in batch.macros.items()}
        row, step = divmod(offset, batch.count or 1)
        own = {"cluster": cluster, "clusterid": cluster, "process": process, "procid": process}
        listed_at = batch.first_row + row * batch.row_step
        own |= {"step": step, "row": listed_at, "itemindex": listed_at}
        table |= {name: str(number) for name, number in own.items()}
        table = {"node": str(node), "jobid": f"{cluster}.{process}", "item": ""} | table
        if names := list(map(os.fsdecode, batch.variables)):
            line = os.fsdecode(batch.rows[row]) if batch.rows else ""
            table |= zip(names, syntax.split_row(line, len(names)), strict=True)
        self.submitter = submitter
        self.keys = {name: key for key in table if (name := commands.command_of(key))}
        self.macros = Macros(table, submitter, f"{table.get('submit_time')} {cluster}.{process}")

    def text(self, command: str) -> str:
        if command not in self.keys and command not in self.macros.table:  # as most are not
            return ""
        return self.get(command, str) or ""

    def get(self, command: str, parse: Callable[[str], T]) -> T | None:
        """A command's value; None where it is missing or empty."""
        try:
            text = self.macros.value(self.keys.get(command, command))
            return parse(text) if text else None
        except InvalidRequest as error:
            if "#" in self.macros.table.get(self.keys.get(command, command), ""):
                error = InvalidRequest(error.message, "A comment needs a line of its own.")
            raise WrongValue(command, error) from error

    def path(self, command: str) -> bytes | None:
        text = self.text(command)
        return os.fsencode(patterns.literal(text)) if text else None

    def attributes(self) -> dict[str, str]:
        custom = [key for key in self.macros.table if key.startswith("my.")]
        return {clean(key[3:]): clean(self.text(key)) or "undefined" for key in custom}


def task_at(
    batches: Sequence[Batch], submitter: Context, job: int, position: int, node: int = 0
) -> Proc:
    offset = position
    for batch in batches:
        if offset < batch.size:
            return Proc(batch, offset, submitter, job, position, node)
        offset -= batch.size
    raise IndexError(position)


def task_spec(spec: JobSpec, job: int, index: int | None, node: int = 0) -> JobSpec:
    """The job with one task's command, directory, environment, streams, transfers and policy.

    What was changed after the file was read, as by `--output` or `--env`, stays changed.
    """
    if not spec.condor or not spec.condor.batches or (spec.condor.is_complete and not spec.array):
        return spec
    batches = spec.condor.batches
    first = describe(task_at(batches, spec.submitter, 0, 0), spec)
    own = describe(task_at(batches, spec.submitter, job, index or 0, node), spec)
    kept = {
        field: getattr(spec, field)
        for field in ("argv", "cwd", "stdin", "stdout", "stderr", "join_streams")
        if getattr(spec, field) != getattr(first, field)
    }
    env = {
        name: value for name, value in own.env.items() if name in spec.env or name not in first.env
    }
    env |= {name: value for name, value in spec.env.items() if first.env.get(name) != value}
    return msgspec.structs.replace(own, env=env, **kept)


def with_macros(spec: JobSpec, values: Mapping[str, str]) -> JobSpec:
    """A job as its file would give it with other values for some of its `free_macros`."""
    assert spec.condor is not None
    (old,) = spec.condor.batches
    macros = {os.fsencode(name): os.fsencode(value.strip()) for name, value in values.items()}
    batch = msgspec.structs.replace(old, macros=old.macros | macros)
    task, was_complete = Proc(batch, 0, spec.submitter, 0, 0, 0), spec.condor.is_complete
    spec = describe(task, spec)
    is_complete = was_complete and task.macros.used.isdisjoint(KNOWN_LATER)
    condor = msgspec.structs.replace(
        spec.condor or Condor(), batches=(batch,), is_complete=is_complete
    )
    return msgspec.structs.replace(spec, condor=condor)


def describe(task: Proc, spec: JobSpec) -> JobSpec:
    """`spec` with everything that may differ from task to task filled in, and no statements."""
    submitted_from = os.fsdecode(task.submitter.cwd)
    executable = os.path.join(submitted_from, task.text("executable"))
    if shell := task.text("shell"):
        argv = ["/bin/sh", "-c", shell]
    else:
        argv = [executable, *(task.get("arguments", syntax.parse_arguments) or [])]
    cwd = os.path.normpath(os.path.join(submitted_from, task.text("initialdir")))
    env, exports = _environment(task)
    attributes = task.attributes()
    log = task.text("log")
    condor = msgspec.structs.replace(
        spec.condor or Condor(),
        batches=(),
        policy=_policy(task),
        attributes=attributes,
        transfer=_transfer(task, None if shell else executable),
        event_log=os.fsencode(os.path.join(cwd, log)) if log else None,
        wait_for_all=attributes.get("parallelshutdownpolicy", "").upper() == '"WAIT_FOR_ALL"',
        checkpoint_exit_code=task.get("checkpoint_exit_code", number),
    )
    if condor.parallel and condor.checkpoint_exit_code is not None:
        refusal = InvalidRequest("It is not supported in the parallel universe.")
        raise WrongValue("checkpoint_exit_code", refusal)
    stdout, stderr = task.path("output"), task.path("error")
    joined = stderr is not None and stderr == stdout
    return msgspec.structs.replace(
        spec,
        argv=tuple(map(os.fsencode, argv)),
        cwd=os.fsencode(cwd),
        env=env,
        exports=exports,
        stdin=task.path("input"),
        stdout=stdout,
        stderr=None if joined else stderr,
        join_streams=joined,
        condor=condor,
    )


def _environment(task: Proc) -> tuple[dict[bytes, bytes], Exports]:
    wanted = task.text("getenv")
    everything = wanted.lower() in ("true", "t", "yes", "1")
    globs = ["*"] if everything else re.findall(r"[^\s,;]+", syntax.unquoted(wanted).lower())
    if wanted.lower() in ("false", "f", "no", "0"):
        globs = []
    refusals = [glob[1:] for glob in globs if glob.startswith("!")]
    choices = [glob for glob in globs if not glob.startswith("!")] or (["*"] if refusals else [])

    def matches(name: bytes, among: list[str]) -> bool:
        return any(fnmatch.fnmatchcase(os.fsdecode(name).lower(), glob) for glob in among)

    env = {
        name: value
        for name, value in (task.submitter.env if globs else {}).items()
        if everything or (matches(name, choices) and not matches(name, refusals))
    }
    given = task.get("environment", syntax.parse_environment) or {}
    assigned = {os.fsencode(name): os.fsencode(value) for name, value in given.items()}
    copied = () if everything else tuple(name for name in env if name not in assigned)
    return env | assigned, Exports(everything, copied, tuple(assigned))


def one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if (word := syntax.unquoted(text).upper()) not in choices:
            raise InvalidRequest(f"{text!r} is none of {', '.join(choices)}.")
        return word

    return parse


def _local_files(text: str) -> tuple[bytes, ...]:
    names = syntax.parse_list(text)
    if address := next((name for name in names if re.match(r"[\w+]+://", name)), None):
        raise InvalidRequest(f"{address} is a URL, which is not supported.", "Fetch it in the job.")
    return tuple(map(os.fsencode, names))


def _remaps(text: str) -> dict[bytes, bytes]:
    remaps = syntax.parse_remaps(text)
    _local_files(",".join(remaps.values()))
    return {os.fsencode(name): os.fsencode(path) for name, path in remaps.items()}


def _transfer(task: Proc, executable: str | None) -> Transfer | None:
    should = task.get("should_transfer_files", one_of("YES", "NO", "IF_NEEDED", "TRUE", "FALSE"))
    when = task.get("when_to_transfer_output", one_of("ON_EXIT", "ON_EXIT_OR_EVICT", "ON_SUCCESS"))
    inputs = task.get("transfer_input_files", _local_files) or ()
    outputs = task.get("transfer_output_files", _local_files)
    remaps = task.get("transfer_output_remaps", _remaps) or {}
    if should in ("NO", "FALSE"):
        if inputs or outputs:
            cause = InvalidRequest("Files are listed for transfer, which this turns off.")
            raise WrongValue("should_transfer_files", cause)
        return None
    sent = task.get("transfer_executable", syntax.boolean) is not False
    return Transfer(
        # A file that lists transfers was written for a scratch directory.
        always=should in ("YES", "TRUE") or bool(inputs or outputs or remaps),
        executable=os.fsencode(executable) if executable and sent else None,
        inputs=inputs,
        outputs=outputs,
        remaps=remaps,
        keep_paths=bool(task.get("preserve_relative_paths", syntax.boolean)),
        only_on_success=when == "ON_SUCCESS",
        on_eviction=when == "ON_EXIT_OR_EVICT",
        checkpoints=task.get("transfer_checkpoint_files", _local_files),
    )


def number(text: str) -> int:
    value = classads.constant(text)
    if not isinstance(value, int | float) or not 0 <= value <= values.MAX_COUNT * 1000:
        raise InvalidRequest(f"{text!r} is not a number, or is out of range.")
    return int(value)


def plain_retries(task: Proc) -> int:
    """`max_retries` where it stands alone, and so needs no expression."""
    others = ("retry_until", "success_exit_code", "on_exit_remove")
    return 0 if any(map(task.text, others)) else task.get("max_retries", number) or 0


def _policy(task: Proc) -> dict[str, str]:
    policy = {
        attribute: clean(text)
        for command, attribute in commands.POLICY.items()
        if (text := task.text(command))
    }
    if (policy or task.text("max_retries")) and _PAST.search(text := task.text("request_memory")):
        policy["NextRequestMemory"] = clean(text)
    retries, success = task.get("max_retries", number), task.get("success_exit_code", number)
    until = clean(task.text("retry_until"))
    if until or success is not None or (retries is not None and "OnExitRemove" in policy):
        policy["JobMaxRetries"] = str(DEFAULT_MAX_RETRIES if retries is None else retries)
        policy["JobSuccessExitCode"] = str(success or 0)
        ends = ["NumJobCompletions > JobMaxRetries", "ExitCode =?= JobSuccessExitCode"]
        ends += [
            f"ExitCode =?= {until}" if until.isdecimal() else until,
            policy.get("OnExitRemove", ""),
        ]
        policy["OnExitRemove"] = " || ".join(f"({end})" for end in ends if end)
    return policy

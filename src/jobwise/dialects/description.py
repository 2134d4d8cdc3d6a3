"""What jobwise knows of a scheduler, and how the modules for each are found.

`model.spec.Dialect` lists the schedulers, and no other shared code names one. Each has:

    dialects/NAME/description.py   DESCRIPTION, a `Description`
    dialects/NAME/reader.py        LANGUAGE, if its job files are scripts
    dialects/NAME/writer.py        write_directives, likewise
    sites/adapters/NAME.py         ADAPTER, to hand it jobs
    shims/NAME/                    the commands that stand in for its own

Descriptions are loaded in every job's keeper, so they import nothing slow.
"""

import os
import re
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from functools import cache
from importlib import import_module
from typing import Literal, NamedTuple

from jobwise.model.base import Value
from jobwise.model.job.jobfile import DIALECTS
from jobwise.model.job.spec import Dialect, JobSpec

QUEUE = "jobwise"  # the name of a pool's queue, server or cluster, where a scheduler has one

Env = Mapping[bytes, bytes]
Variables = dict[str, object]  # one that is None is not set


class Host(NamedTuple):
    name: str
    cpus: int
    ranks: int = 1


class Allocation(Value, frozen=True):
    """Where one attempt of a task runs."""

    job: int
    index: int | None
    hosts: tuple[Host, ...]
    folder: bytes  # private to this attempt, for its script, host file and scratch directory
    node: int = 0  # which of `hosts` this is
    attempt: int = 1
    shared_files: bool = True  # this node sees the job's directory
    original: bytes | None = None  # a file with the script's very text, to run instead of a copy
    stand_ins: bool = False  # no real Slurm runs it, so a Slurm job gets our srun and its kin
    slot: int = 0  # which of this node's, in HTCondor's parallel universe

    @property
    def rank(self) -> int:
        return sum(host.ranks for host in self.hosts[: self.node]) + self.slot


class TaskPaths(NamedTuple):
    script: bytes
    hosts: bytes
    stdout: bytes | None
    stderr: bytes | None
    scratch: bytes


class VariableNames(NamedTuple):
    """A scheduler's variables by meaning. Of several names, the first is the one to recommend."""

    job_id: str
    job_name: str
    task_index: str
    last_index: str
    index_step: str
    submit_directory: str
    submit_host: str
    queue: str
    ranks: str
    cpus: str
    node_count: str
    node_list: str
    first_index: str = ""
    task_count: str = ""


class ScriptRules(Value, frozen=True, kw_only=True):
    """How a scheduler whose job files are scripts reads them, and what it tells them."""

    prefix: str  # of a directive
    names: VariableNames
    job_id_in_shell: str  # the number of the job, or of the whole array
    host_of_each_rank: str  # a shell command that prints a line for each
    own_host: str = "$(uname -n)"  # as the scheduler names it
    lists_each_cpu: bool = False  # in its host file, and not each rank
    host_formats: dict[str, str]  # by variable: a command that turns those lines into its text
    cpu_counts: dict[str, Literal["node", "job"]] = {}  # variables that are not for one rank
    task_ids: tuple[str, ...] = ()  # names of the job's id that differ from task to task
    continues_lines: bool = False  # after a backslash
    escapes_quotes: bool = False  # so a directive can hold any printable text
    pads_numbers: bool = False  # in the name of a file
    ignores_shebang: bool = False
    refuses_near_misses: bool = False  # a line that starts with the prefix and is no directive


class Description(Value, frozen=True, kw_only=True):
    """One scheduler. Patterns are regular expressions for whole names."""

    title: str
    nicknames: tuple[str, ...] = ()
    script: ScriptRules | None  # None: its job files are submit descriptions
    export_advice: str  # how a job gets the submitter's LD_LIBRARY_PATH

    # The flags of its submit command that keep a job off these nodes.
    exclusion: Callable[[Sequence[str]], list[str]] | None = None
    # A shell command that submits these indices of an array again. It gets the script, quoted.
    resubmission: Callable[[Sequence[int], str], str] | None = None

    # What jobwise gives a job in this dialect. `variables` also returns the lines of its host file.
    variables: Callable[[JobSpec, Allocation, TaskPaths], tuple[Variables, list[str]]]
    default_outputs: Callable[[JobSpec], tuple[bytes, bytes | None]]
    job_variables: str  # a pattern for all that describe a running job
    task_variables: str  # for those that a site would set for our wrapper, and not for the task
    node_variables: tuple[bytes, ...] = ()  # those that differ from node to node
    only_here: str  # a pattern for the variables and commands that a converted script would miss
    launchers: tuple[str, ...] = ()  # its commands that start ranks
    has_srun: bool = False  # which jobwise stands in for, or wraps to record each rank
    warning_spares_script: bool = False
    name_may_hold_slash: bool = False  # in the name of an output file
    sets_thread_count: bool = False  # OMP_NUM_THREADS follows the CPUs that the file asks for

    # What a process finds inside a job of the real scheduler.
    job_id: Callable[[Env], str]  # that starts with the number of the whole array; empty outside
    task_index: Callable[[Env], str]
    slots: Callable[[Env], Mapping[str, int]]  # on each node, this one first; empty if not told
    slots_are_ranks: bool = False  # rather than CPUs
    numbers_every_job: bool = False  # a job that is no array still has an index
    mpi_names: tuple[bytes, bytes] | None  # its name in Open MPI, and in MPICH and Intel MPI
    warns_first_process_only: bool = False
    rounds_limit_to_minutes: bool = False
    reserved_exit_codes: tuple[int, ...] = ()  # that ask it to do something

    # Its commands, for `jobwise shims`: functions in shims/NAME, as COMMAND or COMMAND:MODULE.
    commands: str
    error_prefix: str = "{}: "
    error_status: int = 1
    usage_statuses: dict[str, int] = {}  # of the commands that have another for a wrong flag

    def command_modules(self) -> dict[str, str]:
        entries = (word.partition(":") for word in self.commands.split())
        return {name: module or name for name, _, module in entries}


@cache
def describe(dialect: Dialect) -> Description:
    found: Description = import_module(f"jobwise.dialects.{dialect}.description").DESCRIPTION
    return found


@cache
def script_dialects() -> dict[Dialect, ScriptRules]:
    return {name: rules for name in DIALECTS if (rules := describe(name).script)}


@cache
def job_variables() -> re.Pattern[bytes]:
    """Matches the variables through which any scheduler tells a script which job it is."""
    patterns = (describe(name).job_variables for name in DIALECTS)
    return re.compile("|".join([*patterns, "JOBWISE_(?:INDEX|ITEM)"]).encode())


def own_outputs(spec: JobSpec) -> tuple[bytes, None]:
    """The default names of a job's output where its dialect has none."""
    return (b"jobwise-%j.%a.out" if spec.array else b"jobwise-%j.out"), None


def one_by_one(command: str) -> Callable[[Sequence[int], str], str]:
    """A `resubmission` for a scheduler that takes no list. `command` has $i for the index."""
    return lambda indices, script: (
        f"for i in {' '.join(map(str, indices))}; do {command} {script}; done"
    )


def slots_in(text: str, pattern: str) -> dict[str, int]:
    """Adds up the slots of each host. `pattern` has a group for the host and one for a count."""
    counts: dict[str, int] = {}
    for host, count in re.findall(pattern, text):
        counts[host] = counts.get(host, 0) + int(count)
    return counts


def user_of(spec: JobSpec) -> str:
    return spec.submitter.user or text_of(spec.submitter.env, "USER")


def text_of(env: Env, name: str) -> str:
    return os.fsdecode(env.get(name.encode(), b""))


def file_named_in(env: Env, name: str) -> str:
    """The text of the file that this variable names; empty if there is none."""
    try:
        with open(text_of(env, name), errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def needing_attention(
    script: str, source: Dialect, target: Dialect, ranks: int, defined: Container[str] = ()
) -> Iterator[str]:
    """A sentence for each name, with the lines that use it and what the target has instead."""
    uses: dict[str, list[str]] = {}
    for number, line in enumerate(script.split("\n"), 1):
        if not line.lstrip().startswith("#"):
            for name in dict.fromkeys(re.findall(rf"\b(?:{describe(source).only_here})\b", line)):
                uses.setdefault(name, []).append(str(number))
    for name, lines in (use for use in uses.items() if use[0] not in defined):
        where = f"{name} (line {', '.join(lines[:5])}{', ...' if len(lines) > 5 else ''})"
        meanings = [meaning for meaning, names in _names(source).items() if name in names.split()]
        # A count of slots means ranks in a job that has several, and otherwise threads.
        meaning = meanings[0 if ranks > 1 else -1] if meanings else ""
        instead = _names(target).get(meaning, "").split()
        if name.islower():
            yield f"{where} is a command of {describe(source).title}."
        elif instead:
            shape = ", which has another format" if meaning == "node_list" else ""
            yield f"{where}: use {instead[0]}{shape}."
        else:
            yield f"{where} is not set by {describe(target).title}."


def _names(dialect: Dialect) -> dict[str, str]:
    rules = describe(dialect).script
    return rules.names._asdict() if rules else {}

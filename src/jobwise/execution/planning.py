"""Works out how a task starts: its command, directory, variables and streams.

A pool's node and a site's wrapper both use `Planner`, and state how they differ in a `Placement`.
"""

import contextlib
import os
import re
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from jobwise.dialects.description import Allocation, Host, describe, script_dialects
from jobwise.dialects.runtime import makes_output_folders, prepare, wants_own_folder
from jobwise.execution.launch import Launch
from jobwise.execution.setup import frameworks
from jobwise.model.job.grids import VARIABLE_PREFIX
from jobwise.model.job.spec import DISCARD, JobSpec, Transfer
from jobwise.model.job.task import Task, Variables, with_defaults
from jobwise.model.text import as_text

Paths = tuple[bytes | None, bytes | None, bytes | None]  # None: the attached `run`'s stream

_TASK_VARIABLES = (b"JOBWISE_INDEX", b"JOBWISE_ITEM", VARIABLE_PREFIX)


class Placement(NamedTuple):
    """Where a job's tasks run, and all that a pool and a site do differently."""

    job: int  # as the job's dialect is to see it
    hosts: tuple[Host, ...]
    launch: Launch  # its limits, CPUs and recording; the planner fills in the rest
    adapt: Callable[[Variables], Variables]  # adds the variables of this pool or site
    head_address: str
    port: int | None
    node: int = 0  # which of `hosts` this is
    defaults: Variables = {}  # unless the job has its own values
    stand_ins: bool = True  # see `Allocation`


class Plan(NamedTuple):
    """How one attempt starts."""

    launch: Launch
    streams: Paths
    afresh: set[bytes]  # outputs to truncate
    own_variables: Variables  # those that differ from node to node
    files: dict[bytes, bytes] = {}  # for `write_files`
    transfer: Transfer | None = None  # from and to `origin`; the launch is then in scratch
    origin: bytes = b""
    remark: str | None = None  # for the job's stderr


class Planner:
    """Plans the tasks of one job in one place. What they have in common is worked out once."""

    def __init__(self, spec: JobSpec, job: int, placement: Placement) -> None:
        self._spec, self._job, self._at = spec, job, placement
        self._launch = replace(
            placement.launch,
            cwd=spec.cwd,
            umask=spec.submitter.umask if spec.umask is None else spec.umask,
            spares_script=bool(spec.dialect and describe(spec.dialect).warning_spares_script),
            kills_largest_first=bool(spec.dialect and spec.script),
        )

    def plan(
        self,
        task: Task,
        attempt: int,
        folder: bytes,
        own: Variables,
        *,
        shares_files: bool = True,
        slot: int = 0,
    ) -> Plan:
        """Plans one attempt. `folder` is for its script and scratch; `own` overrides variables."""
        node = os.fsencode(self._at.hosts[self._at.node].name)
        own = {**own, b"JOBWISE_NODE": node, b"JOBWISE_ATTEMPT": b"%d" % attempt}
        spec, at = self._spec, self._at
        if spec.dialect or spec.script:
            here = Allocation(at.job, task.index, at.hosts, folder, at.node, attempt, shares_files)
            plan = self._from_file(task, replace(here, stand_ins=at.stand_ins, slot=slot), own)
        else:
            env = self._common_variables | task.variables() | own
            outputs = task.named_outputs() if spec.attach else task.own_outputs()
            afresh = set(filter(None, outputs)) if task.has_own_files else set()
            launch = replace(self._launch, argv=task.argv, env=env)
            plan = Plan(launch, (None if spec.attach else DISCARD, *outputs), afresh, own)
        if attempt > 1:  # an earlier one's output may hold the only clue to why it failed
            plan.afresh.clear()
        return plan

    @cached_property
    def _common_variables(self) -> Variables:
        return self._variables(self._spec.env)

    def _variables(self, env: Variables) -> Variables:
        at, resources = self._at, self._spec.resources
        # A job that was submitted from a task has that task's values.
        env = {
            name: value
            for name, value in at.adapt(env).items()
            if not name.startswith(_TASK_VARIABLES)
        }
        rendezvous = frameworks.rendezvous(self._job, len(at.hosts), at.head_address, at.port)
        return with_defaults(env, rendezvous | at.defaults) | {
            b"JOBWISE_CPUS": b"%d" % resources.cpus,
            b"JOBWISE_RANKS": b"%d" % resources.total_ranks,
            b"JOBWISE_NODES": os.fsencode(",".join(host.name for host in at.hosts)),
        }

    def _from_file(self, task: Task, here: Allocation, own: Variables) -> Plan:
        spec, remark = self._spec, None
        if wants_own_folder(spec):
            here = replace(here, original=_unchanged_original(spec))
            if not here.original:
                remark = (
                    f"{as_text(spec.argv[0])} differs from the copy stored at submit, so the copy"
                    " runs, away from the files beside it."
                )
        # A plain script's arguments may hold placeholders, as a command's do.
        start = prepare(spec if spec.dialect else replace(spec, argv=task.argv), here)
        env = self._variables(start.env) | task.variables() | own
        naming_the_node = describe(spec.dialect).node_variables if spec.dialect else ()
        own = own | {name: env[name] for name in naming_the_node if name in env}

        stdout, stderr = start.stdout, start.stderr
        kept = self._outputs_of_another_writer(task, here)
        kept |= {stdout if spec.append_stdout else None, stderr if spec.append_stderr else None}
        afresh = {output for output in (stdout, stderr) if output and output not in kept}
        stdin = start.stdin or (None if spec.attach and not here.rank else DISCARD)
        if here.rank:  # `run` is attached to the head alone
            stdout, stderr = stdout or DISCARD, stderr or DISCARD
        terminal = self._launch.terminal and stdin is None
        cwd = _starting_directory(spec, start.cwd)
        launch = replace(self._launch, argv=start.argv, cwd=cwd, env=env, terminal=terminal)
        if makes_output_folders(spec):
            folders = tuple(os.path.dirname(path) for path in (stdout, stderr) if path)
            launch = replace(launch, folders=folders)
        streams = stdin, stdout, stderr
        return Plan(launch, streams, afresh, own, start.files, start.transfer, start.origin, remark)

    def _outputs_of_another_writer(self, task: Task, here: Allocation) -> set[bytes | None]:
        """Files that other tasks or nodes write to as well, and that must not be truncated."""
        spec, array = self._spec, self._spec.array
        if here.rank:
            other = replace(here, node=0, slot=0)
        elif array and len(array) > 1:
            other = replace(here, index=array.index_at(0 if task.position else 1))
        else:
            return set()
        start = prepare(spec, other)
        return {start.stdout, start.stderr}


def write_files(plan: Plan) -> None:
    for path, content in plan.files.items():
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o700), "wb") as file:
            file.write(content)


def _unchanged_original(spec: JobSpec) -> bytes | None:
    """The submitted script's own path, as long as that file is still the same."""
    path = os.path.join(spec.submitter.cwd, spec.argv[0].removeprefix(b"./"))
    if spec.script and os.path.isfile(path):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            if file.read(len(spec.script.text) + 1) == spec.script.text:
                return path
    return None


def _starting_directory(spec: JobSpec, cwd: bytes) -> bytes:
    """`cwd`, or else the missing folder that the script goes to, in which it then fails to start.

    A script whose `cd $PBS_O_WORKDIR` failed would go on wherever it had begun.
    """
    if not spec.script or os.path.isdir(spec.submitter.cwd):
        return cwd
    names = "|".join(rules.names.submit_directory for rules in script_dialects().values())
    return spec.submitter.cwd if re.search(names.encode(), spec.script.text) else cwd

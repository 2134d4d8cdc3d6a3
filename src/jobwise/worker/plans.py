"""How one task starts on this node: its command, directory, variables and streams."""

import os
import sys
from typing import NamedTuple

from msgspec.structs import replace

from jobwise.dialects.runtime import Allocation, Host, prepare, wants_own_folder
from jobwise.execution import every_node, frameworks
from jobwise.execution.containers import in_container
from jobwise.execution.directory import starting_directory
from jobwise.execution.launch import Launch
from jobwise.execution.mpi import with_launcher_settings
from jobwise.execution.originals import unchanged_original
from jobwise.execution.scratch import make_private
from jobwise.gpus.visibility import gpu_variables
from jobwise.model.defaults import with_defaults
from jobwise.model.grids import VARIABLE_PREFIX
from jobwise.model.htcondor import Transfer
from jobwise.model.spec import DISCARD, JobSpec
from jobwise.model.task import Task
from jobwise.model.text import as_text
from jobwise.system.groups import lacking_group
from jobwise.system.installation import own_file
from jobwise.system.procfs import AGENT_NAME
from jobwise.worker.protocol import MARK_VARIABLE, Run, mark

Paths = tuple[bytes | None, bytes | None, bytes | None]  # None: the attached `run`'s stream

_NAMING_THE_NODE = (
    *(b"SLURMD_NODENAME", b"SLURM_NODEID", b"SLURM_CPUS_ON_NODE", b"PBS_NODENUM", b"HOSTNAME"),
    *(b"_CONDOR_PROCNO", b"_CONDOR_SCRATCH_DIR"),
)
_TASK_VARIABLES = (b"JOBWISE_INDEX", b"JOBWISE_ITEM", VARIABLE_PREFIX)


class Plan(NamedTuple):
    launch: Launch
    streams: Paths
    afresh: set[bytes]  # outputs to truncate
    own_variables: dict[bytes, bytes]  # those that differ from node to node
    transfer: Transfer | None = None  # from and to `origin`; the launch is then in scratch
    origin: bytes = b""
    remark: str | None = None  # for the job's stderr


class Planner:
    """What is the same for all tasks of a lease is worked out once."""

    def __init__(self, order: Run, head_address: str, port: int | None) -> None:
        self._order, self._lease, self._spec = order, order.assignment.lease, order.assignment.spec
        spec, shares, warning = self._spec, self._lease.shares, self._spec.warning
        self._on_several = len(shares) > 1
        self._own = {
            **gpu_variables(order.cards),
            b"JOBWISE_NODE": os.fsencode(order.share.node),
            MARK_VARIABLE: mark(order.site.pool, self._lease.id, order.place),
        }
        common = {
            b"JOBWISE_HOME": os.fsencode(order.site.home.path),
            b"JOBWISE_CPUS": b"%d" % spec.resources.cpus,
            b"JOBWISE_RANKS": b"%d" % spec.resources.total_ranks,
            b"JOBWISE_NODES": os.fsencode(",".join(share.node for share in shares)),
        }
        inherited = {k: v for k, v in spec.env.items() if not k.startswith(_TASK_VARIABLES)}
        defaults = frameworks.rendezvous(spec, self._lease.job, len(shares), head_address, port)
        if self._on_several:
            ranks = frameworks.node_rank(order.place)
            defaults |= ranks
            self._own |= {name: value for name, value in ranks.items() if name not in inherited}
        env = with_launcher_settings(
            with_defaults(inherited, defaults),
            order.scratch,
            self._slots(),
            agent=os.path.join(order.scratch, AGENT_NAME) if self._on_several else None,
            doubled=len({share.epoch.partition("/")[0] for share in shares}) < len(shares),
            crowded=len(order.share.slots) > len(order.cpus),
        )
        self._env = env | common | self._own
        self._launch = Launch(
            (),
            spec.cwd,
            {},
            limits=spec.submitter.limits,
            umask=spec.submitter.umask if spec.umask is None else spec.umask,
            nice=spec.submitter.nice,
            lacking_group=spec.submitter.group if lacking_group(spec.submitter) else None,
            cpus=order.cpus,
            cards=order.cards,
            time_limit=spec.resources.time_limit,
            keeps_time=not order.place,
            memory_limit=order.share.memory,
            snapshot_folder=order.site.files.files_of(self._lease.job) if spec.record else None,
            lingers=order.place > 0
            or bool(self._on_several and spec.condor and spec.condor.wait_for_all),
            # A job file's warning reaches the other nodes through its launcher.
            warning=warning if warning and (warning.handlers_only or not order.place) else None,
            spares_script=spec.dialect == "slurm",
            terminal=spec.terminal is not None and not order.place,
            is_shell=spec.is_shell and not order.place,
        )

    def plan(self, task: Task, tmpdir: bytes, folder: bytes, *, shares_files: bool) -> Plan:
        """`folder` is for a job file's script and scratch directory, and is made only for one."""
        spec, own = self._spec, {**self._own, b"TMPDIR": tmpdir}
        attempt = {b"JOBWISE_ATTEMPT": b"%d" % self._attempt(task)}
        if spec.dialect or spec.script:
            plan = self._from_file(task, own | attempt, folder, shares_files)
        else:
            env = self._env | task.variables() | own | attempt
            launch = replace(self._launch, argv=task.argv, env=env)
            outputs = task.named_outputs() if spec.attach else task.outputs(self._order.site.files)
            afresh = set(filter(None, outputs)) if task.has_own_files else set()
            plan = Plan(launch, (None if spec.attach else DISCARD, *outputs), afresh, own)
        # An earlier attempt's output may hold the only clue to why it failed.
        if self._lease.rerun or task.position in self._lease.retried:
            plan.afresh.clear()
        if self._order.place and not (spec.condor and spec.condor.parallel):
            cwd = tmpdir if plan.transfer else plan.launch.cwd
            return Plan(
                replace(plan.launch, argv=(), cwd=cwd), (DISCARD,) * 3, set(), plan.own_variables
            )
        if self._order.site.server_host and not plan.transfer:
            return self._with_spooled_output(task, plan)
        return plan

    def wrapped(self, launch: Launch) -> Launch:
        """With what has to start the command: a container's runtime, and for torchrun a copy on
        each node. Call it last, when the directory is settled."""
        spec, scratch = self._spec, self._order.scratch
        fans_out = self._on_several and not spec.dialect and frameworks.is_torchrun(launch.argv)
        launch = in_container(spec, launch, [scratch])
        if not fans_out:
            return launch
        others = os.fsencode(",".join(share.node for share in self._lease.shares[1:]))
        python = os.fsencode(sys.executable), b"-IS", os.fsencode(own_file(every_node.__file__))
        agent = os.path.join(scratch, AGENT_NAME)
        return replace(launch, argv=(*python, agent, others, *launch.argv))

    def _attempt(self, task: Task) -> int:
        return 1 + self._lease.rerun + self._lease.retried.get(task.position, 0)

    def _slots(self) -> list[tuple[str, int]]:
        """A job of one rank may still start one on each of its CPUs."""
        resources, shares = self._spec.resources, self._lease.shares
        if self._on_several:
            return [(share.node, share.ranks) for share in shares]
        is_plain = resources.total_cpus == 1 and not (resources.ranks or self._spec.dialect)
        return [] if is_plain else [("localhost", resources.ranks or len(shares[0].slots))]

    def _from_file(
        self, task: Task, own: dict[bytes, bytes], folder: bytes, shares_files: bool
    ) -> Plan:
        spec, lease, place = self._spec, self._lease, self._order.place
        hosts = tuple(Host(share.node, len(share.slots), share.ranks) for share in lease.shares)
        attempt = self._attempt(task)
        here = Allocation(
            lease.job, task.index, hosts, folder, place, attempt, shares_files, stand_ins=True
        )
        remark = None
        if wants_own_folder(spec):
            here = replace(here, original=unchanged_original(spec))
            if not here.original:
                remark = (
                    f"{as_text(spec.argv[0])} differs from the copy stored at submit, so the copy"
                    " runs, away from the files beside it."
                )
        start = prepare(_with_arguments(spec, task), here)
        make_private(folder)
        for path, content in start.files.items():
            os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
            with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o700), "wb") as file:
                file.write(content)
        # What the task's own macros or its dialect set comes on top of what all tasks share.
        dropped = spec.env.keys() - start.env.keys()
        changed = {name: value for name, value in start.env.items() if spec.env.get(name) != value}
        env = {name: value for name, value in self._env.items() if name not in dropped}
        env |= changed | task.variables() | own
        own = own | {name: changed[name] for name in _NAMING_THE_NODE if name in changed}

        afresh = set()
        others = self._outputs_of_another_writer(task, here)
        outputs = start.stdout, start.stderr
        appends = (
            spec.append_stdout,
            spec.append_stderr or (start.stderr == start.stdout and spec.append_stdout),
        )
        for output, append in zip(outputs, appends, strict=True):
            if output and not append and output not in others:
                afresh.add(output)
        stdin = start.stdin or (None if spec.attach and not place else DISCARD)
        if place:  # `run` is attached to the head alone
            outputs = outputs[0] or DISCARD, outputs[1] or DISCARD
        terminal = self._launch.terminal and stdin is None
        cwd = starting_directory(spec, start.cwd)
        launch = replace(self._launch, argv=start.argv, cwd=cwd, env=env, terminal=terminal)
        return Plan(launch, (stdin, *outputs), afresh, own, start.transfer, start.origin, remark)

    def _outputs_of_another_writer(self, task: Task, here: Allocation) -> set[bytes | None]:
        """A file that tasks or nodes share is appended to, or they would cut each other short."""
        spec, array = self._spec, self._spec.array
        if here.node:
            other = replace(here, node=0)
        elif array and len(array) > 1:
            other = replace(here, index=array.index_at(0 if task.position else 1))
        else:
            return set()
        start = prepare(spec, other)
        return {start.stdout, start.stderr}

    def _with_spooled_output(self, task: Task, plan: Plan) -> Plan:
        """A job that starts at home runs without the folder that its output was to go to."""
        if os.path.isdir(self._spec.submitter.cwd):
            return plan
        spool = dict(
            zip(plan.streams[:0:-1], task.copies(self._order.site.files)[::-1], strict=True)
        )
        stdout, stderr = (
            spool[path] if path and os.path.dirname(path) == self._spec.submitter.cwd else path
            for path in plan.streams[1:]
        )
        return plan._replace(streams=(plan.streams[0], stdout, stderr))


def _with_arguments(spec: JobSpec, task: Task) -> JobSpec:
    """A plain script's arguments may hold placeholders, as a command's do."""
    return spec if spec.dialect else replace(spec, argv=task.argv)

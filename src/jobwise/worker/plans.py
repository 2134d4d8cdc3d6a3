"""A lease's tasks as a pool's node starts them, on top of `execution.planning`."""

import os
import sys

from msgspec.structs import replace

from jobwise.dialects.description import Host
from jobwise.execution.launch import Launch, in_container
from jobwise.execution.nodes import every_node
from jobwise.execution.planning import Placement, Plan, Planner, write_files
from jobwise.execution.setup import frameworks
from jobwise.execution.setup.mpi import with_launcher_settings
from jobwise.gpus.visibility import SHARING_A_CARD, gpu_variables
from jobwise.model.job.gpu import WHOLE_CARD
from jobwise.model.job.spec import DISCARD
from jobwise.model.job.task import Task, Variables
from jobwise.system.groups import lacking_group
from jobwise.system.installation import own_file
from jobwise.system.procfs import AGENT_NAME
from jobwise.worker.protocol import MARK_VARIABLE, Run, cgroup_name, mark


class LeasePlanner:
    """Plans the tasks of one lease on this node."""

    def __init__(self, order: Run, head_address: str, port: int | None) -> None:
        self._order, self._lease, self._spec = order, order.assignment.lease, order.assignment.spec
        spec, shares, warning = self._spec, self._lease.shares, self._spec.warning
        self._on_several = len(shares) > 1
        self._own = gpu_variables(order.cards)
        self._own[MARK_VARIABLE] = mark(order.site.pool, self._lease.id, order.place)
        defaults = frameworks.node_rank(order.place) if self._on_several else {}
        self._own |= {name: value for name, value in defaults.items() if name not in spec.env}
        if self._on_several and frameworks.is_torchrun(spec.argv[spec.launcher_words :]):
            defaults[b"PET_NNODES"] = b"%d" % len(shares)
        if order.cards and order.share.card_part < WHOLE_CARD:
            defaults |= SHARING_A_CARD
        launch = Launch(
            (),
            spec.cwd,
            {},
            limits=spec.submitter.limits,
            nice=spec.submitter.nice,
            lacking_group=spec.submitter.group if lacking_group(spec.submitter) else None,
            cpus=order.cpus,
            cards=order.cards,
            time_limit=spec.resources.time_limit,
            keeps_time=not order.place,
            memory_limit=order.share.memory,
            # A lease has several tasks only if they are too short to be worth a cgroup each.
            cgroup=cgroup_name(self._own[MARK_VARIABLE])
            if order.share.memory or len(self._lease.tasks) == 1
            else None,
            snapshot_folder=order.site.files.files_of(self._lease.job) if spec.record else None,
            lingers=order.place > 0
            or bool(self._on_several and spec.condor and spec.condor.wait_for_all),
            # A job file's warning reaches the other nodes through its launcher.
            warning=warning if warning and (warning.handlers_only or not order.place) else None,
            terminal=spec.terminal is not None and not order.place,
            is_shell=spec.is_shell and not order.place,
        )
        hosts = tuple(Host(share.node, len(share.slots), share.ranks) for share in shares)
        job = self._lease.job
        at = Placement(job, hosts, launch, self._adapt, head_address, port, order.place, defaults)
        self._planner = Planner(spec, job, at)

    def plan(
        self, task: Task, tmpdir: bytes, folder: bytes, *, shares_files: bool, slot: int = 0
    ) -> Plan:
        """Plans one attempt. `folder` is for a job file's script and scratch."""
        spec, own = self._spec, {**self._own, b"TMPDIR": tmpdir}
        attempt = 1 + self._lease.rerun + self._lease.retried.get(task.position, 0)
        plan = self._planner.plan(task, attempt, folder, own, shares_files=shares_files, slot=slot)
        if not slot:
            write_files(plan)
        if self._order.place and not (spec.condor and spec.condor.parallel):
            cwd = tmpdir if plan.transfer else plan.launch.cwd
            return Plan(
                replace(plan.launch, argv=(), cwd=cwd), (DISCARD,) * 3, set(), plan.own_variables
            )
        if self._order.site.server_host and not plan.transfer:
            return self._with_spooled_output(task, plan)
        return plan

    def further_slots(
        self, task: Task, tmpdir: bytes, folder: bytes, *, shares_files: bool
    ) -> list[Plan]:
        is_parallel = self._spec.condor and self._spec.condor.parallel
        slots = range(1, self._order.share.ranks if is_parallel else 0)
        return [self.plan(task, tmpdir, folder, shares_files=shares_files, slot=x) for x in slots]

    def wrapped(self, launch: Launch) -> Launch:
        """The launch inside its container, and on each node for torchrun. Call it last."""
        spec, scratch = self._spec, self._order.scratch
        fans_out = self._on_several and not spec.dialect and frameworks.is_torchrun(launch.argv)
        launch = in_container(spec, launch, [scratch])
        if not fans_out:
            return launch
        others = os.fsencode(",".join(share.node for share in self._lease.shares[1:]))
        python = os.fsencode(sys.executable), b"-IS", os.fsencode(own_file(every_node.__file__))
        agent = os.path.join(scratch, AGENT_NAME)
        return replace(launch, argv=(*python, agent, others, *launch.argv))

    def _adapt(self, env: Variables) -> Variables:
        order, shares = self._order, self._lease.shares
        return with_launcher_settings(
            env | {b"JOBWISE_HOME": os.fsencode(order.site.home.path)},
            order.scratch,
            self._slots(),
            agent=os.path.join(order.scratch, AGENT_NAME) if self._on_several else None,
            doubled=len({share.epoch.partition("/")[0] for share in shares}) < len(shares),
            crowded=len(order.share.slots) > len(order.cpus),
        )

    def _slots(self) -> list[tuple[str, int]]:
        """A job of one rank may still start one on each of its CPUs."""
        resources, shares = self._spec.resources, self._lease.shares
        if self._on_several:
            return [(share.node, share.ranks) for share in shares]
        is_plain = resources.total_cpus == 1 and not (resources.ranks or self._spec.dialect)
        return [] if is_plain else [("localhost", resources.ranks or len(shares[0].slots))]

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

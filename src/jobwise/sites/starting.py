"""How a task starts at a site: as it would in the pool, with the site's own variables on top."""

import re
from functools import partial

from msgspec.structs import replace

from jobwise.dialects.description import Env, Host, describe, job_variables
from jobwise.execution.launch import Launch
from jobwise.execution.planning import Placement, Plan, Planner
from jobwise.execution.setup.mpi import with_launcher_settings
from jobwise.model.job.spec import DISCARD, JobSpec
from jobwise.model.job.task import Task, Variables
from jobwise.sites import surroundings
from jobwise.sites.folder import Order

_SITES_OWN = re.compile(
    rb"\w+_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK|TMP|TMPDIR|TEMP|HOSTNAME|LSF_.*"
    rb"|KRB5CCNAME|X509_USER_PROXY"
)


def plan_task(order: Order, task: Task, given: Env, work: bytes, port: int | None) -> Plan:
    """Plans a task. `given` is the wrapper's environment; `work` is this attempt's folder."""
    spec, hosts = order.spec, _hosts(order, given)
    number = int(surroundings.job_number(order.dialect, given) or 0) if order.is_native else 0
    has_cards = spec.container and (spec.resources.gpus or spec.resources.gpus_per_rank)
    placement = Placement(
        number or order.job,
        hosts,
        Launch((), b"", {}, foreground=True),  # some sites know a job by its process group
        partial(_variables, order, given),
        hosts[0].name if len(hosts) > 1 else "127.0.0.1",
        port,
        defaults=dict.fromkeys((b"APPTAINER_NV", b"SINGULARITY_NV"), b"1") if has_cards else {},
        # Our own srun can start the ranks of a Slurm script, as long as they are all on this node.
        stand_ins=not describe(order.dialect).has_srun and len(hosts) == 1,
    )
    planner = Planner(spec, order.job, placement)
    attempt = 1 + order.rerun + order.retried.get(task.position, 0)
    return planner.plan(task, attempt, work, {}, shares_files=not order.carried)


def carried_task(order: Order, position: int) -> JobSpec:
    """One task's spec with its files' whole paths, for HTCondor to carry."""
    plan = plan_task(order, order.task(position), {}, b"/", None)
    condor = order.spec.condor and replace(order.spec.condor, transfer=plan.transfer)
    stdin, stdout, stderr = (path or DISCARD for path in plan.streams)
    cwd = plan.origin or order.spec.cwd
    return replace(order.spec, cwd=cwd, condor=condor, stdin=stdin, stdout=stdout, stderr=stderr)


def for_mpirun(order: Order, env: dict[bytes, bytes], work: bytes) -> dict[bytes, bytes]:
    """Variables that make a launcher go by the real scheduler, not by the one we imitate."""
    spec, resources = order.spec, order.spec.resources
    if not (site := describe(order.dialect).mpi_names):
        slots = [("localhost", resources.ranks or resources.total_cpus)]
        return with_launcher_settings(env, work, slots, agent=None, crowded=False)
    own = describe(spec.dialect).mpi_names if spec.dialect else None
    if not own or own == site:
        return env
    absent, present = b"^" + own[0], site[1]
    open_mpi = (b"OMPI_MCA_ras", b"OMPI_MCA_plm", b"PRTE_MCA_ras", b"PRTE_MCA_plm")
    hydra = (b"HYDRA_RMK", b"HYDRA_LAUNCHER", b"I_MPI_HYDRA_RMK", b"I_MPI_HYDRA_BOOTSTRAP")
    return dict.fromkeys(open_mpi, absent) | dict.fromkeys(hydra, present) | env


def _variables(order: Order, given: Env, ours: Variables) -> Variables:
    """`ours` has the job's variables, and those that stand in for its dialect's scheduler."""
    spec, shell = order.spec, order.spec.submitter.env
    # The site has only some of the tasks, perhaps by other numbers, and its script is our wrapper.
    pattern = describe(spec.dialect).task_variables + "|PWD" if spec.dialect else ""
    as_in_the_pool = re.compile(pattern.encode()).fullmatch
    if order.is_native:
        ours = {n: v for n, v in ours.items() if n in spec.env or as_in_the_pool(n)}
    env = dict(ours)
    for name, value in given.items():
        if job_variables().fullmatch(name):
            env[name] = ours.get(name, value) if as_in_the_pool(name) else value
        elif value == shell.get(name):
            continue  # it only came along with the submit command
        elif name not in ours or (_SITES_OWN.fullmatch(name) and ours[name] == shell.get(name)):
            env[name] = value
    return env


def _hosts(order: Order, given: Env) -> tuple[Host, ...]:
    resources = order.spec.resources
    counts = describe(order.dialect).slots(given)
    if len(counts) < 2:
        name = surroundings.node_name(given)
        return (Host(name, resources.total_cpus, resources.total_ranks),)
    each = resources.cpus if describe(order.dialect).slots_are_ranks else 1
    return tuple(
        Host(name, count * each, max(count * each // resources.cpus, 1))
        for name, count in counts.items()
    )

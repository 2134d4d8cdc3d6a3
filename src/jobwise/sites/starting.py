"""How a task starts at a site: as it would in the pool, with the site's own variables on top."""

import os
import re

from msgspec.structs import replace

from jobwise.dialects import runtime
from jobwise.execution.mpi import with_launcher_settings
from jobwise.execution.originals import unchanged_original
from jobwise.model.defaults import with_defaults
from jobwise.model.jobfile import DESCRIBES_THE_JOB
from jobwise.model.spec import DISCARD, Dialect, JobSpec
from jobwise.model.task import Task
from jobwise.sites import surroundings
from jobwise.sites.folder import Order
from jobwise.sites.surroundings import Env

_SITES_OWN = re.compile(
    rb"\w+_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK|TMP|TMPDIR|TEMP|HOSTNAME|LSF_.*"
    rb"|KRB5CCNAME|X509_USER_PROXY"
)
# The site has only some of the tasks, perhaps by other numbers, and its script is our wrapper.
_AS_IN_THE_POOL = re.compile(
    rb"SLURM_ARRAY_TASK_\w+|SGE_TASK_\w+|PBS_ARRAY(?:ID|_INDEX)|LSB_JOBINDEX\w*"
    rb"|(?:SLURM_|PBS_|LSB_)?JOB_?NAME|JOB_SCRIPT|LSB_JOBFILENAME|SGE_\w+_PATH|LS_EXECCWD"
    rb"|_CONDOR_JOB_IWD|PWD"
)
# Each scheduler's name in Open MPI, and in MPICH and Intel MPI.
_IN_MPI: dict[Dialect, tuple[bytes, bytes]] = {
    "slurm": (b"slurm", b"slurm"),
    "pbs": (b"tm,pbs", b"pbs"),
    "gridengine": (b"gridengine", b"sge"),
    "lsf": (b"lsf", b"lsf"),
}


def task_start(order: Order, position: int, given: Env, work: bytes) -> runtime.Launch:
    """`given` is what the site gave the wrapper. `work` is a folder for this attempt alone."""
    task = Task(order.spec, order.job, position, order.items.get(position))
    spec = order.spec if order.spec.dialect else replace(order.spec, argv=task.argv)
    number = int(surroundings.job_number(order.dialect, given) or 0) if order.is_native else 0
    hosts = _hosts(order, given)
    at = runtime.Allocation(number or order.job, task.index, hosts, work, attempt=1 + order.rerun)
    # Our own srun can start the ranks of a Slurm script, as long as they are all on this node.
    at = replace(at, stand_ins=order.dialect != "slurm" and len(hosts) == 1)
    at = replace(at, shared_files=not order.carried)
    if runtime.wants_own_folder(spec):
        at = replace(at, original=unchanged_original(spec))
    start = runtime.prepare(spec, at)
    defaults: dict[bytes, bytes] = {}
    if spec.container and (spec.resources.gpus or spec.resources.gpus_per_rank):
        defaults |= dict.fromkeys((b"APPTAINER_NV", b"SINGULARITY_NV"), b"1")
    env = with_defaults(_variables(order, start.env, given), defaults) | task.variables()
    env |= {
        b"JOBWISE_NODE": os.fsencode(hosts[0].name),
        b"JOBWISE_NODES": os.fsencode(",".join(host.name for host in hosts)),
        b"JOBWISE_CPUS": b"%d" % spec.resources.cpus,
        b"JOBWISE_RANKS": b"%d" % spec.resources.total_ranks,
    }
    return start._replace(env=env)


def shared_outputs(order: Order, position: int, given: Env) -> set[bytes | None]:
    """Files that another task writes to as well, and that therefore are only added to."""
    if not order.spec.array or len(order.spec.array) == 1:
        return set()
    other = task_start(order, 0 if position else 1, given, b"/")
    return {other.stdout, other.stderr}


def carried_task(order: Order, position: int) -> JobSpec:
    """With its files' whole paths, for HTCondor to carry."""
    start = task_start(order, position, {}, b"/")
    condor = order.spec.condor and replace(order.spec.condor, transfer=start.transfer)
    streams = {name: getattr(start, name) or DISCARD for name in ("stdin", "stdout", "stderr")}
    return replace(order.spec, cwd=start.origin, condor=condor, **streams)


def for_mpirun(order: Order, env: dict[bytes, bytes], work: bytes) -> dict[bytes, bytes]:
    """A launcher must go by the scheduler that is there, not by the one whose variables we set."""
    spec, resources = order.spec, order.spec.resources
    if order.dialect == "htcondor":  # which no launcher knows
        slots = [("localhost", resources.ranks or resources.total_cpus)]
        return with_launcher_settings(env, work, slots, agent=None, crowded=False)
    if spec.dialect not in _IN_MPI or spec.dialect == order.dialect:
        return env
    absent, present = b"^" + _IN_MPI[spec.dialect][0], _IN_MPI[order.dialect][1]
    open_mpi = (b"OMPI_MCA_ras", b"OMPI_MCA_plm", b"PRTE_MCA_ras", b"PRTE_MCA_plm")
    hydra = (b"HYDRA_RMK", b"HYDRA_LAUNCHER", b"I_MPI_HYDRA_RMK", b"I_MPI_HYDRA_BOOTSTRAP")
    return dict.fromkeys(open_mpi, absent) | dict.fromkeys(hydra, present) | env


def _variables(order: Order, ours: dict[bytes, bytes], given: Env) -> dict[bytes, bytes]:
    """`ours` has the job's variables, and those that stand in for its dialect's scheduler."""
    spec, shell = order.spec, order.spec.submitter.env
    if order.is_native:
        ours = {n: v for n, v in ours.items() if n in spec.env or _AS_IN_THE_POOL.fullmatch(n)}
    env = dict(ours)
    for name, value in given.items():
        if DESCRIBES_THE_JOB.fullmatch(name):
            stood_in = spec.dialect and name in ours and _AS_IN_THE_POOL.fullmatch(name)
            env[name] = ours[name] if stood_in else value
        elif value == shell.get(name):
            continue  # it only came along with the submit command
        elif name not in ours or (_SITES_OWN.fullmatch(name) and ours[name] == shell.get(name)):
            env[name] = value
    return env


def _hosts(order: Order, given: Env) -> tuple[runtime.Host, ...]:
    resources = order.spec.resources
    counts = surroundings.slots(order.dialect, given)
    if len(counts) < 2:
        name = surroundings.node_name(given)
        return (runtime.Host(name, resources.total_cpus, resources.total_ranks),)
    each = resources.cpus if order.dialect == "pbs" else 1  # its file has a line for each rank
    return tuple(
        runtime.Host(name, count * each, max(count * each // resources.cpus, 1))
        for name, count in counts.items()
    )

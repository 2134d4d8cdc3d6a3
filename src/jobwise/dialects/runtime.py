"""How one task of a job file starts: its command, variables, host files and output names.

`prepare` opens no file. Its caller writes `Launch.files`, stages `Launch.transfer`, and runs.
"""

import os
import re
import shlex
from collections.abc import Callable
from typing import NamedTuple

from jobwise.dialects import patterns, stand_ins
from jobwise.dialects.draft import DEFAULT_PATH
from jobwise.model.arrays import Array
from jobwise.model.base import Value
from jobwise.model.htcondor import Transfer
from jobwise.model.spec import DISCARD, Dialect, JobSpec, Script
from jobwise.model.units import MIB

QUEUE = "jobwise"
STEPS_VARIABLE = "SLURM_JOB_STEP_FILE"  # in which the job's `srun`s share out its CPUs
_BOURNE_SHELLS = (b"bash", b"zsh", b"ksh", b"sh", b"dash")
_SHELL = re.compile(rb"\b(?:ba|k|z|da)?sh\b")
_OWN_PATH = re.compile(rb"\$\{?0|BASH_SOURCE")
_THREAD_VARIABLES = (
    *("CUBACORES", "GOMAXPROCS", "JULIA_NUM_THREADS", "MKL_NUM_THREADS", "NUMEXPR_NUM_THREADS"),
    *("OMP_NUM_THREADS", "OMP_THREAD_LIMIT", "OPENBLAS_NUM_THREADS", "PYTHON_CPU_COUNT"),
    *("ROOT_MAX_THREADS", "TF_LOOP_PARALLEL_ITERATIONS", "TF_NUM_THREADS"),
)


class Host(NamedTuple):
    name: str
    cpus: int
    ranks: int = 1


class Allocation(Value, frozen=True):
    job: int
    index: int | None
    hosts: tuple[Host, ...]
    folder: bytes  # private to this attempt, for `Launch.files` and the scratch directory
    node: int = 0  # which of `hosts` this is
    attempt: int = 1
    shared_files: bool = True  # this node sees the job's directory
    original: bytes | None = None  # a file with the script's very text, to run instead of a copy
    stand_ins: bool = False  # no real scheduler runs it, so a Slurm job gets our srun and its kin


class Launch(NamedTuple):
    """Paths are absolute. A stream that is None goes to the attached `run`."""

    argv: tuple[bytes, ...]
    cwd: bytes
    env: dict[bytes, bytes]
    stdin: bytes | None
    stdout: bytes | None
    stderr: bytes | None  # equal to `stdout`: open it once
    files: dict[bytes, bytes]  # to write first, by path, with the folders that they need
    origin: bytes  # where `transfer` takes its files from and brings them back to
    transfer: Transfer | None  # if set, `cwd` is its scratch directory
    event_log: bytes | None


Variables = dict[str, object]


def prepare(spec: JobSpec, at: Allocation) -> Launch:
    """For a job with a `dialect` or a `script`."""
    if spec.condor:
        from jobwise.dialects.htcondor.tasks import task_spec

        spec = task_spec(spec, at.job, at.index, at.node)
    argv, cwd, env, files = spec.argv, spec.cwd, dict(spec.env), {}
    stdin, stdout, stderr = (
        pattern and _path(pattern, spec, at) for pattern in (spec.stdin, *output_patterns(spec))
    )
    commands = os.path.join(at.folder, b".commands")
    has_commands = at.stand_ins and spec.dialect == "slurm"
    if has_commands:
        for name, text in stand_ins.folder_of("slurm").items():
            files[os.path.join(commands, name.encode())] = text
        env[b"PATH"] = commands + b":" + env.get(b"PATH", DEFAULT_PATH)
        env[STEPS_VARIABLE.encode()] = os.path.join(at.folder, b".steps")
    if spec.script:
        script = _script_path(spec, at)
        if not at.original:
            files[script] = spec.script.text
        argv = (*spec.script.interpreter, script, *argv[1:])
        if spec.script.login:
            shell = env.get(b"SHELL", b"")
            shell = shell if os.path.basename(shell) in _BOURNE_SHELLS else b"/bin/sh"
            line = b'exec "$@"'
            if has_commands:  # a profile may replace PATH
                line = b'PATH=%s:"$PATH" %s' % (
                    os.fsencode(shlex.quote(os.fsdecode(commands))),
                    line,
                )
            argv = (shell, b"-l", b"-c", line, shell, *argv)
    transfer = spec.condor.transfer if spec.condor else None
    if transfer and (transfer.always or not at.shared_files):
        cwd = os.path.join(at.folder, b"scratch")
        if transfer.executable:
            argv = (os.path.join(cwd, os.path.basename(transfer.executable)), *argv[1:])
    else:
        transfer = None
    if spec.dialect:
        hosts = os.path.join(at.folder, b".hosts")
        variables, host_lines = _VARIABLES[spec.dialect](spec, at, os.fsdecode(hosts))
        if spec.dialect == "gridengine":
            variables |= {"SGE_STDOUT_PATH": stdout, "SGE_STDERR_PATH": stderr}
        if spec.dialect == "htcondor":
            variables["_CONDOR_SCRATCH_DIR"] = cwd if transfer else at.folder
            env.setdefault(b"PATH", DEFAULT_PATH)
        if host_lines:
            files[hosts] = os.fsencode("".join(f"{line}\n" for line in host_lines))
        for name, value in variables.items():
            if value is not None:
                env[name.encode()] = value if isinstance(value, bytes) else os.fsencode(str(value))
    if b"PWD" in env:
        env[b"PWD"] = cwd
    log = spec.condor.event_log if spec.condor else None
    return Launch(argv, cwd, env, stdin, stdout, stderr, files, spec.cwd, transfer, log)


def is_shell_script(script: Script) -> bool:
    return bool(_SHELL.search(b" ".join(script.interpreter)))


def wants_own_folder(spec: JobSpec) -> bool:
    """Whether it is a plain script that may look beside itself, as by `$0` or Python's `import`."""
    if spec.dialect or not spec.script:
        return False
    return not is_shell_script(spec.script) or bool(_OWN_PATH.search(spec.script.text))


def _script_path(spec: JobSpec, at: Allocation) -> bytes:
    """A copy keeps the name, which error messages and stacks show."""
    return at.original or os.path.join(at.folder, os.path.basename(spec.argv[0]))


def output_patterns(spec: JobSpec) -> tuple[bytes | None, bytes | None]:
    """The names of stdout and stderr, with the dialect's defaults unless a `run` is attached."""
    out, err = (None, None) if spec.attach else _default_outputs(spec)
    stdout = spec.stdout or out
    return stdout, spec.stderr or (stdout if spec.join_streams or (out and not err) else err)


def _default_outputs(spec: JobSpec) -> tuple[bytes, bytes | None]:
    match spec.dialect:
        case "slurm":
            return (b"slurm-%j_%a.out" if spec.array else b"slurm-%j.out"), None
        case "htcondor":
            return DISCARD, DISCARD
        case "pbs" | "gridengine":
            task = (b"-%a" if b"PBS_ARRAYID" in spec.env else b".%a") if spec.array else b""
            folder = spec.submitter.cwd.replace(b"%", b"%%") if spec.dialect == "pbs" else b""
            return os.path.join(folder, b"%x.o%j" + task), os.path.join(folder, b"%x.e%j" + task)
    return (b"jobwise-%j.%a.out" if spec.array else b"jobwise-%j.out"), None


def _user(spec: JobSpec) -> str:
    return spec.submitter.user or os.fsdecode(spec.submitter.env.get(b"USER", b""))


def _path(pattern: bytes, spec: JobSpec, at: Allocation) -> bytes:
    name = spec.name if spec.dialect == "slurm" else spec.name.replace("/", "_")
    path = patterns.expand(
        pattern, job=at.job, index=at.index, name=name, user=_user(spec), node=at.hosts[0].name
    )
    return os.path.join(spec.cwd, path)


def _bounds(array: Array) -> tuple[int, int, int]:
    return array.ranges[0][0], array.ranges[-1][1], array.ranges[0][2]


def _slurm(spec: JobSpec, at: Allocation, _: str) -> tuple[Variables, list[str]]:
    resources, here = spec.resources, at.hosts[at.node]
    number = patterns.task_number(at.job, at.index)
    variables: Variables = {
        **dict.fromkeys(("SLURM_JOB_ID", "SLURM_JOBID"), number),
        **dict.fromkeys(("SLURM_JOB_NUM_NODES", "SLURM_NNODES"), len(at.hosts)),
        **dict.fromkeys(
            ("SLURM_JOB_NODELIST", "SLURM_NODELIST"), ",".join(host.name for host in at.hosts)
        ),
        **dict.fromkeys(("SLURM_PROCID", "SLURM_LOCALID", "SLURM_GTIDS"), 0),
        "SLURM_NODEID": at.node,
        "SLURM_JOB_NAME": spec.name,
        "SLURM_JOB_USER": _user(spec),
        "SLURM_JOB_PARTITION": spec.site.queue or QUEUE,
        "SLURM_JOB_ACCOUNT": spec.site.account,
        "SLURM_CLUSTER_NAME": QUEUE,
        "SLURM_SUBMIT_DIR": spec.submitter.cwd,
        "SLURM_SUBMIT_HOST": spec.submitter.host,
        "SLURMD_NODENAME": here.name,
        "SLURM_CPUS_ON_NODE": here.cpus,
        "SLURM_JOB_CPUS_PER_NODE": patterns.repeats([host.cpus for host in at.hosts]),
        "SLURM_TASKS_PER_NODE": patterns.repeats([host.ranks for host in at.hosts]),
        "SLURM_RESTART_COUNT": at.attempt - 1 or None,
        "SLURM_GPUS_ON_NODE": int(resources.gpus) or resources.gpus_per_rank * here.ranks or None,
    }
    if b"SLURM_CPUS_PER_TASK" in spec.env or resources.cpus > 1:
        variables["SLURM_CPUS_PER_TASK"] = resources.cpus
    if b"SLURM_NTASKS" in spec.env or (resources.ranks or 1) > len(at.hosts):
        variables |= dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS"), resources.ranks or 1)
    if b"SLURM_NTASKS_PER_NODE" in spec.env and resources.ranks and not resources.ranks_per_node:
        variables["SLURM_NTASKS_PER_NODE"] = max(host.ranks for host in at.hosts)  # by --ranks
    if spec.append_stdout:
        variables["SLURM_OPEN_MODE"] = "a"
    if resources.gpus_per_rank:
        variables["SLURM_GPUS_PER_TASK"] = resources.gpus_per_rank
    if resources.memory_per_cpu:
        variables["SLURM_MEM_PER_CPU"] = resources.memory_per_cpu // MIB
    elif resources.memory:
        variables["SLURM_MEM_PER_NODE"] = resources.memory // MIB
    if spec.array:
        first, last, step = _bounds(spec.array)
        array = {"JOB_ID": at.job, "TASK_ID": at.index, "TASK_COUNT": len(spec.array)}
        array |= {"TASK_MIN": first, "TASK_MAX": last, "TASK_STEP": step}
        variables |= {f"SLURM_ARRAY_{name}": value for name, value in array.items()}
    return variables, []


def _pbs(spec: JobSpec, at: Allocation, host_file: str) -> tuple[Variables, list[str]]:
    lines = [host.name for host in at.hosts for _ in range(host.ranks)]
    task, here = f"[{at.index}]" if spec.array else "", at.hosts[at.node]
    torque_task = f"-{at.index}" if b"PBS_ARRAYID" in spec.env else ""
    variables: Variables = {
        "PBS_JOBID": f"{at.job}{task}.{QUEUE}",
        "PBS_JOBNAME": spec.name + torque_task,
        "PBS_ENVIRONMENT": "PBS_BATCH",
        "ENVIRONMENT": "BATCH",
        **dict.fromkeys(("PBS_QUEUE", "PBS_O_QUEUE"), spec.site.queue or QUEUE),
        "PBS_ACCOUNT": spec.site.account,
        "PBS_O_HOST": spec.submitter.host,
        "PBS_JOBDIR": spec.cwd,
        "PBS_NODEFILE": host_file,
        "PBS_NODENUM": at.node,
        "PBS_TASKNUM": 1,
        "PBS_VNODENUM": 0,
        "PBS_NP": sum(host.cpus for host in at.hosts),
        "PBS_NUM_NODES": len(at.hosts),
        **dict.fromkeys(("PBS_NUM_PPN", "NCPUS"), here.cpus),
        "PBS_WALLTIME": spec.resources.time_limit and int(spec.resources.time_limit),
    }
    if spec.array:
        variables |= dict.fromkeys(("PBS_ARRAYID", "PBS_ARRAY_INDEX"), at.index)
        variables["PBS_ARRAY_ID"] = f"{at.job}[].{QUEUE}"
    return variables, lines


def _gridengine(spec: JobSpec, at: Allocation, host_file: str) -> tuple[Variables, list[str]]:
    queue, slots = spec.site.queue or QUEUE, sum(host.cpus for host in at.hosts)
    tasks = (at.index, *_bounds(spec.array)) if spec.array else ("undefined",) * 4
    names = ("SGE_TASK_ID", "SGE_TASK_FIRST", "SGE_TASK_LAST", "SGE_TASK_STEPSIZE")
    variables: Variables = {
        **dict(zip(names, tasks, strict=True)),
        **dict.fromkeys(("JOB_NAME", "REQUEST", "REQNAME"), spec.name),
        **dict.fromkeys(("NHOSTS", "NQUEUES"), len(at.hosts)),
        "JOB_ID": at.job,
        "JOB_SCRIPT": _script_path(spec, at),
        "NSLOTS": slots,
        "QUEUE": queue,
        "HOSTNAME": at.hosts[at.node].name,
        "ENVIRONMENT": "BATCH",
        "RESTARTED": int(at.attempt > 1),
        "SGE_ACCOUNT": spec.site.account or "sge",
        "SGE_CWD_PATH": spec.cwd,
        "SGE_O_HOST": spec.submitter.host,
        "SGE_O_WORKDIR": spec.submitter.cwd,
    }
    if b"PE" not in spec.env and slots == 1:
        return variables, []
    lines = [f"{host.name} {host.cpus} {queue}@{host.name} UNDEFINED" for host in at.hosts]
    return variables | {"PE_HOSTFILE": host_file}, lines


def _lsf(spec: JobSpec, at: Allocation, host_file: str) -> tuple[Variables, list[str]]:
    lines = [host.name for host in at.hosts for _ in range(host.ranks)]
    task = f"[{at.index}]" if spec.array else ""
    variables: Variables = {
        "LSB_JOBID": at.job,
        "LSB_BATCH_JID": f"{at.job}{task}",
        "LSB_JOBNAME": spec.name + task,
        "LSB_JOBINDEX": at.index or 0,
        "LSB_JOBFILENAME": _script_path(spec, at),
        "LSB_QUEUE": spec.site.queue or QUEUE,
        "LSB_PROJECT_NAME": spec.site.account or "default",
        "LS_SUBCWD": spec.submitter.cwd,
        "LS_EXECCWD": spec.cwd,
        "LSB_SUB_HOST": spec.submitter.host,
        "LSB_HOSTS": " ".join(lines),
        "LSB_MCPU_HOSTS": " ".join(f"{host.name} {host.ranks}" for host in at.hosts),
        **dict.fromkeys(("LSB_DJOB_NUMPROC", "LSB_MAX_NUM_PROCESSORS"), len(lines)),
        **dict.fromkeys(("LSB_DJOB_HOSTFILE", "LSB_DJOB_RANKFILE"), host_file),
    }
    if spec.array:
        _, variables["LSB_JOBINDEX_END"], variables["LSB_JOBINDEX_STEP"] = _bounds(spec.array)
    return variables, lines


def _htcondor(spec: JobSpec, at: Allocation, _: str) -> tuple[Variables, list[str]]:
    unset = (name for name in _THREAD_VARIABLES if name.encode() not in spec.env)
    variables: Variables = dict.fromkeys(unset, spec.resources.cpus)
    variables |= {"_CONDOR_JOB_IWD": spec.cwd, "_CONDOR_SLOT": "slot1", "BATCH_SYSTEM": "HTCondor"}
    if spec.condor and spec.condor.parallel:
        variables |= {"_CONDOR_PROCNO": at.node, "_CONDOR_NPROCS": len(at.hosts)}
    return variables, []


_VARIABLES: dict[Dialect, Callable[[JobSpec, Allocation, str], tuple[Variables, list[str]]]] = {
    "slurm": _slurm,
    "pbs": _pbs,
    "gridengine": _gridengine,
    "lsf": _lsf,
    "htcondor": _htcondor,
}

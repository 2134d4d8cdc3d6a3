"""The description of Slurm, and the variables that it gives a job."""

import re

from jobwise.dialects import description, patterns
from jobwise.model import hostlist
from jobwise.model.job.spec import JobSpec
from jobwise.model.ranges import in_ranges
from jobwise.model.units import MIB


def _variables(
    spec: JobSpec, at: description.Allocation, paths: description.TaskPaths
) -> tuple[description.Variables, list[str]]:
    resources, here = spec.resources, at.hosts[at.node]
    number = patterns.task_number(at.job, at.index)
    variables: description.Variables = {
        **dict.fromkeys(("SLURM_JOB_ID", "SLURM_JOBID"), number),
        **dict.fromkeys(("SLURM_JOB_NUM_NODES", "SLURM_NNODES"), len(at.hosts)),
        **dict.fromkeys(
            ("SLURM_JOB_NODELIST", "SLURM_NODELIST"), ",".join(host.name for host in at.hosts)
        ),
        **dict.fromkeys(("SLURM_PROCID", "SLURM_LOCALID", "SLURM_GTIDS"), 0),
        "SLURM_NODEID": at.node,
        "SLURM_JOB_NAME": spec.name,
        "SLURM_JOB_USER": description.user_of(spec),
        "SLURM_JOB_PARTITION": spec.site.queue or description.QUEUE,
        "SLURM_JOB_ACCOUNT": spec.site.account,
        "SLURM_CLUSTER_NAME": description.QUEUE,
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
        first, last, step = spec.array.bounds
        array = {"JOB_ID": at.job, "TASK_ID": at.index, "TASK_COUNT": len(spec.array)}
        array |= {"TASK_MIN": first, "TASK_MAX": last, "TASK_STEP": step}
        variables |= {f"SLURM_ARRAY_{name}": value for name, value in array.items()}
    return variables, []


def _slots(env: description.Env) -> dict[str, int]:
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", description.text_of(env, "SLURM_JOB_CPUS_PER_NODE"))
    cpus = [int(count) for count, times in runs for _ in range(int(times or 1))]
    return dict(
        zip(hostlist.expand(description.text_of(env, "SLURM_JOB_NODELIST")), cpus, strict=False)
    )


DESCRIPTION = description.Description(
    title="Slurm",
    script=description.ScriptRules(
        prefix="#SBATCH",
        names=description.VariableNames(
            job_id="SLURM_JOB_ID SLURM_JOBID SLURM_ARRAY_JOB_ID",
            job_name="SLURM_JOB_NAME",
            task_index="SLURM_ARRAY_TASK_ID",
            last_index="SLURM_ARRAY_TASK_MAX",
            index_step="SLURM_ARRAY_TASK_STEP",
            submit_directory="SLURM_SUBMIT_DIR",
            submit_host="SLURM_SUBMIT_HOST",
            queue="SLURM_JOB_PARTITION",
            ranks="SLURM_NTASKS SLURM_NPROCS",
            cpus="SLURM_CPUS_PER_TASK SLURM_CPUS_ON_NODE",
            node_count="SLURM_JOB_NUM_NODES SLURM_NNODES",
            node_list="SLURM_JOB_NODELIST SLURM_NODELIST",
            first_index="SLURM_ARRAY_TASK_MIN",
            task_count="SLURM_ARRAY_TASK_COUNT",
        ),
        job_id_in_shell="${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}",
        host_of_each_rank="command srun printenv SLURMD_NODENAME | sort",
        own_host="$SLURMD_NODENAME",
        host_formats=dict.fromkeys(("SLURM_JOB_NODELIST", "SLURM_NODELIST"), "uniq | paste -sd,"),
        cpu_counts={"SLURM_CPUS_ON_NODE": "node"},
        task_ids=("SLURM_JOB_ID", "SLURM_JOBID"),
        escapes_quotes=True,
        pads_numbers=True,
    ),
    export_advice="Add LD_LIBRARY_PATH to --export",
    exclusion=lambda nodes: [f"--exclude={','.join(nodes)}"],
    resubmission=lambda indices, script: (
        f"sbatch --array={in_ranges(indices)} {script}" if indices else f"sbatch {script}"
    ),
    variables=_variables,
    default_outputs=lambda spec: (b"slurm-%j_%a.out" if spec.array else b"slurm-%j.out", None),
    job_variables=r"SLURMD?_.*",
    task_variables=r"SLURM_ARRAY_TASK_\w+|SLURM_JOB_NAME",
    node_variables=(b"SLURMD_NODENAME", b"SLURM_NODEID", b"SLURM_CPUS_ON_NODE"),
    only_here=r"SLURMD?_\w+|srun|scontrol|sbcast|sbatch",
    launchers=("srun",),
    has_srun=True,
    warning_spares_script=True,
    name_may_hold_slash=True,
    job_id=lambda env: (
        description.text_of(env, "SLURM_ARRAY_JOB_ID") or description.text_of(env, "SLURM_JOB_ID")
    ),
    task_index=lambda env: description.text_of(env, "SLURM_ARRAY_TASK_ID"),
    slots=_slots,
    mpi_names=(b"slurm", b"slurm"),
    warns_first_process_only=True,
    rounds_limit_to_minutes=True,
    commands="sbatch srun salloc:srun squeue scancel scontrol sinfo sacct sacctmgr:sacct"
    " sshare:sacct",
    error_prefix="{}: error: ",
    usage_statuses={"sbatch": 255, "srun": 255, "salloc": 255},
)

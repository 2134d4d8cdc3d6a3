"""The description of PBS, and the variables that it gives a job."""

import os
from collections import Counter

from jobwise.dialects import description
from jobwise.model.job.spec import JobSpec


def _variables(
    spec: JobSpec, at: description.Allocation, paths: description.TaskPaths
) -> tuple[description.Variables, list[str]]:
    lines = [host.name for host in at.hosts for _ in range(host.ranks)]
    task, here = f"[{at.index}]" if spec.array else "", at.hosts[at.node]
    torque_task = f"-{at.index}" if b"PBS_ARRAYID" in spec.env else ""
    variables: description.Variables = {
        "PBS_JOBID": f"{at.job}{task}.{description.QUEUE}",
        "PBS_JOBNAME": spec.name + torque_task,
        "PBS_ENVIRONMENT": "PBS_BATCH",
        "ENVIRONMENT": "BATCH",
        **dict.fromkeys(("PBS_QUEUE", "PBS_O_QUEUE"), spec.site.queue or description.QUEUE),
        "PBS_ACCOUNT": spec.site.account,
        "PBS_O_HOST": spec.submitter.host,
        "PBS_JOBDIR": spec.cwd,
        "PBS_NODEFILE": paths.hosts,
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
        variables["PBS_ARRAY_ID"] = f"{at.job}[].{description.QUEUE}"
    return variables, lines


def _default_outputs(spec: JobSpec) -> tuple[bytes, bytes]:
    task = (b"-%a" if b"PBS_ARRAYID" in spec.env else b".%a") if spec.array else b""
    folder = spec.submitter.cwd.replace(b"%", b"%%")
    return os.path.join(folder, b"%x.o%j" + task), os.path.join(folder, b"%x.e%j" + task)


DESCRIPTION = description.Description(
    title="PBS",
    script=description.ScriptRules(
        prefix="#PBS",
        names=description.VariableNames(
            job_id="PBS_JOBID",
            job_name="PBS_JOBNAME",
            task_index="PBS_ARRAY_INDEX PBS_ARRAYID",
            last_index="",
            index_step="",
            submit_directory="PBS_O_WORKDIR",
            submit_host="PBS_O_HOST",
            queue="PBS_QUEUE",
            ranks="PBS_NP",
            cpus="NCPUS PBS_NUM_PPN",
            node_count="PBS_NUM_NODES",
            node_list="PBS_NODEFILE",
        ),
        job_id_in_shell="${PBS_JOBID%%[!0-9]*}",
        host_of_each_rank='cat "$PBS_NODEFILE"',
        host_formats={"PBS_NODEFILE": "cat"},
        cpu_counts={"NCPUS": "node", "PBS_NUM_PPN": "node", "PBS_NP": "job"},
        task_ids=("PBS_JOBID",),
        continues_lines=True,
    ),
    export_advice="Add `#PBS -v LD_LIBRARY_PATH`",
    resubmission=description.one_by_one("qsub -J $i-$((i + 1)):2"),  # a range needs two ends
    variables=_variables,
    default_outputs=_default_outputs,
    job_variables=r"PBS_.*|NCPUS|ENVIRONMENT",
    task_variables=r"PBS_ARRAY(?:ID|_INDEX)|PBS_JOBNAME",
    node_variables=(b"PBS_NODENUM",),
    only_here=r"PBS_\w+|NCPUS|pbsdsh|qsub",
    launchers=("pbsdsh",),
    sets_thread_count=True,
    job_id=lambda env: description.text_of(env, "PBS_JOBID"),
    task_index=lambda env: (
        description.text_of(env, "PBS_ARRAY_INDEX") or description.text_of(env, "PBS_ARRAYID")
    ),
    slots=lambda env: Counter(description.file_named_in(env, "PBS_NODEFILE").split()),
    slots_are_ranks=True,
    mpi_names=(b"tm,pbs", b"pbs"),
    commands="qsub qstat qdel:change qhold:change qrls:change qsig:change pbsnodes showq:maui"
    " checkjob:maui showstart:maui qselect tracejob",
    usage_statuses={"qsub": 2, "qstat": 2},
)

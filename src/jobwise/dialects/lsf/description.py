"""The description of LSF, and the variables that it gives a job."""

from jobwise.dialects import description
from jobwise.model.job.spec import JobSpec


def _variables(
    spec: JobSpec, at: description.Allocation, paths: description.TaskPaths
) -> tuple[description.Variables, list[str]]:
    lines = [host.name for host in at.hosts for _ in range(host.ranks)]
    task = f"[{at.index}]" if spec.array else ""
    variables: description.Variables = {
        "LSB_JOBID": at.job,
        "LSB_BATCH_JID": f"{at.job}{task}",
        "LSB_JOBNAME": spec.name + task,
        "LSB_JOBINDEX": at.index or 0,
        "LSB_JOBFILENAME": paths.script,
        "LSB_QUEUE": spec.site.queue or description.QUEUE,
        "LSB_PROJECT_NAME": spec.site.account or "default",
        "LS_SUBCWD": spec.submitter.cwd,
        "LS_EXECCWD": spec.cwd,
        "LSB_SUB_HOST": spec.submitter.host,
        "LSB_HOSTS": " ".join(lines),
        "LSB_MCPU_HOSTS": " ".join(f"{host.name} {host.ranks}" for host in at.hosts),
        **dict.fromkeys(("LSB_DJOB_NUMPROC", "LSB_MAX_NUM_PROCESSORS"), len(lines)),
        **dict.fromkeys(("LSB_DJOB_HOSTFILE", "LSB_DJOB_RANKFILE"), paths.hosts),
    }
    if spec.array:
        _, variables["LSB_JOBINDEX_END"], variables["LSB_JOBINDEX_STEP"] = spec.array.bounds
    return variables, lines


DESCRIPTION = description.Description(
    title="LSF",
    script=description.ScriptRules(
        prefix="#BSUB",
        names=description.VariableNames(
            job_id="LSB_JOBID",
            job_name="LSB_JOBNAME",
            task_index="LSB_JOBINDEX",
            last_index="LSB_JOBINDEX_END",
            index_step="LSB_JOBINDEX_STEP",
            submit_directory="LS_SUBCWD",
            submit_host="LSB_SUB_HOST",
            queue="LSB_QUEUE",
            ranks="LSB_DJOB_NUMPROC",
            cpus="LSB_DJOB_NUMPROC",
            node_count="",
            node_list="LSB_HOSTS LSB_MCPU_HOSTS LSB_DJOB_HOSTFILE",
        ),
        job_id_in_shell="${LSB_JOBID}",
        host_of_each_rank='cat "$LSB_DJOB_HOSTFILE"',
        host_formats={
            "LSB_HOSTS": "xargs",
            "LSB_MCPU_HOSTS": "uniq -c | awk '{ print $2, $1 }' | xargs",
            "LSB_DJOB_HOSTFILE": "cat",
        },
        cpu_counts={"LSB_DJOB_NUMPROC": "job"},
    ),
    export_advice="Add LD_LIBRARY_PATH to -env",
    exclusion=lambda nodes: ["-R", f"select[{' && '.join(f'hname!={n!r}' for n in nodes)}]"],
    variables=_variables,
    default_outputs=description.own_outputs,
    job_variables=r"LSB_.*|LS_(?:SUB|EXEC)CWD",
    task_variables=r"LSB_JOBINDEX\w*|LSB_JOB(?:FILE)?NAME|LS_EXECCWD",
    only_here=r"LSB_\w+|LS_SUBCWD|blaunch|jsrun|bsub",
    launchers=("blaunch", "jsrun"),
    job_id=lambda env: description.text_of(env, "LSB_JOBID"),
    task_index=lambda env: description.text_of(env, "LSB_JOBINDEX").lstrip(
        "0"
    ),  # 0 outside an array
    slots=lambda env: description.slots_in(
        description.text_of(env, "LSB_MCPU_HOSTS"), r"(\S+) (\d+)"
    ),
    mpi_names=(b"lsf", b"lsf"),
    rounds_limit_to_minutes=True,
    commands="bsub bjobs bkill:change bpeek bstop:change bresume:change bparams",
    error_status=255,
)

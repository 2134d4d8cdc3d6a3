"""The description of Grid Engine, and the variables that it gives a job."""

from jobwise.dialects import description
from jobwise.model.job.spec import JobSpec


def _variables(
    spec: JobSpec, at: description.Allocation, paths: description.TaskPaths
) -> tuple[description.Variables, list[str]]:
    queue, slots = spec.site.queue or description.QUEUE, sum(host.cpus for host in at.hosts)
    tasks = (at.index, *spec.array.bounds) if spec.array else ("undefined",) * 4
    names = ("SGE_TASK_ID", "SGE_TASK_FIRST", "SGE_TASK_LAST", "SGE_TASK_STEPSIZE")
    variables: description.Variables = {
        **dict(zip(names, tasks, strict=True)),
        **dict.fromkeys(("JOB_NAME", "REQUEST", "REQNAME"), spec.name),
        **dict.fromkeys(("NHOSTS", "NQUEUES"), len(at.hosts)),
        "JOB_ID": at.job,
        "JOB_SCRIPT": paths.script,
        "NSLOTS": slots,
        "QUEUE": queue,
        "HOSTNAME": at.hosts[at.node].name,
        "ENVIRONMENT": "BATCH",
        "RESTARTED": int(at.attempt > 1),
        "SGE_ACCOUNT": spec.site.account or "sge",
        "SGE_CWD_PATH": spec.cwd,
        "SGE_STDOUT_PATH": paths.stdout,
        "SGE_STDERR_PATH": paths.stderr,
        "SGE_O_HOST": spec.submitter.host,
        "SGE_O_WORKDIR": spec.submitter.cwd,
    }
    if b"PE" not in spec.env and slots == 1:
        return variables, []
    lines = [f"{host.name} {host.cpus} {queue}@{host.name} UNDEFINED" for host in at.hosts]
    return variables | {"PE_HOSTFILE": paths.hosts}, lines


def _default_outputs(spec: JobSpec) -> tuple[bytes, bytes]:
    task = b".%a" if spec.array else b""
    return b"%x.o%j" + task, b"%x.e%j" + task


DESCRIPTION = description.Description(
    title="Grid Engine",
    nicknames=("sge",),
    script=description.ScriptRules(
        prefix="#$",
        names=description.VariableNames(
            job_id="JOB_ID",
            job_name="JOB_NAME",
            task_index="SGE_TASK_ID",
            last_index="SGE_TASK_LAST",
            index_step="SGE_TASK_STEPSIZE",
            submit_directory="SGE_O_WORKDIR",
            submit_host="SGE_O_HOST",
            queue="QUEUE",
            ranks="NSLOTS",
            cpus="NSLOTS",
            node_count="NHOSTS",
            node_list="PE_HOSTFILE",
            first_index="SGE_TASK_FIRST",
        ),
        job_id_in_shell="${JOB_ID}",
        host_of_each_rank="""awk '{ while ($2--) print $1 }' "$PE_HOSTFILE\"""",
        host_formats={"PE_HOSTFILE": """uniq -c | awk '{ print $2, $1, "all.q", "UNDEFINED" }'"""},
        cpu_counts={"NSLOTS": "job"},
        lists_each_cpu=True,
        ignores_shebang=True,
        refuses_near_misses=True,
    ),
    export_advice="Set it in the script, since Grid Engine may drop it even with -V",
    exclusion=lambda nodes: ["-l", f"h=!({'|'.join(nodes)})"],
    resubmission=description.one_by_one("qsub -t $i"),
    variables=_variables,
    default_outputs=_default_outputs,
    job_variables=r"SGE_.*|JOB_(?:ID|NAME|SCRIPT)|PE|PE_HOSTFILE|N(?:SLOTS|HOSTS|QUEUES)|QUEUE"
    r"|REQUEST|REQNAME|RESTARTED|ENVIRONMENT",
    task_variables=r"SGE_TASK_\w+|JOB_NAME|JOB_SCRIPT|SGE_\w+_PATH",
    node_variables=(b"HOSTNAME",),
    only_here=r"SGE_\w+|JOB_ID|JOB_NAME|NSLOTS|NHOSTS|PE_HOSTFILE|QUEUE|qrsh|qsub",
    launchers=("qrsh",),
    job_id=lambda env: description.text_of(env, "JOB_ID") if b"SGE_TASK_ID" in env else "",
    task_index=lambda env: description.text_of(env, "SGE_TASK_ID"),
    slots=lambda env: description.slots_in(
        description.file_named_in(env, "PE_HOSTFILE"), r"(?m)^(\S+) (\d+)"
    ),
    mpi_names=(b"gridengine", b"sge"),
    reserved_exit_codes=(99, 100),  # "run me again", and "keep me in the queue as an error"
    commands="qsub qstat qdel:change qhold:change qrls:change qacct",
    usage_statuses={"qsub": 2, "qstat": 2},
)

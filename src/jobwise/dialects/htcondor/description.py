"""The description of HTCondor, and the variables that it gives a job."""

import re

from jobwise.dialects import description
from jobwise.dialects.draft import DEFAULT_PATH
from jobwise.model.job.spec import DISCARD, JobSpec

_THREAD_VARIABLES = (
    *("CUBACORES", "GOMAXPROCS", "JULIA_NUM_THREADS", "MKL_NUM_THREADS", "NUMEXPR_NUM_THREADS"),
    *("OMP_NUM_THREADS", "OMP_THREAD_LIMIT", "OPENBLAS_NUM_THREADS", "PYTHON_CPU_COUNT"),
    *("ROOT_MAX_THREADS", "TF_LOOP_PARALLEL_ITERATIONS", "TF_NUM_THREADS"),
)


def _variables(
    spec: JobSpec, at: description.Allocation, paths: description.TaskPaths
) -> tuple[description.Variables, list[str]]:
    unset = (name for name in _THREAD_VARIABLES if name.encode() not in spec.env)
    variables: description.Variables = dict.fromkeys(unset, spec.resources.cpus)
    variables |= {"_CONDOR_JOB_IWD": spec.cwd, "_CONDOR_SLOT": "slot1", "BATCH_SYSTEM": "HTCondor"}
    variables |= {"_CONDOR_SCRATCH_DIR": paths.scratch, "PATH": spec.env.get(b"PATH", DEFAULT_PATH)}
    if spec.condor and spec.condor.parallel:
        variables |= {"_CONDOR_PROCNO": at.rank, "_CONDOR_NPROCS": sum(x.ranks for x in at.hosts)}
    return variables, []


def job_attribute(env: description.Env, name: str) -> str:
    """The value of an attribute in the ClassAd of the job that this process is part of."""
    found = re.search(rf"(?m)^{name} = (.*)$", description.file_named_in(env, "_CONDOR_JOB_AD"))
    return found[1] if found else ""


DESCRIPTION = description.Description(
    title="HTCondor",
    nicknames=("condor",),
    script=None,
    export_advice="Add `getenv = LD_LIBRARY_PATH`",
    variables=_variables,
    default_outputs=lambda spec: (DISCARD, DISCARD),
    job_variables=r"_CONDOR_.*|BATCH_SYSTEM",
    task_variables=r"_CONDOR_JOB_IWD",
    node_variables=(b"_CONDOR_PROCNO", b"_CONDOR_SCRATCH_DIR"),
    only_here=r"_CONDOR_\w+|condor_chirp",
    job_id=lambda env: job_attribute(env, "ClusterId"),
    task_index=lambda env: job_attribute(env, "ProcId"),
    slots=lambda env: {},
    numbers_every_job=True,
    mpi_names=None,
    warns_first_process_only=True,
    commands="condor_submit condor_submit_dag condor_q"
    " condor_rm:change condor_hold:change condor_release:change"
    " condor_history:condor_q condor_status condor_wait condor_tail condor_qedit",
    error_prefix="ERROR: ",
)

"""Variables that make an unmodified `mpirun` use its job's nodes and CPUs, and never ssh.

One set serves Open MPI 4 and 5, MPICH and Intel MPI together, as each ignores the others' names.
"""

import os
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from jobwise.execution.setup.scratch import PREFIX

# Left to themselves, launchers bind ranks to the machine's first cores, whoever has them.
_NO_BINDING = {
    b"OMPI_MCA_hwloc_base_binding_policy": b"none",
    b"PRTE_MCA_hwloc_default_binding_policy": b"none",
    b"I_MPI_PIN": b"0",
}
# A job file's variables, such as SLURM_JOBID, would make them call that scheduler.
_NO_OTHER_SCHEDULER = {
    b"OMPI_MCA_ras": b"^slurm,gridengine,tm,lsf",
    b"OMPI_MCA_plm": b"rsh",
    b"OMPI_MCA_plm_rsh_disable_qrsh": b"1",
    b"PRTE_MCA_ras": b"^slurm,pbs,gridengine,lsf",
    b"PRTE_MCA_plm": b"ssh",
    b"PRTE_MCA_plm_ssh_disable_qrsh": b"1",
    b"HYDRA_RMK": b"user",
    b"HYDRA_LAUNCHER": b"ssh",
    b"I_MPI_HYDRA_RMK": b"user",
    b"I_MPI_HYDRA_BOOTSTRAP": b"ssh",
}
_SEVERAL_NODES = {
    # Every daemon is started from mpirun's node, and stays attached to its agent.
    b"OMPI_MCA_plm_rsh_no_tree_spawn": b"1",
    b"OMPI_MCA_orte_leave_session_attached": b"1",
    b"PRTE_MCA_plm_ssh_no_tree_spawn": b"1",
    b"I_MPI_HYDRA_BRANCH_COUNT": b"0",
    # Or ranks would get mpirun's node's cards and TMPDIR. The agent carries the rest over.
    b"HYDRA_ENV": b"none",
}
_AGENT_VARIABLES = (
    b"OMPI_MCA_plm_rsh_agent",
    b"PRTE_MCA_plm_ssh_agent",
    b"HYDRA_LAUNCHER_EXEC",
    b"I_MPI_HYDRA_BOOTSTRAP_EXEC",
)
# Intel MPI has no such setting, so a wrapper around each rank puts its node's variables back.
OWN_VARIABLES = b"JOBWISE_OWN_VARIABLES"
_WRAPPER = f'#!/bin/sh\neval "${OWN_VARIABLES.decode()}"\nexec "$@"\n'
_WRAPPER_VARIABLE = b"I_MPI_GTOOL"
# Open MPI names its shared memory by host, so two daemons on one would use each other's.
_ONE_MACHINE = {b"OMPI_MCA_btl": b"self,tcp", b"OMPI_MCA_pml": b"ob1"}
_HOST_FILES = {
    "hosts.openmpi": (
        "{} slots={}\n",
        (b"OMPI_MCA_orte_default_hostfile", b"PRTE_MCA_prte_default_hostfile"),
    ),
    "hosts.hydra": ("{}:{}\n", (b"HYDRA_HOST_FILE", b"I_MPI_HYDRA_HOST_FILE")),
}
PATH_VARIABLES = {
    _WRAPPER_VARIABLE,
    *_AGENT_VARIABLES,
    *(name for _, names in _HOST_FILES.values() for name in names),
}


def with_launcher_settings(
    env: dict[bytes, bytes],
    folder: bytes,
    slots: Sequence[tuple[str, int]],
    *,
    agent: bytes | None,
    crowded: bool,
    doubled: bool = False,
) -> dict[bytes, bytes]:
    """Variables for `mpirun`, with host files in `folder`. `crowded`: slots share CPUs.
    `doubled`: several of the nodes are one machine.

    The job's own variables win, except where they would take it out of its nodes.
    """
    # A job submitted by another job inherits that one's settings, whose files will be gone.
    own = {
        name: value
        for name, value in env.items()
        if not (name in PATH_VARIABLES and PREFIX in value)
    }
    defaults, fixed = dict(_NO_BINDING), {}
    if crowded:
        defaults[b"OMPI_MCA_mpi_yield_when_idle"] = b"1"
    if slots:
        defaults |= _NO_OTHER_SCHEDULER
        defaults |= _host_files(folder, tuple(slots))
    if doubled:
        defaults |= _ONE_MACHINE
    if agent:
        wrapper = Path(os.fsdecode(folder), "rank")
        wrapper.write_text(_WRAPPER)
        wrapper.chmod(0o700)
        defaults[_WRAPPER_VARIABLE] = bytes(wrapper) + b":all"
        fixed = _NO_OTHER_SCHEDULER | _SEVERAL_NODES | dict.fromkeys(_AGENT_VARIABLES, agent)
    return defaults | own | fixed


@lru_cache(maxsize=1)  # short tasks share a folder, and to write a file again makes ext4 flush it
def _host_files(folder: bytes, slots: tuple[tuple[str, int], ...]) -> dict[bytes, bytes]:
    """Writes them, and returns the variables that name them."""
    naming: dict[bytes, bytes] = {}
    for name, (line, variables) in _HOST_FILES.items():
        path = Path(os.fsdecode(folder), name)
        path.write_text("".join(line.format(*entry) for entry in slots))
        path.chmod(0o600)
        naming |= dict.fromkeys(variables, bytes(path))
    return naming

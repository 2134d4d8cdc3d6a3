"""Variables that keep an unmodified `mpirun` inside its job's CPUs, with no -np or host file."""

import os
from pathlib import Path

# Left to themselves, these launchers bind ranks to the machine's first cores, whoever has them.
_NO_BINDING = {
    b"OMPI_MCA_hwloc_base_binding_policy": b"none",
    b"PRTE_MCA_hwloc_default_binding_policy": b"none",
    b"I_MPI_PIN": b"0",
}
_HOST_FILES = {
    "hosts.openmpi": (
        "localhost slots={}\n",
        (b"OMPI_MCA_orte_default_hostfile", b"PRTE_MCA_prte_default_hostfile"),
    ),
    "hosts.hydra": ("localhost:{}\n", (b"HYDRA_HOST_FILE", b"I_MPI_HYDRA_HOST_FILE")),
}
HOST_FILE_VARIABLES = tuple(name for _, names in _HOST_FILES.values() for name in names)


def launcher_settings(folder: bytes, slots: int | None, *, crowded: bool) -> dict[bytes, bytes]:
    """Writes host files into `folder`. `crowded`: there are more slots than real CPUs."""
    settings = dict(_NO_BINDING)
    if slots is not None:
        for name, (line, variables) in _HOST_FILES.items():
            path = Path(os.fsdecode(folder), name)
            path.write_text(line.format(slots))
            settings |= dict.fromkeys(variables, bytes(path))
    if crowded:
        settings[b"OMPI_MCA_mpi_yield_when_idle"] = b"1"
    return settings

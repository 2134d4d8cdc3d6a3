"""The two families of MPI. A program works only under a launcher of its own family."""

import re
from collections.abc import Mapping
from typing import Literal

Family = Literal["openmpi", "hydra"]

FAMILY_TITLES: dict[Family, str] = {"openmpi": "Open MPI", "hydra": "MPICH or Intel MPI"}


def family_of_library(name: str) -> Family | None:
    if re.fullmatch(r"libmpi\.so\.(?:20|40|80)", name):
        return "openmpi"
    return "hydra" if re.fullmatch(r"libmpi(?:ch)?\.so\.12", name) else None


def family_of_launcher(env: Mapping[bytes, bytes]) -> Family | None:
    """The launcher's family, from a rank's variables. `srun` sets PMI_RANK, but serves both."""
    if b"OMPI_COMM_WORLD_RANK" in env:
        return "openmpi"
    return "hydra" if b"PMI_RANK" in env and b"MPI_LOCALRANKID" in env else None

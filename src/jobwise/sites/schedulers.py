"""The adapter for each scheduler."""

from jobwise.model.spec import Dialect
from jobwise.sites.adapter import Adapter
from jobwise.sites.gridengine import GridEngine
from jobwise.sites.htcondor import HtCondor
from jobwise.sites.lsf import Lsf
from jobwise.sites.pbs import Pbs
from jobwise.sites.slurm import Slurm

ADAPTERS: dict[Dialect, type[Adapter]] = {
    adapter.dialect: adapter for adapter in (Slurm, HtCondor, GridEngine, Pbs, Lsf)
}

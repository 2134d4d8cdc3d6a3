from support.schedulers import gridengine, htcondor, slurm  # noqa: F401
from support.sites import at_gridengine, at_htcondor, at_slurm, site  # noqa: F401

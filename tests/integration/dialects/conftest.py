from support.schedulers import condor_tools, gridengine, htcondor, site_folder, slurm

__all__ = ["condor_tools", "gridengine", "htcondor", "site_folder", "slurm"]

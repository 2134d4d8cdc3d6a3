from support.schedulers import condor_tools

__all__ = ["condor_tools"]

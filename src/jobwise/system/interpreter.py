"""Starts jobwise's own processes, out of reach of the variables that a user set for a job."""

import os
import sys

_INSTALLED_IN = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
# LD_LIBRARY_PATH stays because an interpreter from an environment module cannot start without it.
_KEPT = (
    "HOME",
    "PATH",
    "USER",
    "LOGNAME",
    "TZ",
    "LD_LIBRARY_PATH",
    "PYTHONUSERBASE",
    "CUDA_VISIBLE_DEVICES",
    "JOBWISE_GPU_CLAIMS",
)


def foreign_import_paths() -> list[str]:
    """The entries of PYTHONPATH, unless jobwise itself was found there, as Spack arranges."""
    entries = os.environ.get("PYTHONPATH")
    paths = [os.path.abspath(entry) for entry in entries.split(os.pathsep)] if entries else []
    return [] if _INSTALLED_IN in paths else paths


def own_command(module: str, *arguments: str) -> list[str]:
    return [sys.executable, "-P", "-X", "utf8", "-m", module, *arguments]


def own_environment() -> dict[str, str]:
    env = {name: os.environ[name] for name in _KEPT if name in os.environ}
    if "PYTHONPATH" in os.environ and not foreign_import_paths():
        entries = os.environ["PYTHONPATH"].split(os.pathsep)
        env["PYTHONPATH"] = os.pathsep.join(os.path.abspath(entry) for entry in entries if entry)
    return env

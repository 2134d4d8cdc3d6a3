"""Starts jobwise's own processes, out of reach of the variables that a user set for a job."""

import contextlib
import gc
import os
import sys

from jobwise.system import installation

_INSTALLED_IN = installation.ROOT
_RUN_FROM_COPY = (
    "import runpy, sys; sys.path.insert(0, sys.argv.pop(1)); "
    "runpy.run_module(sys.argv.pop(1), run_name='__main__', alter_sys=True)"
)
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
    return [] if _INSTALLED_IN in paths and not is_another_pythons_copy() else paths


def is_another_pythons_copy() -> bool:
    """Whether PYTHONPATH names the packages of another Python version, which has jobwise too."""
    version = os.path.basename(os.path.dirname(_INSTALLED_IN))
    return (
        version.startswith("python3.") and version.rstrip("t") != f"python3.{sys.version_info[1]}"
    )


def collect_seldom() -> None:
    """For a process that takes messages by the hundred, which hold many objects and no cycles."""
    gc.freeze()
    gc.set_threshold(20_000)


def log_fault() -> None:
    """Prints the exception that is being handled. A log on a full disk must not add another."""
    import traceback  # most processes never need it

    with contextlib.suppress(OSError):
        traceback.print_exc()


def own_command(module: str, *arguments: str) -> list[str]:
    """The command for one of our modules, on this machine and of the running version."""
    if copy := installation.replacement():
        return [sys.executable, "-P", "-X", "utf8", "-c", _RUN_FROM_COPY, copy, module, *arguments]
    return installed_command(module, *arguments)


def installed_command(module: str, *arguments: str) -> list[str]:
    return [sys.executable, "-P", "-X", "utf8", "-m", module, *arguments]


def own_environment() -> dict[str, str]:
    env = {name: os.environ[name] for name in _KEPT if name in os.environ}
    if "PYTHONPATH" in os.environ and not foreign_import_paths():
        entries = os.environ["PYTHONPATH"].split(os.pathsep)
        env["PYTHONPATH"] = os.pathsep.join(os.path.abspath(entry) for entry in entries if entry)
    if copy := installation.copy_folder():
        env[installation.VARIABLE] = copy
    return env

"""The few lines of shell by which a node comes to run jobwise's own code.

They hold no text of the user's: that is all in the order. The job may have changed any variable,
so Python is isolated from them, and the job then gets them just as they were.
"""

import os
import shlex
import sys

from jobwise.sites.commands import SHIMS_MARK
from jobwise.sites.folder import LAUNCHER, SHIMS
from jobwise.system import procfs
from jobwise.system.files import private_folder, write_private

BASH = ("/bin/bash", "-p")  # which passes exported functions on, and reads no BASH_ENV
_SAVED = "JOBWISE_SAVED_LIBRARY_PATH"


def job_script(folder: str | None) -> bytes:
    """With no folder, the order is beside the script."""
    return _script("/bin/sh", "jobwise.sites.node", folder or "")


def write_srun(folder: str) -> None:
    """An `srun` for the job's PATH, and what it starts on each node."""
    shims = private_folder(f"{folder}/{SHIMS}")
    write_private(f"{shims}/{SHIMS_MARK.decode()}", b"")
    write_private(f"{shims}/srun", _script(" ".join(BASH), "jobwise.sites.srun", folder))
    os.chmod(f"{shims}/srun", 0o700)
    write_private(f"{folder}/{LAUNCHER}", _script(" ".join(BASH), "jobwise.sites.rank"))


def given_environment() -> dict[bytes, bytes]:
    """As it was before the script, and before Python chose itself a locale."""
    env = procfs.environment("self")
    if (saved := env.pop(_SAVED.encode(), None)) is not None:
        env.pop(b"LD_LIBRARY_PATH", None)
        env |= {b"LD_LIBRARY_PATH": saved[1:]} if saved else {}
    return env


def _script(shell: str, module: str, *arguments: str) -> bytes:
    paths = [path for path in sys.path if os.path.isabs(path)]
    code = f"import sys; sys.path[:] = {paths!r}; from {module} import main; main()"
    lines = [f"#!{shell}"]
    # An interpreter from an environment module cannot start without its own.
    if libraries := os.environ.get("LD_LIBRARY_PATH"):
        lines.append(f'export {_SAVED}="${{LD_LIBRARY_PATH+=$LD_LIBRARY_PATH}}"')
        lines.append(f"export LD_LIBRARY_PATH={shlex.quote(libraries)}")
    command = shlex.join([sys.executable, "-I", "-X", "utf8", "-c", code, *arguments])
    return os.fsencode("\n".join([*lines, f'exec {command} "$@"', ""]))

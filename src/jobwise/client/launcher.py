"""For `--mpi`: finds the `mpirun` that belongs to the MPI library a program is linked with."""

import os
import re
import subprocess
from collections.abc import Iterator
from itertools import islice

from jobwise.context.capture import resolve_program
from jobwise.model.errors import InvalidRequest
from jobwise.model.job.mpi import FAMILY_TITLES, Family, family_of_library
from jobwise.model.text import as_text

_NAMES = (b"mpirun", b"mpiexec", b"mpirun.openmpi", b"mpirun.mpich", b"mpiexec.hydra")
_VERSION_WORDS: dict[Family, tuple[bytes, ...]] = {
    "openmpi": (b"Open MPI", b"OpenRTE"),
    "hydra": (b"HYDRA", b"Intel(R) MPI"),
}


def find_launcher(program: bytes, cwd: bytes, env: dict[bytes, bytes]) -> bytes:
    """The program's `mpirun`. If it loads MPI later, as Python does, the first on PATH."""
    libraries = resolve_program(program, cwd, env).libraries
    mpi = next((one for one in libraries if family_of_library(one.name)), None)
    family = family_of_library(mpi.name) if mpi else None
    # The installation that the library came from has the launcher of just that version.
    folder = os.fsencode(os.path.dirname(mpi.path)) if mpi and mpi.path else None
    beside = [os.path.join(folder, up, b"bin") for up in (b"..", b"../..")] if folder else []
    for candidate in _candidates([*beside, *env.get(b"PATH", b"").split(b":")]):
        if family is None or any(
            word in _version(candidate, env) for word in _VERSION_WORDS[family]
        ):
            return candidate
    built = f"is built with {FAMILY_TITLES[family]}, whose" if family else "needs an MPI, but"
    raise InvalidRequest(
        f"{as_text(program)} {built} mpirun is not on the job's PATH.",
        "Load or install that MPI first.",
    )


def launchers_on_path(env: dict[bytes, bytes]) -> dict[str, str]:
    """The first launcher of each MPI, by that MPI's name and version."""
    found: dict[str, str] = {}
    for path in islice(dict.fromkeys(_candidates(env.get(b"PATH", b"").split(b":"))), 10):
        said = _version(path, env)
        for family, words in _VERSION_WORDS.items():
            if any(word in said for word in words) and (
                number := re.search(rb"\d+\.[\d.]*\d", said)
            ):
                found.setdefault(f"{FAMILY_TITLES[family]} {number[0].decode()}", as_text(path))
    return found


def _candidates(folders: list[bytes]) -> Iterator[bytes]:
    for folder in filter(os.path.isabs, folders):
        paths = (os.path.join(os.path.realpath(folder), name) for name in _NAMES)
        yield from (path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK))


def _version(launcher: bytes, env: dict[bytes, bytes]) -> bytes:
    try:
        done = subprocess.run(
            [launcher, b"--version"],
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=20,
        )
    except (OSError, subprocess.TimeoutExpired):
        return b""
    return done.stdout + done.stderr

"""Keeps a running jobwise whole while `pip install -U` replaces its files.

Whatever runs for long makes a copy of the package. Once the installed one has changed, later
imports and child processes come from that copy, so that two versions never meet in one process.
"""

import contextlib
import os
import sys
import time
from importlib.machinery import ModuleSpec, PathFinder

VARIABLE = "JOBWISE_CODE"  # names the copy to our own processes
UNUSED_FOR = 30 * 86400  # after which another version's copy is removed
ROOT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
_PREFIX = "code-"


def _stamp() -> str | None:
    """An installer makes every file anew."""
    try:
        status = os.stat(f"{ROOT}/jobwise/__init__.py")
    except OSError:
        return None
    return f"{_PREFIX}{status.st_ino:x}-{status.st_mtime_ns:x}"


_LOADED = _stamp()


class _Copy:
    """An import hook."""

    folder: str | None = None

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name.startswith("jobwise.") and (root := replacement()):
            return PathFinder.find_spec(name, [os.path.join(root, *name.split(".")[:-1])])
        return None


def copy_folder() -> str | None:
    return _Copy.folder


def replacement() -> str | None:
    """The folder to import jobwise from, if it is no longer the installed one."""
    folder = _Copy.folder
    if folder is None or (folder != ROOT and os.path.basename(folder) == _stamp()):
        return None
    return folder if _is_trusted(folder) else None


def own_file(path: str) -> str:
    """Where to find a file of the package now, given a module's `__file__`."""
    root = replacement()
    return root + path.removeprefix(ROOT) if root and path.startswith(f"{ROOT}/") else path


def fall_back_on(base: str) -> None:
    """Use the copy in `base`, should there be need of one."""
    if _LOADED and _Copy.folder is None:
        _use(f"{base}/{_LOADED}")


def keep_copy() -> None:
    """Make the copy, unless it is there or it is too late."""
    if (folder := _Copy.folder) is None:
        return
    with contextlib.suppress(OSError):
        if os.path.exists(f"{folder}/jobwise/__init__.py"):
            os.utime(folder)
        elif os.path.basename(folder) == _stamp():
            _make(folder)


def _use(folder: str) -> None:
    _Copy.folder = folder
    sys.meta_path.insert(0, _Copy)


def _is_trusted(folder: str) -> bool:
    """After a clean-up of /var/tmp, anybody could make these folders."""
    try:
        owners = {os.lstat(path).st_uid for path in (folder, os.path.dirname(folder))}
    except OSError:
        return False
    return owners <= {0, os.getuid()}


def _make(folder: str) -> None:
    import shutil

    base, draft = os.path.dirname(folder), f"{folder}.{os.urandom(4).hex()}"
    os.makedirs(base, mode=0o700, exist_ok=True)
    if os.lstat(base).st_uid != os.getuid():
        return
    try:
        for source, folders, files in os.walk(f"{ROOT}/jobwise"):
            folders[:] = set(folders) - {"__pycache__"}
            target = draft + source.removeprefix(ROOT)
            os.makedirs(target)
            os.chmod(target, 0o755)  # for the keepers of a shared pool
            for name in files:
                try:
                    os.link(f"{source}/{name}", f"{target}/{name}")
                except OSError:  # another file system, or another user's file
                    shutil.copy2(f"{source}/{name}", target)
        os.chmod(draft, 0o755)
        if os.path.basename(folder) == _stamp():
            if not os.path.exists(f"{folder}/jobwise/__init__.py"):
                shutil.rmtree(folder, ignore_errors=True)  # what a clean-up has left
            os.rename(draft, folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    for old in os.scandir(base):
        if old.name.startswith(_PREFIX) and old.stat().st_mtime < time.time() - UNUSED_FOR:
            shutil.rmtree(old.path, ignore_errors=True)


if inherited := os.environ.get(VARIABLE):
    _use(inherited)

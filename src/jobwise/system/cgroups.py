"""Finds the cgroup (v2) under which this process may make one for each job.

A job's cgroup never escapes a memory limit that is set on the pool. The kernel lets a cgroup have
either processes or children with controllers, so ours go beside it, or below it once its processes
have moved to a leaf.
"""

import contextlib
import os
from pathlib import Path

from jobwise.system import procfs

LEAF = "jobwise-daemons"
_NEEDED = {"memory", "pids"}


def own_cgroup() -> tuple[Path, Path] | None:
    """The folders of the hierarchy's root and of this process's cgroup; None without cgroup v2."""
    lines = os.fsdecode(procfs.read("self", "cgroup")).splitlines()
    own = next((Path(line[3:]) for line in lines if line.startswith("0::")), None)
    for line in os.fsdecode(procfs.read("self", "mountinfo")).splitlines():
        fields = line.split(" ")
        if own and fields[-3] == "cgroup2" and own.is_relative_to(fields[3]):
            return Path(fields[4]), Path(fields[4], own.relative_to(fields[3]))
    return None


def jobs_parent(*, prepare: bool = True) -> Path | None:
    """Where jobs' cgroups go, if anywhere. Without `prepare`, nothing is changed."""
    if not (found := own_cgroup()) or not set(read(found[1] / "cgroup.controllers")) >= _NEEDED:
        return None
    root, own = found
    may_go_beside = own != root and _is_ours(own.parent)
    if own.name == LEAF and may_go_beside:
        own = own.parent
    elif may_go_beside and not _is_delegated(own):
        return own.parent if read(own / "memory.max") == ["max"] else None
    if not _is_ours(own):
        return None
    try:
        if prepare:
            _enable_controllers(own)
    except OSError:
        return None
    return own


def delegate(uid: int, pid: int) -> None:
    """Moves another user's keeper to a cgroup in which that user may make those of jobs."""
    if (parent := jobs_parent()) is None:
        return
    with contextlib.suppress(OSError):
        _make(own := users_parent(parent, uid))
        _make(own / LEAF)
        _enable_controllers(own)
        for path in (own, own / "cgroup.procs"):
            os.chown(path, uid, -1)
        (own / LEAF / "cgroup.procs").write_text(str(pid))


def users_parent(parent: Path, uid: int) -> Path:
    return parent / f"jobwise-user-{uid}"


def _make(cgroup: Path) -> None:
    """Makes it readable whatever our umask: programs look there for their own limits."""
    cgroup.mkdir(exist_ok=True)
    cgroup.chmod(0o755)


def kill(cgroup: Path) -> None:
    """Ends all its processes, whoever owns them. Kernels before 5.14 cannot."""
    with contextlib.suppress(OSError), open(cgroup / "cgroup.kill", "r+") as file:
        file.write("1")


def remove(cgroup: Path) -> None:
    """Removes it with any that the job has made inside, unless processes are left."""
    for folder, _, _ in os.walk(cgroup, topdown=False):
        with contextlib.suppress(OSError):
            os.rmdir(folder)


def read(path: Path | str) -> list[str]:
    """The words in a cgroup's file; none if it is missing."""
    try:
        return Path(path).read_text().split()
    except OSError:
        return []


def _is_ours(cgroup: Path) -> bool:
    return os.access(cgroup, os.W_OK) and os.access(cgroup / "cgroup.procs", os.W_OK)


def _is_delegated(cgroup: Path) -> bool:
    """Whether systemd has marked it for `Delegate=yes`."""
    with contextlib.suppress(OSError):
        return not {"user.delegate", "trusted.delegate"}.isdisjoint(os.listxattr(cgroup))
    return False


def _enable_controllers(cgroup: Path) -> None:
    control = cgroup / "cgroup.subtree_control"
    if set(read(control)) >= _NEEDED:
        return
    if (cgroup / "cgroup.type").exists():  # only the machine's root may keep its processes
        _make(cgroup / LEAF)
        for pid in read(cgroup / "cgroup.procs"):
            with contextlib.suppress(ProcessLookupError):
                (cgroup / LEAF / "cgroup.procs").write_text(pid)
    wanted = {*_NEEDED, "cpuset"}.intersection(read(cgroup / "cgroup.controllers"))
    control.write_text(" ".join(f"+{name}" for name in sorted(wanted)))

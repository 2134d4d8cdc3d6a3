"""The memory that this process may use, and what the kernel's out-of-memory killer has done."""

import os
import re
from pathlib import Path

from jobwise.model.failure.evidence import MemoryPressure
from jobwise.system import procfs

# For cgroup v1 and v2: the files with the limit, the peak and the count of kills.
_FILES = {
    "cgroup": ("memory.limit_in_bytes", "memory.max_usage_in_bytes", "memory.oom_control"),
    "cgroup2": ("memory.max", "memory.peak", "memory.events"),
}
_KILLS = re.compile(r"^oom_kill (\d+)", re.MULTILINE)


def installed_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


class MemoryScope:
    """The memory cgroups around a process, or the whole machine where it is in none."""

    def __init__(self, cgroups: str | None = None, mounts: str | None = None) -> None:
        cgroups = cgroups or os.fsdecode(procfs.read("self", "cgroup"))
        mounts = mounts or os.fsdecode(procfs.read("self", "mountinfo"))
        self._folders, kind = _memory_cgroups(cgroups, mounts)
        self._limit_file, self._peak_file, kills_file = _FILES[kind]
        # In v2, a leaf without the memory controller is charged to its nearest parent with it.
        counters = (folder / kills_file for folder in self._folders)
        self._counter = next((path for path in counters if _KILLS.search(_read(path))), None)

    @classmethod
    def of(cls, cgroup: Path) -> "MemoryScope":
        """The scope of the processes in that cgroup (v2)."""
        return cls(f"0::{cgroup}", "0 0 0:0 / / rw - cgroup2 cgroup2 rw")

    def kills(self) -> int:
        match = _KILLS.search(_read(self._counter or Path("/proc/vmstat")))
        return int(match[1]) if match else 0

    def pressure(self, kills_before: int = 0) -> MemoryPressure:
        limits = [(_number(folder / self._limit_file), folder) for folder in self._folders]
        binding = [(size, folder) for size, folder in limits if size and size < installed_memory()]
        limit, folder = min(binding, default=(None, None))
        return MemoryPressure(
            kills=self.kills() - kills_before,
            scope="cgroup" if self._counter else "machine",
            cgroup=str(folder) if folder else None,
            limit=limit,
            peak=_number(folder / self._peak_file) if folder else None,
        )


def usable_memory() -> int:
    return MemoryScope().pressure().limit or installed_memory()


def _memory_cgroups(cgroups: str, mounts: str) -> tuple[list[Path], str]:
    """The process's own cgroup and those above it, innermost first."""
    paths = {}
    for line in cgroups.splitlines():
        _, controllers, path = line.split(":", 2)
        paths.update(dict.fromkeys(controllers.split(","), path))
    kind, own = ("cgroup", paths["memory"]) if "memory" in paths else ("cgroup2", paths.get("", ""))
    for line in mounts.splitlines():
        fields = line.split(" ")
        root, mount_point, filesystem, options = fields[3], Path(fields[4]), fields[-3], fields[-1]
        has_memory = kind == "cgroup2" or "memory" in options.split(",")
        if filesystem == kind and has_memory and Path(own).is_relative_to(root):
            inner = Path(own).relative_to(root)
            return [mount_point / folder for folder in (inner, *inner.parents)], kind
    return [], kind


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def _number(path: Path) -> int | None:
    text = _read(path).strip()
    return int(text) if text.isdigit() else None

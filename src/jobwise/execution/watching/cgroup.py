"""A step's own cgroup, in which the kernel holds it to its memory, CPUs and number of processes."""

import contextlib
import time
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from jobwise.execution.launch import Launch
from jobwise.model.failure.evidence import MemoryPressure, Step, Stop
from jobwise.system import cgroups
from jobwise.system.memory import MemoryScope

_parent = cache(cgroups.jobs_parent)


@cache
def _most_processes() -> int:
    """A quarter of what the machine can have, so that no job can keep others from forking."""
    limits = (Path("/proc/sys/kernel", name).read_text() for name in ("pid_max", "threads-max"))
    return min(map(int, limits)) // 4


class StepCgroup:
    def __init__(self, path: Path, launch: Launch) -> None:
        self.path = path
        self._most_cached = 0
        self._within_limit_at = time.time()
        own = launch.limits.get("nproc", -1)
        self._processes = min(own, _most_processes()) if own > 0 else _most_processes()
        path.mkdir()  # never an earlier step's, whose counts would be taken for this one's
        path.chmod(0o755)
        (path / "pids.max").write_text(str(self._processes))
        if launch.memory_limit:
            (path / "memory.max").write_text(str(launch.memory_limit))
            (path / "memory.oom.group").write_text("0" if launch.kills_largest_first else "1")
            with contextlib.suppress(OSError):  # the kernel may not count swap
                (path / "memory.swap.max").write_text("0")
        if launch.cpus:
            with contextlib.suppress(OSError):  # systemd seldom delegates this one
                (path / "cpuset.cpus").write_text(",".join(map(str, launch.cpus)))

    @classmethod
    def of(cls, launch: Launch) -> "StepCgroup | None":
        """None where the step is to have none, or none can be made."""
        if not launch.cgroup or not (parent := _parent()):
            return None
        try:
            return cls(parent / launch.cgroup, launch)
        except OSError:
            cgroups.remove(parent / launch.cgroup)
            return None

    def is_over_limit(self) -> bool:
        """Takes a sample, and says whether the kernel has killed it at its own memory limit."""
        now, sizes = time.time(), self._counts("memory.stat")
        cached = sizes.get("file", 0) - sizes.get("shmem", 0) + sizes.get("slab_reclaimable", 0)
        self._most_cached = max(self._most_cached, cached)
        if self._counts("memory.events.local").get("oom") and self._kills():
            return True
        self._within_limit_at = now
        return False

    def accounted(self, step: Step) -> Step:
        """The step with what the kernel has counted, and with its verdict."""
        is_over = self.is_over_limit()
        # The kernel's peak includes cached files, which it can drop and which we do not count.
        highest = int(next(iter(cgroups.read(self.path / "memory.peak")), 0))
        peak = max(step.usage.peak_memory or 0, highest - self._most_cached)
        cpu = self._counts("cpu.stat").get("usage_usec", 0) / 1e6
        left_in_files = self._counts("memory.stat").get("shmem", 0)
        usage = replace(
            step.usage,
            cpu_seconds=max(step.usage.cpu_seconds or 0, cpu),
            peak_memory=step.memory_limit if is_over else peak or None,
            memory_in_files=max(step.usage.memory_in_files, left_in_files if is_over else 0),
        )
        if is_over and (step.stop is None or step.stop.reason == "memory-limit"):
            step = replace(step, stop=Stop("memory-limit", self._within_limit_at))
        by_others = not is_over and self._kills()
        return replace(
            step,
            usage=usage,
            memory_pressure=MemoryScope.of(self.path).pressure() if by_others else MemoryPressure(),
            process_limit=self._processes if self._counts("pids.events").get("max") else None,
        )

    def _kills(self) -> int:
        return self._counts("memory.events").get("oom_kill", 0)

    def _counts(self, name: str) -> dict[str, int]:
        words = cgroups.read(self.path / name)
        return dict(zip(words[::2], map(int, words[1::2]), strict=True))

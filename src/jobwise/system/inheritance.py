"""What a process hands down to its children, and another process of its user cannot take on."""

import contextlib
import os
import resource
import zlib

import msgspec

from jobwise.model.base import Value
from jobwise.system import libc, procfs


class Inheritance(Value, frozen=True):
    gid: int
    groups: tuple[int, ...]
    nice: int
    hard_limits: dict[str, int]
    cpu_policy: int
    io_priority: int
    oom_score_adj: int

    @classmethod
    def own(cls) -> "Inheritance":
        return cls(
            os.getegid(),
            tuple(sorted({os.getegid(), *os.getgroups()})),
            os.nice(0),
            {name: resource.getrlimit(n)[1] for name, n in procfs.RESOURCE_LIMITS.items()},
            os.sched_getscheduler(0),
            libc.io_priority(),
            int(procfs.read("self", "oom_score_adj") or 0),
        )

    @classmethod
    def read(cls, path: str) -> "Inheritance | None":
        with contextlib.suppress(OSError, msgspec.MsgspecError), open(path, "rb") as file:
            return msgspec.json.decode(file.read(), type=cls)
        return None

    def write(self, path: str) -> None:
        with contextlib.suppress(OSError), open(path, "wb") as file:
            file.write(msgspec.json.encode(self))

    @property
    def key(self) -> str:
        return f"{zlib.crc32(msgspec.json.encode(self)):08x}"

    def can_stand_in_for(self, other: "Inheritance", soft_limits: dict[str, int]) -> bool:
        """Whether it can give a child these: a higher nice, and soft limits up to the hard ones."""
        hard = self.hard_limits
        return (
            self.nice <= other.nice
            and all(hard.get(n, -1) < 0 or 0 <= soft <= hard[n] for n, soft in soft_limits.items())
            and msgspec.structs.replace(self, nice=other.nice, hard_limits=other.hard_limits)
            == other
        )

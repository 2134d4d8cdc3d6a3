"""How much of a disk one owner's history may take. The bound follows the space that is free."""

import contextlib
import os

from jobwise.model.units import GIB, MIB, format_size

PLENTY = 8 * GIB  # with so much free, nobody is bounded and nothing is measured
LITTLE = 16 * MIB  # whoever keeps less has not filled the disk
FAR_OVER = 3  # times the bound; work that was accepted earlier then waits too


def scarce_room(path: str) -> int | None:
    """The free bytes on its disk, or None if no owner can be at the bound."""
    try:
        disk = os.statvfs(path)
    except OSError:
        return None
    free = disk.f_bavail * disk.f_frsize
    return free if free < min(PLENTY, disk.f_blocks * disk.f_frsize / 2) else None


def bound(free: int) -> int:
    """How much an owner may keep: as much as is left free, or half of the room there was."""
    return max(free, LITTLE)


def reason_to_hold(kept: int, free: int, disk: str) -> str | None:
    if kept <= FAR_OVER * bound(free):
        return None
    return (
        f"its owner's jobs take {format_size(kept)} of {disk}, which has {format_size(free)} left;"
        " `jobwise clean` makes room"
    )


def folder_size(path: str) -> int:
    total = 0
    for folder, folders, files in os.walk(path):
        for name in (*folders, *files):
            with contextlib.suppress(OSError):
                total += os.lstat(os.path.join(folder, name)).st_blocks * 512
    return total


class Measurement:
    """A size that is costly to find. It holds until the free space has changed."""

    def __init__(self) -> None:
        self.size = 0
        self._free: int | None = None

    def is_due(self, free: int) -> bool:
        return self._free is None or abs(free - self._free) > bound(free) / 8

    def note(self, size: int, free: int) -> None:
        self.size, self._free = size, free

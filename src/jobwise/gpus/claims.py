"""Keeps a card to one pool at a time, whoever owns the pools, and clear of outside work.

A claim is a read lock on one byte of /dev: each card has a range of bytes there, and each pool one
byte in every range. Anyone may read that folder and nobody can lock it for writing, so there is no
file to own or clean up, and the kernel drops a claim when its process dies.

A pool locks its byte first and looks for others' afterwards. Of two that race, both may step
back, but both never win.
"""

import fcntl
import hashlib
import os
import re
import struct
from collections.abc import Iterator, Sequence

from jobwise.gpus import nvml
from jobwise.model.errors import JobwiseError
from jobwise.model.job.gpu import Gpu
from jobwise.system import procfs

# Names another file or folder, for pools in containers, which each have a /dev of their own.
PLACE_VARIABLE = "JOBWISE_GPU_CLAIMS"

_CARD_BITS, _POOL_BITS = 30, 32
_FLOCK = struct.Struct("hhqqi4x")
_MAX_ANCESTORS = 64
_MARK_VARIABLE = b"JOBWISE_LEASE"  # the pool's id, a hyphen and a number
# Parts of a desktop that open a compute context, as the kernel names them: 15 characters at most.
_DISPLAY_SERVER = re.compile(
    rb"X|Xorg|Xwayland|Xvnc|gnome-shell|gnome-remote-de|mutter.*|kwin_.*|plasmashell|cinnamon"
    rb"|sway|Hyprland|weston|nxnode.*|dcvagent"
)


class CardsBusy(JobwiseError):
    def __init__(self, ids: set[str]) -> None:
        super().__init__(f"Another pool or program is using GPU {', '.join(sorted(ids))}.")
        self.ids = ids


class CardClaim:
    def __init__(self, fd: int | None) -> None:
        self._fd = fd
        if fd is not None:
            _held.add(self)

    def release(self) -> None:
        if self._fd is not None:
            _held.remove(self)
            os.close(self._fd)
            self._fd = None


_held: set[CardClaim] = set()


def _drop_inherited() -> None:
    """A forked child shares its parent's locks, and would keep them after the parent's death."""
    for inherited in list(_held):
        inherited.release()


os.register_at_fork(after_in_child=_drop_inherited)


def claim(cards: Sequence[Gpu], pool: str) -> CardClaim:
    """Take all of `cards`, or raise CardsBusy and take none. One pool may claim a card twice."""
    if not cards:
        return CardClaim(None)
    made = CardClaim(fd := _open_place())
    try:
        for card in cards:
            _lock(fd, fcntl.F_OFD_SETLK, fcntl.F_RDLCK, _range(card)[_number(pool, _POOL_BITS)], 1)
        if busy := _busy(fd, cards, pool):
            raise CardsBusy(busy)
    except BaseException:
        made.release()
        raise
    return made


def busy_cards(cards: Sequence[Gpu], pool: str) -> set[str]:
    """The ids of those that `claim` would refuse now. It takes nothing."""
    if not cards:
        return set()
    fd = _open_place()
    try:
        return _busy(fd, cards, pool)
    finally:
        os.close(fd)


def _busy(fd: int, cards: Sequence[Gpu], pool: str) -> set[str]:
    busy = set()
    for card in cards:
        span = _range(card)
        own = span[_number(pool, _POOL_BITS)]
        if (
            nvml.fault_of(card)
            or _is_locked(fd, span.start, own)
            or _is_locked(fd, own + 1, span.stop)
            or _has_outsider(card, pool, in_our_use=_is_locked(fd, own, own + 1))
        ):
            busy.add(card.id)
    return busy


def _open_place() -> int:
    place = os.environ.get(PLACE_VARIABLE) or "/dev"
    try:
        return os.open(place, os.O_RDONLY | os.O_NONBLOCK)
    except OSError as error:
        raise JobwiseError(
            f"Cannot open {place}, where pools claim GPUs: {error.strerror}.",
            f"Set {PLACE_VARIABLE} to a local folder that every user can read.",
        ) from error


def _number(name: str, bits: int) -> int:
    """Pools of every release must agree on this."""
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:8]) >> (64 - bits)


def _range(card: Gpu) -> range:
    start = _number(card.uuid or card.id, _CARD_BITS) << _POOL_BITS
    return range(start, start + (1 << _POOL_BITS))


def _lock(fd: int, command: int, kind: int, start: int, length: int) -> int:
    answer = fcntl.fcntl(fd, command, _FLOCK.pack(kind, os.SEEK_SET, start, length, 0))
    return int(_FLOCK.unpack(answer)[0])


def _is_locked(fd: int, start: int, stop: int) -> bool:
    """Through another descriptor. To the kernel, a length of 0 would mean "to the end"."""
    return start < stop and (
        _lock(fd, fcntl.F_OFD_GETLK, fcntl.F_WRLCK, start, stop - start) != fcntl.F_UNLCK
    )


def _has_outsider(card: Gpu, pool: str, *, in_our_use: bool) -> bool:
    """A process that we cannot see into, such as another user's, is not ours."""
    device = nvml.device_of(card)
    return any(
        not _DISPLAY_SERVER.fullmatch(_name(pid)) and not _is_ours(pid, pool, in_our_use)
        for pid in (device and device.processes()) or ()
    )


def _is_ours(pid: int, pool: str, in_our_use: bool) -> bool:
    """A job may clear its variables, or write over them to set its title, so ask its ancestors."""
    for process in _lineage(pid):
        if mark := procfs.environment(process).get(_MARK_VARIABLE):
            return mark.rpartition(b"-")[0] == pool.encode()
        if in_our_use and _name(process) == procfs.KEEPER_NAME.encode():
            return True
    return False


def _lineage(pid: int) -> Iterator[int]:
    for _ in range(_MAX_ANCESTORS):
        if not (fields := procfs.stat_fields(pid)):
            return
        yield pid
        pid = int(fields[1])


def _name(pid: int) -> bytes:
    return procfs.read(pid, "comm").rstrip(b"\n")

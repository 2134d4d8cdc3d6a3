"""Remembers how far `wait --all` has reported, so that an old failure does not fail every wait."""

import contextlib
import os
import time

import msgspec

from jobwise.model.base import Value
from jobwise.model.settings import Home
from jobwise.system import procfs
from jobwise.system.files import write_private


class Waited(Value, frozen=True):
    """The jobs up to `last_job` that had ended by then were reported to that process."""

    at: float = 0
    last_job: int = 0
    caller: tuple[int, int] = (0, 0)  # its id, and its start in ticks since the boot


def reported_so_far(home: Home) -> Waited:
    """What another script was told while our caller ran may have been meant for ours."""
    try:
        with open(_path(home), "rb") as file:
            waited = msgspec.json.decode(file.read(), type=Waited)
    except (OSError, msgspec.MsgspecError):
        return Waited()
    if waited.caller == (caller := _caller()):
        return waited
    age = time.clock_gettime(time.CLOCK_BOOTTIME) - caller[1] / os.sysconf("SC_CLK_TCK")
    return Waited(min(waited.at, time.time() - age), waited.last_job)


def note_reported(home: Home, at: float, last_job: int) -> None:
    with contextlib.suppress(OSError):  # the next wait then reports them again
        write_private(_path(home), msgspec.json.encode(Waited(at, last_job, _caller())))


def _path(home: Home) -> str:
    return f"{(home.of_user(os.geteuid()) if home.is_shared else home).path}/waited.json"


def _caller() -> tuple[int, int]:
    fields = procfs.stat_fields(parent := os.getppid())
    return parent, int(fields[19]) if fields else 0

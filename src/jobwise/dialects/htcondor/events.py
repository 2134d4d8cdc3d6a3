"""The text of HTCondor's user event log, which `condor_wait` and `JobEventLog` read.

Each function gives one whole event, to be appended with one write.
"""

import os
import time

from jobwise.model.base import Value
from jobwise.model.text import one_line

_ADDRESS = "<127.0.0.1:0?alias={}>"  # readers expect one, but never connect to it


class EventStamp(Value, frozen=True):
    job: int
    index: int | None
    at: float  # seconds since the epoch


def submitted(stamp: EventStamp, host: str) -> bytes:
    return _event(0, stamp, f"Job submitted from host: {_ADDRESS.format(host)}")


def executing(stamp: EventStamp, node: str) -> bytes:
    return _event(1, stamp, f"Job executing on host: {_ADDRESS.format(node)}")


def terminated(
    stamp: EventStamp, exit_code: int | None, signal: int | None, user: float = 0, system: float = 0
) -> bytes:
    """The event for a task's last run. `user` and `system` are its CPU seconds."""
    usage = [*_usage("Run", user, system), *_usage("Total", user, system)]
    return _event(
        5, stamp, "Job terminated.", *_ending(exit_code, signal), *usage, *_bytes("Run", "Total")
    )


def requeued(stamp: EventStamp, exit_code: int | None, signal: int | None, reason: str) -> bytes:
    """The event for a run that another follows. It does not end `condor_wait`."""
    lines = ["(0) Job terminated and was requeued", *_usage("Run", 0, 0), *_bytes("Run")]
    return _event(4, stamp, "Job was evicted.", *lines, *_ending(exit_code, signal), reason)


def aborted(stamp: EventStamp, reason: str) -> bytes:
    return _event(9, stamp, "Job was aborted.", reason)


def held(stamp: EventStamp, reason: str, code: int, subcode: int = 0) -> bytes:
    return _event(12, stamp, "Job was held.", reason, f"Code {code} Subcode {subcode}")


def released(stamp: EventStamp, reason: str) -> bytes:
    return _event(13, stamp, "Job was released.", reason)


def _event(number: int, stamp: EventStamp, title: str, *details: str) -> bytes:
    when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(stamp.at))
    lines = [f"{number:03} ({stamp.job:03}.{stamp.index or 0:03}.000) {when} {one_line(title)}"]
    for detail in details:
        indent = "\t\t" if detail.startswith("Usr ") else "\t"
        lines.append(indent + one_line(detail))
    return os.fsencode("\n".join([*lines, "...\n"]))


def _ending(exit_code: int | None, signal: int | None) -> list[str]:
    if signal:
        return [f"(0) Abnormal termination (signal {signal})", "(0) No core file"]
    return [f"(1) Normal termination (return value {exit_code or 0})"]


def _usage(scope: str, user: float, system: float) -> list[str]:
    def clock(seconds: float) -> str:
        return f"{int(seconds // 86400)} {time.strftime('%H:%M:%S', time.gmtime(seconds))}"

    return [
        f"Usr {clock(user)}, Sys {clock(system)}  -  {scope} Remote Usage",
        f"Usr {clock(0)}, Sys {clock(0)}  -  {scope} Local Usage",
    ]


def _bytes(*scopes: str) -> list[str]:
    return [f"0  -  {scope} Bytes {way} By Job" for scope in scopes for way in ("Sent", "Received")]

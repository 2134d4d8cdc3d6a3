"""The limits that `ulimit` sets, and allocations that failed under them."""

from jobwise.diagnosis.rules.case import Case, Finding
from jobwise.model.failure.causes import Cause
from jobwise.model.failure.clues import Role
from jobwise.model.failure.trace import Snapshot
from jobwise.model.units import format_duration, format_size

_LIMITS = {
    "as": ("address space", "-v"),
    "data": ("data size", "-d"),
    Role.STACK: ("stack size", "-s"),
    "memlock": ("locked memory", "-l"),
    "fsize": ("file size", "-f"),
    "core": ("core file size", "-c"),
    "cpu": ("CPU time", "-t"),
    "nofile": ("open files", "-n"),
    "nproc": ("processes and threads", "-u"),
}
_AFTER_A_FAILED_FORK = (
    *(Cause.RESOURCE_LIMIT, Cause.NONZERO_EXIT, Cause.APPLICATION_ERROR),
    *(Cause.UNCAUGHT_EXCEPTION, Cause.ABORTED, Cause.UNKNOWN),
)
_COUNTS = ("nofile", "nproc")
_SIZES = ("stack", "as", "data", "memlock", "fsize", "core", "rss", "msgqueue")
# Those that can make a program fail, in the order in which to suspect them.
LIMITS_THAT_MATTER = ("stack", "as", "data", "memlock", "fsize", "nofile", "nproc", "cpu")


def limit_name(name: str) -> str:
    return _LIMITS[name][0] if name in _LIMITS else name


def limit_title(name: str) -> str:
    return "{} (ulimit {})".format(*_LIMITS[name]) if name in _LIMITS else name


def limit_value(name: str, value: int) -> str:
    if value < 0:
        return "unlimited"
    if name == "cpu":
        return format_duration(value)
    return format_size(value) if name in _SIZES else f"{value:,}"


def _value(case: Case, name: str, snapshot: Snapshot | None) -> int | None:
    if snapshot and name in snapshot.limits:
        return snapshot.limits[name] if snapshot.limits[name] >= 0 else None
    return case.limit(name)


def _raise_it(case: Case, name: str) -> str:
    site = case.step.verdict
    if site and site.scheduler == "Grid Engine" and name in ("as", "data"):
        return "Grid Engine sets that limit from the job's request: ask for more with `--memory`."
    flag = _LIMITS[name][1]
    value = f"$(ulimit -H {flag})" if name in _COUNTS else "unlimited"
    return f"Raise it with `ulimit {flag} {value}` before the program starts."


def limit_reached(case: Case, name: str, who: str, snapshot: Snapshot | None = None) -> Finding:
    what, flag = _LIMITS[name]
    finding = Finding(
        Cause.RESOURCE_LIMIT, f"{who} reached its limit on {what}", place=f"ulimit {flag}"
    )
    value = _value(case, name, snapshot)
    if value is None:
        finding.clause += f" (ulimit {flag})"
    elif snapshot and name in snapshot.limits:
        if name == "cpu":
            value = max(value - 1, 1)  # the kernel adds a second each time that it sends SIGXCPU
        finding.clause += f", {limit_value(name, value)} (ulimit {flag})"
    else:
        # A script may have changed it since, so this is not claimed as the limit that was hit.
        finding.clause += f" (ulimit {flag}, {limit_value(name, value)} when the job started)"
    finding.advice.append(_raise_it(case, name))
    if name == "nofile":
        finding.advice.append("If it should not need so many, look for files that it never closes.")
    return finding


def allocation_failed(case: Case, who: str, snapshot: Snapshot | None = None) -> Finding:
    finding = Finding(Cause.OUT_OF_MEMORY, f"{who} could not allocate memory")
    for name in ("as", "data"):
        if (value := _value(case, name, snapshot)) is not None:
            what, flag = _LIMITS[name]
            finding.clause += f" under its {format_size(value)} limit on {what} (ulimit {flag})"
            finding.advice.append(_raise_it(case, name))
            break
    else:
        finding.advice.append(
            "Check the size that it asks for: a wrong or negative count makes it huge. If it is "
            "right, use a larger machine, and see that no `ulimit -v` applies."
        )
    if snapshot and snapshot.virtual_peak:
        finding.evidence.append(
            f"Its address space peaked at {format_size(snapshot.virtual_peak)}."
        )
    return finding


def blame_process_limit(case: Case, finding: Finding, limit: int) -> None:
    """Notes that the job's cgroup refused a fork, and makes that the cause if none is better."""
    reached = f"reached its limit of {limit:,} processes and threads"
    if case.succeeded or case.running or finding.cause not in _AFTER_A_FAILED_FORK:
        finding.notes.append(f"The job {reached}, and was refused more.")
        return
    finding.cause, finding.clause, finding.place = (
        Cause.RESOURCE_LIMIT,
        f"it {reached}",
        "ulimit -u",
    )
    finding.confidence = "likely"
    finding.advice = [
        "Look for a loop that starts them without waiting. The limit is `ulimit -u` of the shell "
        "that submits, and at most a quarter of what the node allows."
    ]

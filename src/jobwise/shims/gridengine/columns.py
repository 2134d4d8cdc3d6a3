"""What `qstat` shows of a job, as a line or as XML. -ext, -urg and -pri each add to it.

The pool has no tickets and no urgencies, so those are what Grid Engine shows with none configured.
"""

from collections.abc import Callable
from typing import NamedTuple

from jobwise.shims.call import Flags
from jobwise.shims.gridengine import terms
from jobwise.shims.rows import Row
from jobwise.shims.text import date

_WIDENING = ("-ext", "-urg", "-pri")
_URGENCY_OF_A_SLOT = 1000
_TICKETS = ("tickets", "JB_override_tickets", "JB_jobshare", "otickets", "ftickets", "stickets")


class JobColumn(NamedTuple):
    heading: str
    cell: Callable[[Row], str]
    flags: str = ""  # any of which shows it; none: it is always there


def state(row: Row) -> str:
    if row.finished or row.state == "running":
        return "z" if row.finished else "r"
    return "hqw" if row.reason in ("held", "dependency") else "qw"


def _queue(row: Row) -> str:
    return f"{row.queue}@{row.nodes[0]}" if row.state == "running" and row.nodes else ""


def _share(row: Row, when_running: float = 0.5) -> str:
    return f"{when_running if row.state == 'running' else 0:.5f}"


def _priority(row: Row) -> str:
    return _share(row, 0.555)


def _urgency(row: Row) -> int:
    return _URGENCY_OF_A_SLOT * row.cpus if row.state == "running" else 0


def _since(row: Row, layout: str = "%m/%d/%Y %H:%M:%S") -> str:
    return date(row.started_at or row.job.submitted_at, layout)


def _usage(row: Row) -> str:
    """CPU time is known only at the end."""
    return f"{'NA':10} {'NA':7} {'NA':7}" if row.state == "running" else " " * 26


_TIME = JobColumn("submit/start at    ", _since)
_QUEUE = JobColumn(f"{'queue':30}", lambda row: f"{_queue(row):30.30}")
_COLUMNS = (
    JobColumn("job-ID ", lambda row: f"{row.job.id:7}"),
    JobColumn("prior  ", _priority),
    JobColumn("nurg   ", _share, "-urg -pri"),
    JobColumn("npprior", _share, "-pri"),
    JobColumn("ntckts ", _share, "-ext -pri"),
    JobColumn("urg      rrcontr ", lambda row: "{0:8} {0:8}".format(_urgency(row)), "-urg"),
    JobColumn("wtcontr  dlcontr ", lambda row: f"{0:8} {0:8}", "-urg"),
    JobColumn(" ppri", lambda row: f"{0:5}", "-pri"),
    # Clients count the words.
    JobColumn("name      ", lambda row: f"{row.name.replace(' ', '_'):10.10}"),
    JobColumn("user        ", lambda row: f"{row.user:12.12}"),
    JobColumn("project          department", lambda row: f"{'NA':16} defaultdep", "-ext"),
    JobColumn("state", lambda row: f"{state(row):5}"),
    _TIME,
    JobColumn(" deadline          ", lambda row: " " * 19, "-urg"),
    JobColumn("cpu        mem     io     ", _usage, "-ext"),
    JobColumn("tckts ovrts otckt ftckt stckt share", lambda row: f"{0:5} " * 5 + "0.00 ", "-ext"),
    _QUEUE,
    JobColumn("slots", lambda row: f"{row.cpus:5}"),
    JobColumn("ja-task-ID ", lambda row: terms.task_ids(row) or " " * 7),
)


def _is_shown(flags: Flags, by: str) -> bool:
    return not by or any(name in flags for name in by.split())


def chosen(flags: Flags) -> list[JobColumn]:
    is_timeless = [name for name in _WIDENING if name in flags] == ["-ext"]
    hidden = [_TIME] * is_timeless + [_QUEUE] * ("-f" in flags)
    return [one for one in _COLUMNS if _is_shown(flags, one.flags) and one not in hidden]


def line(row: Row, columns: list[JobColumn]) -> str:
    return " ".join(column.cell(row) for column in columns)


def elements(row: Row, flags: Flags) -> dict[str, object]:
    time_name = "JAT_start_time" if row.state == "running" else "JB_submission_time"
    groups: list[tuple[str, dict[str, object]]] = [
        ("", {"JB_job_number": row.job.id, "JAT_prio": _priority(row)}),
        ("-ext -pri", {"JAT_ntix": _share(row)}),
        ("-pri", {"JB_nppri": _share(row)}),
        ("-urg -pri", {"JB_nurg": _share(row)}),
        ("-urg", {"JB_rrcontr": _urgency(row), "JB_wtcontr": 0, "JB_dlcontr": 0}),
        ("-pri", {"JB_priority": 0}),
        ("", {"JB_name": row.name, "JB_owner": row.user}),
        ("-ext", {"JB_project": "", "JB_department": "defaultdepartment"}),
        ("", {"state": state(row), time_name: _since(row, "%Y-%m-%dT%H:%M:%S")}),
        ("-ext", {**dict.fromkeys(_TICKETS, 0), "JAT_share": _share(row, 0)}),
        ("", {"queue_name": _queue(row), "slots": row.cpus}),
        ("", {"tasks": terms.task_ids(row)} if row.job.array else {}),
        ("-r", {"full_job_name": row.name, "binding": "NONE"}),
    ]
    return {
        name: value for by, group in groups if _is_shown(flags, by) for name, value in group.items()
    }

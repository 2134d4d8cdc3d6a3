"""`qacct`."""

import time

from jobwise.dialects.values import positive
from jobwise.model.text import one_line
from jobwise.shims.call import Call, Exit, table
from jobwise.shims.gridengine import terms
from jobwise.shims.queries import EVER, all_rows
from jobwise.shims.rows import Row
from jobwise.shims.text import date

_OPTIONS = table("words", "-j -t= -o= -q= -d=")
_NAMES = (
    *("qname", "hostname", "group", "owner", "project", "department", "jobname", "account"),
    "granted_pe",
)
_TOTALS = (
    "    WALLCLOCK         UTIME         STIME           CPU             MEMORY"
    "                 IO                IOW"
)


def qacct(call: Call) -> int:
    flags = call.parse(_OPTIONS, version=terms.VERSION)
    since = time.time() - 86400 * positive(flags.last("-d")) if "-d" in flags else EVER
    found = terms.find(call, flags.operands, since, flags.last("-t"))
    rows = [
        row
        for row in (
            [row for _, own in found for row in own] if found else all_rows(call.pool, since)
        )
        if row.run
        and row.finished
        and row.user == flags.last("-o", row.user)
        and row.queue == flags.last("-q", row.queue)
    ]
    if found and not rows:
        target = found[0][0]
        raise Exit(1, f"error: job {'id' if target.job else 'name'} {target.word} not found")
    if "-j" in flags:
        for row in rows:
            _print_record(row)
    else:
        wall, cpu = sum(row.elapsed for row in rows), sum(row.cpu_seconds for row in rows)
        print(f"Total System Usage\n{_TOTALS}\n{'=' * len(_TOTALS)}")
        print(f"{wall:13.0f} {cpu:13.3f} {0:13.3f} {cpu:13.3f} {0:18.3f} {0:18.3f} {0:18.3f}")
    return 0


def _size(amount: float) -> str:
    for unit in ("B", "KB", "MB", "GB"):
        if amount < 1024 or unit == "GB":
            break
        amount /= 1024
    return f"{amount:.3f}{unit}"


def _print_record(row: Row) -> None:
    job = row.job
    failure = "100 : assumedly after job" if row.signal else "0    "
    if row.state == "failed" and row.cause in ("time-limit", "out-of-memory"):
        failure = "37  : qmaster enforced h_rt, h_cpu, or h_vmem limit"
    fields = {
        "qname": row.queue,
        "hostname": next(iter(row.nodes), "UNKNOWN"),
        "group": job.owner.group,
        "owner": row.user,
        "project": "NONE",
        "department": "defaultdepartment",
        "jobname": row.name,
        "jobnumber": job.id,
        "taskid": "undefined" if row.index is None else row.index,
        "account": one_line(job.account or "sge"),
        "priority": 0,
        "qsub_time": date(job.submitted_at),
        "start_time": date(row.started_at),
        "end_time": date(row.ended_at),
        "granted_pe": "NONE",
        "slots": row.cpus,
        "failed": failure,
        "exit_status": row.shell_status,
        "ru_wallclock": f"{row.elapsed:.0f}s",
        "ru_maxrss": _size(row.peak_memory),
        "cpu": f"{row.cpu_seconds:.3f}s",
        "maxvmem": _size(row.peak_memory),
    }
    print("=" * 62)
    for name, value in fields.items():
        is_padded = isinstance(value, int) or name in _NAMES
        print(f"{name:13}{value!s:{20 if is_padded else 1}}")

"""`sacct`, and `sacctmgr` and `sshare`, with which clients look for accounts."""

import contextlib
import os
import re
import time
from collections.abc import Callable
from datetime import datetime
from typing import Any, NamedTuple

from jobwise.dialects.description import QUEUE
from jobwise.dialects.source import suggestion
from jobwise.model import hostlist
from jobwise.model.errors import InvalidRequest
from jobwise.model.text import one_line
from jobwise.model.units import KIB
from jobwise.shims.call import Call, Flags, table
from jobwise.shims.queries import EVER
from jobwise.shims.rows import Row, singly
from jobwise.shims.slurm import terms
from jobwise.shims.slurm.listing import RowFilter

OPTIONS = table(
    "getopt",
    "-j|--jobs= -o|--format|--fields= -n|--noheader -p|--parsable -P|--parsable2 --delimiter="
    " -X|--allocations -S|--starttime= -E|--endtime= -s|--state= -u|--user|--uid= -a|--allusers"
    " --name= -A|--accounts= -r|--partition= -N|--nodelist= -b|--brief -l|--long -e|--helpformat"
    " --units= --noconvert --array",
    moot="-M|--clusters= -L|--allclusters --local -D|--duplicates -T|--truncate",
)
_USUAL = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode"
_LONG = (
    "JobID,JobIDRaw,JobName,Partition,MaxRSS,NTasks,AllocCPUS,Elapsed,State,ExitCode,ReqMem,"
    "AllocTRES"
)
# Slurm too leaves these empty where nothing gathers them.
_NOT_MEASURED = "AveRSS MaxVMSize AveVMSize AveCPU UserCPU SystemCPU MaxRSSNode MaxRSSTask MaxPages"
_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


class AccountingField(NamedTuple):
    width: int  # below zero: to the left
    of_job: Callable[[Row], object]
    of_script: Callable[[Row], object] | None = None  # for the step `batch`; None: the same


def _blank(row: Row) -> str:
    return ""


def _limit(row: Row) -> float | None:
    return row.job.resources.time_limit


def _cpu_time(row: Row) -> str:
    if 0 < row.cpu_seconds < 3600:
        return f"{int(row.cpu_seconds // 60):02}:{row.cpu_seconds % 60:06.3f}"
    return terms.duration(row.cpu_seconds)


def _script_state(row: Row) -> str:
    return {"TIMEOUT": "CANCELLED", "NODE_FAIL": "CANCELLED"}.get(
        terms.state(row), terms.state(row)
    )


def _directive(width: int, option: str) -> AccountingField:
    return AccountingField(width, lambda row: terms.directive(row, option), _blank)


def _fields(units: str) -> dict[str, AccountingField]:
    def size(amount: int | None, usual: str) -> str:
        if not amount or not units:
            return usual if amount else ""
        return f"{amount / KIB ** ('KMGTP'.index(units) + 1):.2f}".removesuffix(".00") + units

    def peak(row: Row) -> str:
        return size(row.peak_memory, f"{row.peak_memory // KIB}K")

    return {
        "JobID": AccountingField(-12, terms.job_id, lambda row: f"{terms.job_id(row)}.batch"),
        "JobIDRaw": AccountingField(-12, terms.raw_id, lambda row: f"{terms.raw_id(row)}.batch"),
        "JobName": AccountingField(10, lambda row: row.name, lambda row: "batch"),
        "Partition": AccountingField(10, lambda row: row.queue, _blank),
        "Account": AccountingField(10, lambda row: one_line(row.job.account or "")),
        "User": AccountingField(9, lambda row: row.user, _blank),
        "UID": AccountingField(6, lambda row: row.job.owner.uid, _blank),
        "Group": AccountingField(9, lambda row: row.job.owner.group, _blank),
        "Cluster": AccountingField(10, lambda row: QUEUE),
        "State": AccountingField(10, terms.state, _script_state),
        "Reason": AccountingField(22, lambda row: "None" if row.run else terms.reason(row), _blank),
        "ExitCode": AccountingField(8, lambda row: f"{row.exit_code}:{row.signal}"),
        "DerivedExitCode": AccountingField(15, lambda row: f"{row.exit_code}:{row.signal}", _blank),
        "Submit": AccountingField(19, lambda row: terms.date(row.job.submitted_at, "Unknown")),
        "Eligible": AccountingField(19, terms.eligible),
        "Start": AccountingField(19, lambda row: terms.date(row.started_at, "Unknown")),
        "End": AccountingField(19, lambda row: terms.date(row.ended_at, "Unknown")),
        "Elapsed": AccountingField(10, lambda row: terms.duration(row.elapsed)),
        "ElapsedRaw": AccountingField(10, lambda row: int(row.elapsed)),
        "Timelimit": AccountingField(10, lambda row: terms.duration(_limit(row)), _blank),
        "TimelimitRaw": AccountingField(
            10, lambda r: int((_limit(r) or 0) // 60) or "UNLIMITED", _blank
        ),
        "CPUTime": AccountingField(10, lambda row: terms.duration(int(row.elapsed) * row.cpus)),
        "CPUTimeRAW": AccountingField(10, lambda row: int(row.elapsed) * row.cpus),
        "TotalCPU": AccountingField(10, _cpu_time),
        "AllocCPUS": AccountingField(10, lambda row: row.cpus),
        "NCPUS": AccountingField(10, lambda row: row.cpus),
        "ReqCPUS": AccountingField(8, lambda row: row.job.resources.total_cpus),
        "NNodes": AccountingField(8, lambda row: row.node_count),
        "AllocNodes": AccountingField(10, lambda row: len(row.nodes)),
        "ReqNodes": AccountingField(8, lambda row: row.job.resources.nodes or 1),
        "NTasks": AccountingField(8, _blank, lambda row: row.job.resources.total_ranks),
        "NodeList": AccountingField(
            15, lambda row: hostlist.compress(row.nodes) or "None assigned"
        ),
        "ReqMem": AccountingField(10, lambda row: size(row.memory, terms.size(row.memory)), _blank),
        "MaxRSS": AccountingField(10, _blank, peak),
        **dict.fromkeys(_NOT_MEASURED.split(), AccountingField(10, _blank)),
        **dict.fromkeys(("MaxDiskRead", "MaxDiskWrite"), AccountingField(12, _blank)),
        **dict.fromkeys(("AveDiskRead", "AveDiskWrite"), AccountingField(14, _blank)),
        "Reserved": AccountingField(10, lambda row: terms.duration(row.waited), _blank),
        "Priority": AccountingField(10, lambda row: int(row.state != "held"), _blank),
        "AllocTRES": AccountingField(10, lambda row: terms.tres(row) if row.run else ""),
        "ReqTRES": AccountingField(10, terms.tres, _blank),
        "WorkDir": AccountingField(20, lambda row: one_line(row.job.cwd), _blank),
        "Comment": _directive(14, "--comment"),
        "QOS": _directive(10, "--qos"),
        "WCKey": _directive(10, "--wckey"),
        "Constraints": _directive(19, "--constraint"),
        "Reservation": _directive(20, "--reservation"),
    }


def sacct(call: Call) -> int:
    flags = call.parse(OPTIONS, version=terms.VERSION)
    units = flags.last("--units").upper()
    if units not in ("", *"KMGTP"):
        raise InvalidRequest(f"Invalid unit type '{units}'. Possible options are 'KMGTP'")
    fields = _fields(units)
    if "-e" in flags:
        print("\n".join(sorted(fields)))
        return 0
    usual = "JobID,State,ExitCode" if "-b" in flags else _LONG if "-l" in flags else None
    items = flags.items("-o") or (usual or os.environ.get("SACCT_FORMAT") or _USUAL).split(",")
    items = sorted(fields) if "ALL" in map(str.upper, items) else items
    chosen = [_column(fields, item.strip()) for item in items if item.strip()]
    named = terms.targets(flags.all("-j"))
    only_script = {one.job for one in named if one.word.endswith(".batch")}
    only_script -= {one.job for one in named if not one.word.endswith(".batch")}
    parsable = "-p" in flags or "-P" in flags
    lines = [] if "-n" in flags else [[name for name, _ in chosen]]
    if lines and not parsable:
        lines.append(["-" * abs(field.width) for _, field in chosen])
    for row in _chosen(call, flags):
        if row.job.id not in only_script or "-X" in flags:
            lines.append([str(field.of_job(row)) for _, field in chosen])
        if row.run and "-X" not in flags:
            lines.append([str((field.of_script or field.of_job)(row)) for _, field in chosen])
    for line in lines:
        if parsable:
            print(flags.last("--delimiter", "|").join([*line, *([] if "-P" in flags else [""])]))
        else:
            print("".join(_cell(c, f.width) for c, (_, f) in zip(line, chosen, strict=True)))
    return 0


def _column(fields: dict[str, AccountingField], item: str) -> tuple[str, AccountingField]:
    name, _, width = item.partition("%")
    starts = [known for known in fields if known.lower().startswith(name.lower())]
    exact = [known for known in starts if len(known) == len(name)]
    if not starts or not name or not re.fullmatch("(?:-?[1-9][0-9]{0,3})?", width):
        hint = suggestion(name, fields) or " `sacct -e` lists those that are."
        raise InvalidRequest(f"The field {item} is not supported.{hint}")
    name = (exact or starts)[0]
    return name, fields[name]._replace(width=int(width or fields[name].width))


def _cell(value: str, width: int) -> str:
    if len(value) > abs(width):
        value = value[: abs(width) - 1] + "+"
    return (value.rjust(width) if width > 0 else value.ljust(-width)) + " "


def _chosen(call: Call, flags: Flags) -> list[Row]:
    targets, wanted = terms.targets(flags.all("-j")), terms.states(flags.items("-s"))
    start = moment(flags.last("-S", "today")) if "-S" in flags or not targets else EVER
    end = moment(flags.last("-E")) + 1 if "-E" in flags else None
    everyone = "-a" in flags or targets or call.user == "root"
    users = flags.items("-u") or ([] if everyone else [call.user])
    chosen = RowFilter(wanted, users, *map(flags.items, ("--name", "-N", "-r", "-A")))
    rows = chosen.rows(call, targets, start)
    rows = [row for row in rows if end is None or row.job.submitted_at <= end]
    return singly(rows) if "--array" in flags else rows


def moment(word: str) -> float:
    now, lower = datetime.now(), word.lower()
    midnight = now.replace(hour=0, minute=0, second=0, microsecond=0)
    if match := re.fullmatch(r"now(?:([+-][0-9]{1,9})(?:([smhdw])[a-z]*)?)?", lower):
        return time.time() + int(match[1] or 0) * _SECONDS[match[2] or ""]
    if lower in ("today", "midnight"):
        return midnight.timestamp()
    american = r"(?P<month>[0-9]{2})[/.]?(?P<day>[0-9]{2})(?:[/.]?(?P<year>[0-9]{2}))?"
    clock = r"(?P<hour>[0-9]{1,2}):(?P<minute>[0-9]{2})(?::(?P<second>[0-9]{2}))?"
    iso = r"(?P<year>[0-9]{4})-(?P<month>[0-9]{1,2})-(?P<day>[0-9]{1,2})"
    for layout in (clock, f"{iso}(?:T{clock})?", f"{american}(?:-{clock})?"):
        if match := re.fullmatch(layout, word):
            given: dict[str, Any] = {k: int(v) for k, v in match.groupdict().items() if v}
            if given.get("year", now.year) < 100:
                given["year"] += 2000
            with contextlib.suppress(ValueError):
                return midnight.replace(**given).timestamp()
    raise InvalidRequest(f"Invalid time specification: {word}")


def sacctmgr(call: Call) -> int:
    """The pool takes any account and keeps no list of them, so every listing is empty."""
    options = table("getopt", "", "-n|--noheader -p|--parsable -P|--parsable2 -s|--associations")
    action = call.parse(options, version=terms.VERSION).operands[:1]
    if action not in (["list"], ["show"]):
        raise InvalidRequest(
            f"Only list and show are supported, not {''.join(action) or 'nothing'}."
        )
    return 0


def sshare(call: Call) -> int:
    """As `sacctmgr`."""
    moot = "-U|--Users -a|--all -o|--format= -n|--noheader -p|--parsable -P|--parsable2 -u|--users="
    call.parse(table("getopt", "", moot), version=terms.VERSION)
    return 0

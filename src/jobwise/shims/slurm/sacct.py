"""`sacct`."""

import os
import re
from collections.abc import Callable
from typing import NamedTuple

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
from jobwise.shims.slurm.filters import Filter
from jobwise.shims.slurm.moments import moment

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


class Field(NamedTuple):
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


def _directive(width: int, option: str) -> Field:
    return Field(width, lambda row: terms.directive(row, option), _blank)


def _fields(units: str) -> dict[str, Field]:
    def size(amount: int | None, usual: str) -> str:
        if not amount or not units:
            return usual if amount else ""
        return f"{amount / KIB ** ('KMGTP'.index(units) + 1):.2f}".removesuffix(".00") + units

    def peak(row: Row) -> str:
        return size(row.peak_memory, f"{row.peak_memory // KIB}K")

    return {
        "JobID": Field(-12, terms.job_id, lambda row: f"{terms.job_id(row)}.batch"),
        "JobIDRaw": Field(-12, terms.raw_id, lambda row: f"{terms.raw_id(row)}.batch"),
        "JobName": Field(10, lambda row: row.name, lambda row: "batch"),
        "Partition": Field(10, lambda row: row.queue, _blank),
        "Account": Field(10, lambda row: one_line(row.job.account or "")),
        "User": Field(9, lambda row: row.user, _blank),
        "UID": Field(6, lambda row: row.job.owner.uid, _blank),
        "Group": Field(9, lambda row: row.job.owner.group, _blank),
        "Cluster": Field(10, lambda row: QUEUE),
        "State": Field(10, terms.state, _script_state),
        "Reason": Field(22, lambda row: "None" if row.run else terms.reason(row), _blank),
        "ExitCode": Field(8, lambda row: f"{row.exit_code}:{row.signal}"),
        "DerivedExitCode": Field(15, lambda row: f"{row.exit_code}:{row.signal}", _blank),
        "Submit": Field(19, lambda row: terms.date(row.job.submitted_at, "Unknown")),
        "Eligible": Field(19, lambda row: terms.date(row.job.submitted_at, "Unknown")),
        "Start": Field(19, lambda row: terms.date(row.started_at, "Unknown")),
        "End": Field(19, lambda row: terms.date(row.ended_at, "Unknown")),
        "Elapsed": Field(10, lambda row: terms.duration(row.elapsed)),
        "ElapsedRaw": Field(10, lambda row: int(row.elapsed)),
        "Timelimit": Field(10, lambda row: terms.duration(_limit(row)), _blank),
        "TimelimitRaw": Field(10, lambda r: int((_limit(r) or 0) // 60) or "UNLIMITED", _blank),
        "CPUTime": Field(10, lambda row: terms.duration(int(row.elapsed) * row.cpus)),
        "CPUTimeRAW": Field(10, lambda row: int(row.elapsed) * row.cpus),
        "TotalCPU": Field(10, _cpu_time),
        "AllocCPUS": Field(10, lambda row: row.cpus),
        "NCPUS": Field(10, lambda row: row.cpus),
        "ReqCPUS": Field(8, lambda row: row.job.resources.total_cpus),
        "NNodes": Field(8, lambda row: row.node_count),
        "AllocNodes": Field(10, lambda row: len(row.nodes)),
        "ReqNodes": Field(8, lambda row: row.job.resources.nodes or 1),
        "NTasks": Field(8, _blank, lambda row: row.job.resources.total_ranks),
        "NodeList": Field(15, lambda row: hostlist.compress(row.nodes) or "None assigned"),
        "ReqMem": Field(10, lambda row: size(row.memory, terms.size(row.memory)), _blank),
        "MaxRSS": Field(10, _blank, peak),
        **dict.fromkeys(_NOT_MEASURED.split(), Field(10, _blank)),
        **dict.fromkeys(("MaxDiskRead", "MaxDiskWrite"), Field(12, _blank)),
        **dict.fromkeys(("AveDiskRead", "AveDiskWrite"), Field(14, _blank)),
        "Reserved": Field(10, lambda row: terms.duration(row.waited), _blank),
        "Priority": Field(10, lambda row: int(row.state != "held"), _blank),
        "AllocTRES": Field(10, lambda row: terms.tres(row) if row.run else ""),
        "ReqTRES": Field(10, terms.tres, _blank),
        "WorkDir": Field(20, lambda row: one_line(row.job.cwd), _blank),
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


def _column(fields: dict[str, Field], item: str) -> tuple[str, Field]:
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
    chosen = Filter(wanted, users, *map(flags.items, ("--name", "-N", "-r", "-A")))
    rows = chosen.rows(call, targets, start)
    rows = [row for row in rows if end is None or row.job.submitted_at <= end]
    return singly(rows) if "--array" in flags else rows

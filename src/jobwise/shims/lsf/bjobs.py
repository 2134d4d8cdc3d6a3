"""`bjobs`."""

import json
import re
import time
from collections import Counter
from collections.abc import Callable

from jobwise.dialects.source import suggestion
from jobwise.model.errors import InvalidRequest
from jobwise.model.text import one_line
from jobwise.model.units import MIB
from jobwise.shims.call import Call, Flags, say, table
from jobwise.shims.lsf import terms
from jobwise.shims.queries import look_up
from jobwise.shims.rows import Row, singly
from jobwise.shims.text import date

_OPTIONS = table(
    "words",
    "-a -A -d -p|-p0|-p1|-p2|-p3 -r -s -w -l -UF -o= -json -noheader -u= -q= -J= -P= -m=",
    "-X",
)
_DATE = "%b %e %H:%M"
_REASONS = {
    "held": "The job was suspended by the user while pending",
    "dependency": "Job dependency condition not satisfied",
    "begin": "The job has a specified start time",
    "array-limit": "The job array has reached its running element limit",
    "starting": "New job is waiting for scheduling",
    "unsatisfiable": "Not enough hosts to meet the job's requirements",
}
_ENDINGS = {
    "cancelled": "TERM_OWNER: job killed by owner",
    "out-of-memory": "TERM_MEMLIMIT: job killed after reaching LSF memory usage limit",
    "time-limit": "TERM_RUNLIMIT: job killed after reaching LSF run time limit",
}


def _hosts(row: Row) -> list[str]:
    return [f"{cpus}*{node}" if cpus > 1 else node for node, cpus in row.cpus_by_node.items()]


def _reason(row: Row) -> str:
    return f"{_REASONS.get(row.reason, 'Not enough job slot(s)')};" if row.reason else ""


def _megabytes(amount: int | None) -> str:
    return f"{amount // MIB} Mbytes" if amount else ""


def _minutes(row: Row) -> str:
    limit = row.job.resources.time_limit
    return f"{limit / 60:.1f}" if limit else ""


def _time_left(row: Row) -> str:
    limit = row.job.resources.time_limit
    minutes = max(limit - row.elapsed, 0) // 60 if limit and row.state == "running" else None
    return "" if minutes is None else f"{minutes // 60:.0f}:{minutes % 60:.0f} L"


def _finish_time(row: Row) -> str:
    """L marks a figure that follows from the limit."""
    limit = row.job.resources.time_limit
    if limit and row.started_at and not row.finished:
        return f"{date(row.started_at + limit, _DATE)} L"
    return date(row.ended_at, _DATE)


def _complete(row: Row) -> str:
    limit = row.job.resources.time_limit
    return f"{min(row.elapsed / limit, 1):.2%} L" if limit and row.run else ""


# Each has its names, of which the first gives the heading.
_FIELDS: dict[str, Callable[[Row], object]] = {
    "jobid id": lambda row: row.job.id,
    "jobindex": lambda row: row.index or 0,
    "stat": terms.state,
    "user": lambda row: row.user,
    "queue": lambda row: row.queue,
    "job_name name": terms.name,
    "proj_name proj project": lambda row: one_line(row.job.account or "default"),
    "command cmd": lambda row: one_line(" ".join(row.job.argv)),
    "from_host": lambda row: row.job.submit_host,
    "first_host": lambda row: "".join(row.nodes[:1]),
    "exec_host": lambda row: ":".join(_hosts(row)),
    "nexec_host": lambda row: len(row.nodes) or "",
    "slots nalloc_slot": lambda row: row.cpus if row.run else "",
    **dict.fromkeys(
        ("nreq_slot", "min_req_proc", "max_req_proc"), lambda row: row.job.resources.total_cpus
    ),
    "submit_time": lambda row: date(row.job.submitted_at, _DATE),
    "start_time": lambda row: date(row.started_at, _DATE),
    "finish_time": _finish_time,
    "%complete": _complete,
    "run_time": lambda row: f"{row.elapsed:.0f} second(s)",
    "cpu_used": lambda row: f"{row.cpu_seconds:.1f} second(s)" if row.finished else "",
    "runtimelimit": _minutes,
    "time_left": _time_left,
    "mem": lambda row: _megabytes(row.peak_memory),
    "max_mem": lambda row: _megabytes(row.peak_memory),
    "memlimit": lambda row: _megabytes(row.job.resources.memory),
    "exit_code": lambda row: row.shell_status or "",
    "pend_reason": _reason,
    "exec_cwd sub_cwd": lambda row: one_line(row.job.cwd),
    "output_file": lambda row: row.path(row.job.stdout),
    "error_file": lambda row: row.path(row.job.stderr),
    # PSI/J fails on any text in these. `jobwise why` has the reason.
    **dict.fromkeys(("exit_reason", "kill_reason", "suspend_reason"), lambda row: ""),
}


def bjobs(call: Call) -> int:
    call.words = [part for word in call.words for part in _apart(word)]
    flags = call.parse(_OPTIONS, version=terms.VERSION)
    if "-json" in flags and "-o" not in flags:
        raise InvalidRequest("-json needs -o.")
    rows, missing = _chosen(call, flags)
    if "-A" in flags:
        rows = list({row.job.id: row for row in rows if row.job.array}.values())
        _print_arrays(rows)
    elif "-o" in flags:
        _print_fields(flags, rows, missing)
    elif "-l" in flags or "-UF" in flags:
        for row in rows:
            _print_long(row)
    elif rows:
        _print_usual(flags, rows)
    if "-json" in flags:
        return 0
    say(*(f"Job <{word}> is not found" for word in missing))
    if not rows and not missing:
        kinds = {"-a": "", "-d": "recently finished ", "-p": "pending ", "-r": "running "}
        say(f"No {next((kinds[k] for k in kinds if k in flags), 'unfinished ')}job found")
    return terms.FAILURE if missing else 0


def _apart(word: str) -> list[str]:
    """As in -aw, -lp and -uall."""
    if re.fullmatch("-[aAdprswl]{2,}", word):
        return [f"-{letter}" for letter in word[1:]]
    return [word[:2], word[2:]] if re.fullmatch(r"-[uq]\S+", word) else [word]


def _chosen(call: Call, flags: Flags) -> tuple[list[Row], list[str]]:
    targets = [target for target in map(terms.target, flags.operands) if target.job]
    found = look_up(call.pool, targets)
    since = time.time() - terms.CLEAN_PERIOD if "-a" in flags or "-d" in flags else None
    rows = [row for _, own in found for row in own if terms.is_chosen(call, flags, row, by_id=True)]
    rows = rows if targets else terms.chosen_rows(call, flags, since)
    kinds = {"-d": "DONE EXIT", "-p": "PEND PSUSP", "-r": "RUN", "-s": "PSUSP"}
    states = " ".join(kinds[name] for name in kinds if name in flags and "-a" not in flags).split()
    rows = [row for row in rows if not states or terms.state(row) in states]
    rows = rows if "-A" in flags else singly(rows)
    rows.sort(key=lambda row: (row.finished, row.state != "running"))
    return rows, [target.word for target, own in found if not own]


def _print_usual(flags: Flags, rows: list[Row]) -> None:
    if "-noheader" not in flags:
        print("JOBID   USER    STAT  QUEUE      FROM_HOST   EXEC_HOST   JOB_NAME   SUBMIT_TIME")
    wide = "-w" in flags
    line = "{:<7} {:7} {:5} {:10} {:11} {:11} {:10} {}"
    line = line if wide else "{:<7} {:7.7} {:5} {:10.10} {:11.11} {:11.11} {:10} {}"
    for row in rows:
        hosts, name = _hosts(row), terms.name(row)
        name = name if wide or len(name) <= 10 else f"*{name[-9:]}"
        where = (":".join(hosts) or "   -") if wide else "".join(hosts[:1])
        given = row.job.id, row.user, terms.state(row), row.queue, row.job.submit_host
        print(line.format(*given, where, name, date(row.job.submitted_at, _DATE)))
        for host in () if wide else hosts[1:]:
            print(f"{'':45}{host}")
        if "-p" in flags and row.reason:
            print(f" {_reason(row)}")


def _print_arrays(rows: list[Row]) -> None:
    line = "{:<8} {:10.10} {:>7.7} {:>7} {:>4} {:>4} {:>4} {:>4} {:>5} {:>5} {:>5}"
    states = ("PEND", "DONE", "RUN", "EXIT", "SSUSP", "USUSP", "PSUSP")
    if rows:
        print(line.format("JOBID", "ARRAY_SPEC", "OWNER", "NJOBS", *states))
    for row in rows:
        counts: Counter[str] = Counter()
        for state, count in row.job.counts.items():
            counts[terms.STATES.get(state, "EXIT")] += count
        ranges = row.job.array.ranges if row.job.array else ()
        spec = f"{row.name}[{','.join(f'{first}-{last}' for first, last, _ in ranges)}]"
        print(line.format(row.job.id, spec, row.user, counts.total(), *(counts[s] for s in states)))


def _print_long(row: Row) -> None:
    job, layout = row.job, "%a %b %e %H:%M:%S"
    print(
        f"\nJob <{terms.job_id(row)}>, Job Name <{terms.name(row)}>, User <{row.user}>, Project"
        f" <{one_line(job.account or 'default')}>, Status <{terms.state(row)}>, Queue"
        f" <{row.queue}>, Command <{one_line(' '.join(job.argv))}>"
    )
    print(
        f"{date(job.submitted_at, layout)}: Submitted from host <{job.submit_host}>, CWD"
        f" <{one_line(job.cwd)}>, Output File <{row.path(job.stdout)}>;"
    )
    if row.reason:
        print(f" PENDING REASONS:\n {_reason(row)}")
    if row.run:
        hosts = " ".join(f"<{host}>" for host in _hosts(row))
        print(f"{date(row.started_at, layout)}: Started {row.cpus} Task(s) on Host(s) {hosts};")
    if row.finished:
        ending = f"Exited with exit code {row.shell_status}" if row.shell_status else "Exited"
        ending = "Done successfully" if row.state == "completed" else ending
        used = f"The CPU time used is {row.cpu_seconds:.1f} seconds."
        print(f"{date(row.ended_at, layout)}: {ending}. {used}")
    if row.finished and row.state != "completed":
        cause = _ENDINGS.get("cancelled" if row.state == "cancelled" else row.cause or "")
        print(f"{date(row.ended_at, layout)}: Completed <exit>{f'; {cause}' if cause else ''}.")
    if row.peak_memory:
        print(f"\n MEMORY USAGE:\n MAX MEM: {_megabytes(row.peak_memory)};")


def _print_fields(flags: Flags, rows: list[Row], missing: list[str]) -> None:
    layout, delimiter = flags.last("-o"), " "
    if match := re.search(r"""delimiter=(["']?)(.+?)\1\s*$""", layout):
        layout, delimiter = layout[: match.start()], match[2]
    known = {name: names for names in _FIELDS for name in names.split()}
    titles, values, widths = [], [], []
    for item in layout.split():
        name, _, width = item.lower().partition(":")
        if name not in known or not re.fullmatch("-?[0-9]{0,4}", width):
            raise InvalidRequest(f"<{item}> is not a supported field.{suggestion(name, known)}")
        titles.append(known[name].split()[0].upper())
        values.append(_FIELDS[known[name]])
        widths.append(int(width.rstrip("-") or 0))
    lines = [[str(value(row)) for value in values] for row in rows]
    if "-json" in flags:
        records = [dict(zip(titles, line, strict=True)) for line in lines]
        records += [{"JOBID": word, "ERROR": f"Job <{word}> is not found"} for word in missing]
        answer = {"COMMAND": "bjobs", "JOBS": len(records), "RECORDS": records}
        print(json.dumps(answer, indent=2, separators=(",", ":")))
        return
    for line in [titles, *lines] if lines and "-noheader" not in flags else lines:
        cells = (_cell(cell or "-", width) for cell, width in zip(line, widths, strict=True))
        print(delimiter.join(cells))


def _cell(text: str, width: int) -> str:
    """A width below zero aligns to the right."""
    return text[:width].ljust(width) if width > 0 else text[: -width or None].rjust(-width)

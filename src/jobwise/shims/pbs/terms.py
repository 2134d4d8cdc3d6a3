"""A job's id and state in the terms of PBS Pro, and its full listings as text or JSON."""

import json
import re
import time

from jobwise.dialects.description import QUEUE
from jobwise.model.errors import InvalidRequest
from jobwise.model.job.arrays import parse_array
from jobwise.model.pool.queue import FINISHED
from jobwise.model.units import KIB
from jobwise.shims.call import Flags
from jobwise.shims.rows import Row, Target, singly, whole_array
from jobwise.shims.text import clock

VERSION = "pbs_version = PBSPro_20.0.1"  # without the name, Toil takes it for Torque
UNKNOWN_JOB, JOB_FINISHED, WRONG_STATE = 153, 35, 168  # exit statuses
DELETED = 265  # as the Exit_status of a job
HISTORY = 14 * 86400  # as job_history_duration has it
Attributes = dict[str, object]


def target(word: str) -> Target:
    """Parses 12, 12.server, 12[] or 12[3].server."""
    match = re.fullmatch(r"([0-9]{1,18})(?:\[([-0-9:,]*)\])?(?:[.@].*)?", word)
    if not match:
        raise InvalidRequest(f"illegally formed job identifier: {word}")
    shown = word if "." in word else f"{word}.{QUEUE}"
    return Target(int(match[1]), parse_array(match[2]) if match[2] else None, shown)


def job_id(row: Row) -> str:
    task = "" if not row.job.array else "[]" if row.grouped else f"[{row.index}]"
    return f"{row.job.id}{task}.{QUEUE}"


def state(row: Row) -> str:
    others_go_on = not set(row.job.counts).issubset(FINISHED)
    if row.finished:
        return "X" if others_go_on else "F"
    if row.grouped and set(row.job.counts) - {"pending", "held"}:
        return "B"
    waits = {"held": "H", "dependency": "H", "begin": "W"}.get(row.reason or "", "Q")
    return "R" if row.state == "running" else waits


def hold_types(row: Row) -> str:
    return {"held": "u", "dependency": "s"}.get(row.reason or "", "n")


def with_parents(rows: list[Row], *, tasks: bool) -> list[Row]:
    """One row for each job, which for an array may be followed by one for each of its tasks."""
    by_job: dict[int, list[Row]] = {}
    for row in rows:
        by_job.setdefault(row.job.id, []).append(row)
    shown: list[Row] = []
    for own in by_job.values():
        job = own[0].job
        shown += [whole_array(job), *(singly(own) if tasks else ())] if job.array else own
    return shown


def exit_status(row: Row) -> int:
    if row.state == "cancelled":
        return DELETED
    return 256 + row.signal if row.signal else row.exit_code or int(row.state != "completed")


def resources_used(row: Row) -> Attributes:
    measured = {"cput": clock(row.cpu_seconds), "mem": f"{row.peak_memory // KIB}kb"}
    used = {**(measured if row.finished else {}), "ncpus": row.cpus, "walltime": clock(row.elapsed)}
    return used if row.run else {}


def exec_host(row: Row) -> str:
    held = row.cpus_by_node.items()
    return "+".join(f"{node}/0" + (f"*{cpus}" if cpus > 1 else "") for node, cpus in held)


def print_full(flags: Flags, kind: str, title: str, items: dict[str, Attributes]) -> None:
    if "-F" in flags:
        version = VERSION.rpartition("_")[2]
        head = {"timestamp": int(time.time()), "pbs_version": version, "pbs_server": QUEUE}
        print(json.dumps(head | {kind: items}, indent=4, separators=(",", ":")))
        return
    indent = " " * (4 if title else 5)
    for name, attributes in items.items():
        print(title + name)
        for key, value in attributes.items():
            parts = value.items() if isinstance(value, dict) else [("", value)]
            for part, amount in parts:
                print(f"{indent}{key}{part and '.'}{part} = {amount}")
        print()

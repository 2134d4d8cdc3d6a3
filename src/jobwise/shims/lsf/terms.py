"""A job's id, name and state in LSF's terms."""

import fnmatch
import re

from jobwise.model.job.arrays import Array, parse_array
from jobwise.shims.call import Call, Exit, Flags
from jobwise.shims.queries import survey
from jobwise.shims.rows import Row, Target, rows_of

VERSION = "IBM Spectrum LSF 10.1.0.0"
FAILURE = 255
CLEAN_PERIOD = 3600  # for which an ended job is listed
STATES = {"pending": "PEND", "held": "PSUSP", "running": "RUN", "completed": "DONE"}


def target(word: str) -> Target:
    """Parses 12, 12[3] or 12[1-5]."""
    match = re.fullmatch(r"([0-9]{1,18})(?:\[([-0-9:,]+)\])?", word)
    if not match:
        raise Exit(FAILURE, f"{word}: Illegal job ID.")
    return Target(int(match[1]), parse_array(match[2]) if match[2] else None, word)


def job_id(row: Row) -> str:
    return str(row.job.id) + _task(row)


def name(row: Row) -> str:
    return row.name + _task(row)


def _task(row: Row) -> str:
    return "" if row.index is None else f"[{row.index}]"


def state(row: Row) -> str:
    return STATES.get(row.state, "EXIT")


def _name_and_tasks(flags: Flags) -> tuple[str, Array | None]:
    """-J takes name, name* or name[1-5]."""
    text = flags.last("-J", "*")
    match = re.fullmatch(r"(.*)\[([-0-9:,]+)\]", text)
    return (match[1], parse_array(match[2])) if match else (text, None)


def chosen_rows(call: Call, flags: Flags, since: float | None = None) -> list[Row]:
    """The rows that the flags choose, where no id is given."""
    _, tasks = _name_and_tasks(flags)
    rows = (row for job in survey(call.pool, since=since) for row in rows_of(job, tasks))
    return [row for row in rows if is_chosen(call, flags, row, by_id=False)]


def is_chosen(call: Call, flags: Flags, row: Row, *, by_id: bool) -> bool:
    """Whether a row meets -u, -q, -m, -P and -J."""
    user = flags.last("-u", "all" if by_id else call.user)
    pattern, _ = _name_and_tasks(flags)
    return (
        user in ("all", row.user)
        and row.queue == flags.last("-q", row.queue)
        and ("-P" not in flags or row.job.account == flags.last("-P"))
        and ("-m" not in flags or flags.last("-m") in row.nodes)
        and fnmatch.fnmatchcase(row.name, pattern.replace("[", "[[]"))
    )

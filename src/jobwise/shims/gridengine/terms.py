"""A job's id and tasks in Grid Engine's terms."""

import fnmatch
import re
from collections.abc import Iterable

from jobwise.model.job.arrays import parse_array
from jobwise.model.text import one_line
from jobwise.shims import text
from jobwise.shims.call import Call
from jobwise.shims.queries import look_up, survey
from jobwise.shims.rows import Row, Target, rows_of

VERSION = "SGE 8.1.9"


def find(
    call: Call, words: Iterable[str], since: float | None = None, tasks: str = ""
) -> list[tuple[Target, list[Row]]]:
    """The targets in lists of 12, 12.3, 12.1-9:2, or patterns of names, whose `job` is 0."""
    found = []
    for word in filter(None, ",".join(words).split(",")):
        if match := re.fullmatch(r"([0-9]{1,18})(?:\.([-0-9:]+))?", word):
            chosen = match[2] or tasks
            target = Target(int(match[1]), parse_array(chosen) if chosen else None, word)
            found += look_up(call.pool, [target], since)
        else:
            target = Target(0, parse_array(tasks) if tasks else None, word)
            jobs = survey(call.pool, since=since)
            named = (job for job in jobs if fnmatch.fnmatchcase(one_line(job.name), word))
            found.append((target, [row for job in named for row in rows_of(job, target.tasks)]))
    return found


def task_ids(row: Row) -> str:
    parts = []
    for span in text.joined(row.indices()):
        many = f"{span[0]}-{span[-1]}:{span.step}"
        parts.append(many if len(span) > 2 else ",".join(map(str, span)))
    return ",".join(parts)


def users(call: Call, names: list[str]) -> list[str]:
    return [call.user if name == "$user" else name for name in names] or [call.user]


def is_owned(row: Row, patterns: list[str]) -> bool:
    return any(fnmatch.fnmatchcase(row.user, pattern) for pattern in patterns)

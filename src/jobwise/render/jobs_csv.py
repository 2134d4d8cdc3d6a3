"""Jobs as CSV, in which users' text stays text when a spreadsheet opens it."""

import csv
import re
from collections.abc import Iterable, Sequence
from typing import TextIO

from jobwise.model.status import JobStatus
from jobwise.model.text import one_line
from jobwise.render.jobs import job_json

_COLUMNS = (
    *("name", "state", "cause", "exit_code", "signal", "attempts", "user", "queue", "site"),
    *("site_id", "nodes", "submitted_at", "started_at", "ended_at", "cpus", "ranks", "gpus"),
    *("memory_limit_bytes", "time_limit_s", "cpu_time_s", "peak_memory_bytes", "command"),
)
_NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
# Where a spreadsheet may start a formula: also after a semicolon, which is the separator in much
# of Europe. Some take the full-width signs too.
_FORMULA = re.compile(r"(^|;)(?=[\s\"]*[-+=@\uff0b\uff0d\uff1d\uff20])")


def write_csv(jobs: Iterable[JobStatus], names: Sequence[str], file: TextIO) -> None:
    """`names` are the parameters. The id is split too, as a spreadsheet reads 12.10 as 12.1."""
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(["id", "job", "index", *(f"param_{name}" for name in names), *_COLUMNS])
    for job in jobs:
        number, _, index = job.id.partition(".")
        facts = job_json(job) | {"nodes": " ".join(job.nodes)}
        cells = [(job.parameters or {}).get(name) for name in names]
        writer.writerow(map(_cell, [job.id, number, index, *cells, *(facts[c] for c in _COLUMNS)]))


def _cell(value: object) -> object:
    if not isinstance(value, str) or _NUMBER.fullmatch(value):
        return value
    return _FORMULA.sub(r"\1'", one_line(value))

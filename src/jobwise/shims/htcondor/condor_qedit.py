"""`condor_qedit`, for what a job asks for."""

from itertools import compress

from jobwise.dialects.htcondor import requests
from jobwise.model.errors import InvalidRequest
from jobwise.model.ids import JobId
from jobwise.shims.call import Call, Exit, Flags, say, table
from jobwise.shims.htcondor import ads, arguments
from jobwise.shims.queries import all_rows, look_up
from jobwise.shims.rows import Row, singly
from jobwise.transport.requests import Revision, Selection

_WAITING = ("pending", "held")
_OPTIONS = {  # by attribute: the option of `jobwise update`, and its unit
    "RequestCpus": ("cpus", ""),
    "RequestGpus": ("gpus", ""),
    "RequestMemory": ("memory", "M"),
    "AllowedExecuteDuration": ("time", "s"),
}


def condor_qedit(call: Call) -> int:
    flags = arguments.parse(call, table("words", "-constraint="))
    named = flags.operands[: "-constraint" not in flags]
    words = [part.strip() for word in flags.operands[len(named) :] for part in word.split("=", 1)]
    if not words or len(words) % 2:
        raise Exit(1, "Give a job, an attribute and a value, as in 12 RequestMemory 4096")
    pairs = list(zip(words[::2], words[1::2], strict=True))
    clusters = _clusters(call, flags, named)
    changes = {job: _options(pairs, rows) for job, rows in clusters.items()}
    refused = False
    for job, options in changes.items():
        chosen = Selection((JobId(job),))
        if refusals := call.pool.revise("update", chosen, options, Revision()).refusals:
            say(*refusals)
            refused = True
            del clusters[job]
    count = sum(len(row.positions) for rows in clusters.values() for row in rows)
    for name, _ in pairs if count else ():
        print(f'Set attribute "{name}" for {count} matching jobs.')
    return int(refused)


def _clusters(call: Call, flags: Flags, named: list[str]) -> dict[int, list[Row]]:
    """The matching rows of each. A cluster's waiting procs share one request, so all must match."""
    targets, users = arguments.restriction(named)
    if targets:
        ((_, rows),) = look_up(call.pool, targets)
    else:
        rows = [x for x in all_rows(call.pool) if x.user in users or not users]
        rows = [x for x in rows if call.user in (x.user, "root")]
    if "-constraint" in flags:
        rows = singly(rows)
        rows = list(compress(rows, ads.meeting(flags, list(map(ads.job_ad, rows)))))
    clusters: dict[int, list[Row]] = {}
    for row in rows:
        if not row.finished:
            clusters.setdefault(row.job.id, []).append(row)
    if not clusters:
        raise Exit(1, f"Job {targets[0].word} not found" if targets else "No jobs match")
    for job, own in clusters.items():
        waiting = sum(own[0].job.counts.get(state, 0) for state in _WAITING)
        if sum(len(row.positions) for row in own if row.state in _WAITING) < waiting:
            raise Exit(1, f"The waiting procs of a cluster change together. Name all of {job}.")
    return clusters


def _options(pairs: list[tuple[str, str]], rows: list[Row]) -> dict[str, object]:
    known, options = {name.lower(): x for name, x in _OPTIONS.items()}, dict[str, object]()
    rows = [row for row in rows if row.state in _WAITING] or rows
    for name, text in pairs:
        if name.lower() not in known:
            raise InvalidRequest(f"{name} cannot be changed.", f"These can: {', '.join(_OPTIONS)}.")
        (option, unit), amount = known[name.lower()], _largest(text, rows)
        options[option] = f"{amount}{unit}" if unit else amount
    return options


def _largest(text: str, rows: list[Row]) -> int:
    """The procs share one request, which must do for each."""
    cases = {
        tuple(
            (name, str(x))
            for name, x in ad.items()
            if type(x) is int and name.lower() in text.lower()
        )
        for ad in map(ads.job_ad, rows[:1] if text.isdecimal() else singly(rows))
    }
    return max(requests.amount(text, numbers) or 0 for numbers in cases)

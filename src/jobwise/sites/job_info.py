"""Gathers what a site knows of a job that jobwise never ran, and says what it could not."""

import os
import pwd
import re
import stat
from collections.abc import Mapping

from jobwise.dialects.description import describe
from jobwise.dialects.read import read_text
from jobwise.model.errors import InvalidRequest
from jobwise.model.failure.evidence import Ticket
from jobwise.model.failure.outcomes import Period
from jobwise.model.job.context import Context
from jobwise.model.job.spec import Dialect
from jobwise.model.pool.sites import Site
from jobwise.model.text import first_few
from jobwise.model.units import MIB
from jobwise.sites.adapter import SiteJobInfo
from jobwise.sites.commands import SiteError
from jobwise.sites.folder import ORDER
from jobwise.sites.vetting import installed

MOST_TASKS = 200_000
_MOST_NAMED = 3
_TASK = r"(\d+)\.(\d{1,9})(@.+|)"


def gather(dialect: Dialect, job: str, env: Mapping[bytes, bytes]) -> tuple[Ticket, SiteJobInfo]:
    """Asks a site about a job. The output files that remain in the answer can be read."""
    adapter, info = installed(Site(dialect, dialect), env), SiteJobInfo()
    if adapter.dotted_tasks and (task := re.fullmatch(_TASK, job, re.ASCII)):
        job = adapter.task_id(task[1] + task[3], int(task[2]))
    if not re.fullmatch(adapter.job_id, job, re.ASCII):
        raise InvalidRequest(
            f"{job!r} is not an id of {adapter.title}'s.", f"Write {dialect}:1234."
        )
    try:
        adapter.investigate(job, info)
    except SiteError as error:
        info.gaps.append(str(error))
    if not info.tasks:
        known = "could not tell of" if info.gaps else "does not know"
        raise InvalidRequest(
            " ".join([f"{adapter.title} {known} job {job}.", *info.gaps]),
            "If you have its output, give that to `jobwise why`.",
        )
    if sum(bool(one.accounts) for one in info.tasks.values()) > MOST_TASKS:
        raise InvalidRequest(f"Job {job} has over {MOST_TASKS:,} tasks.", "Name one of them.")
    unread = _drop_unreadable(info)
    if trouble := _find_script(info):
        unread.insert(0, f"its script ({trouble})")
    tasks = info.tasks
    read = [source for one in tasks.values() for source in one.accounts]
    if info.script:
        read.append("its script")
    read += [path for one in tasks.values() for path in one.outputs]
    notes = [
        *dict.fromkeys(info.remarks),
        _facts(info),
        *_mistakes(info, dialect),
        f"Read: {first_few([*dict.fromkeys(read)], 6)}.",
    ]
    if unread:
        notes.append(f"Could not read {first_few([*dict.fromkeys(unread)], _MOST_NAMED)}.")
    ours = re.search(r"/(\d+)/site-\d+$", info.directory or "")
    if ours and os.path.exists(f"{info.directory}/{ORDER}"):
        notes.append(f"jobwise handed it over, and its owner's `jobwise why {ours[1]}` says more.")
    return _ticket(adapter.title, job, info, tuple(filter(None, [*notes, *info.gaps]))), info


def search(
    dialect: Dialect, period: Period, name: str | None, user: str | None, env: Mapping[bytes, bytes]
) -> tuple[Ticket, SiteJobInfo]:
    """Asks a site about the jobs of a period: that user's or, with None, all that it shows."""
    adapter, info = installed(Site(dialect, dialect), env), SiteJobInfo()
    adapter.search(period, name, user, info)
    if len(info.tasks) > MOST_TASKS:
        raise InvalidRequest(f"That is over {MOST_TASKS:,} jobs.", "Choose a shorter time.")
    for job, one in list(info.tasks.items()):
        if not period.holds(one.attempt.ended_at if one.attempt else None):
            del info.tasks[job]
    unread = _drop_unreadable(info)
    notes = (f"Could not read {first_few(unread, 1)}.",) if unread else ()
    return _ticket(adapter.title, "", info, notes), info


def _ticket(title: str, job: str, info: SiteJobInfo, notes: tuple[str, ...]) -> Ticket:
    running = tuple(task for task, one in info.tasks.items() if one.running)
    waiting = {task: one.waiting for task, one in info.tasks.items() if one.waiting}
    return Ticket(title, job, running, waiting, notes)


def _drop_unreadable(info: SiteJobInfo) -> list[str]:
    unread = []
    for one in info.tasks.values():
        owner = one.owner or info.facts.get("owner")
        troubles = {path: _trouble(path, owner) for path in one.outputs if path != os.devnull}
        one.outputs = [path for path, trouble in troubles.items() if not trouble]
        unread += [f"{path} ({trouble})" for path, trouble in troubles.items() if trouble]
    return unread


def is_owners(path: str, name: str | None) -> bool:
    """Whether the job's owner owns a path. Staff who ask may be able to read more than that."""
    try:
        owner = pwd.getpwnam(name or "").pw_uid
    except KeyError:
        return True
    status = os.stat(path)
    return owner in (os.geteuid(), status.st_uid)


def _trouble(path: str, owner: str | None) -> str | None:
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            return "not a plain file"
        if not is_owners(path, owner):
            return "not the job's owner's"
        os.close(os.open(path, os.O_RDONLY))
    except OSError as error:
        return str(error.strerror).lower()
    return None


def _find_script(info: SiteJobInfo) -> str | None:
    """Says why there is none."""
    if info.script:
        return None
    if not info.script_path:
        return "the site has not kept it"
    if trouble := _trouble(info.script_path, info.facts.get("owner")):
        return f"{info.script_path}: {trouble}"
    with open(info.script_path, "rb") as file:
        text = file.read(MIB)
    info.script = None if b"\0" in text else os.fsdecode(text)  # HTCondor runs programs
    return None


def _facts(info: SiteJobInfo) -> str:
    # In an array these are of one task only.
    own = ("name",) if len(info.tasks) == 1 else ("name", "nodes", "ran for", "memory asked")
    facts = [f"{name} {value}" for name, value in info.facts.items() if name not in own]
    return f"The job: {', '.join(facts)}." if facts else ""


def _mistakes(info: SiteJobInfo, dialect: Dialect) -> list[str]:
    """Such as a directive that the scheduler never saw."""
    if not info.script or not describe(dialect).script:
        return []
    try:
        file = read_text(os.fsencode(info.script), "script", Context(cwd=b"/"), dialect=dialect)
    except InvalidRequest:
        return []
    found = (p for p in file.problems if p.severity == "warning" and "this shell" not in p.message)
    return [f"Line {p.line} of its script: {p.message}" for p in found if p.line][:_MOST_NAMED]

"""From the names of logs, folders and workflows to the evidence of one job, or of many."""

import contextlib
import os
import re
import shlex
from collections.abc import Callable, Sequence
from itertools import islice

from msgspec.structs import replace

from jobwise.diagnosis.readers.output import Knowledge
from jobwise.diagnosis.triage.grouping import grouped
from jobwise.dialects.description import describe, script_dialects
from jobwise.investigate.logs.jobs import LoggedJob
from jobwise.investigate.logs.loading import no_log_in
from jobwise.investigate.logs.sorting import Progress, Sorter
from jobwise.investigate.logs.tree import find_jobs
from jobwise.investigate.workflows.engines import Workflows
from jobwise.investigate.workflows.run import from_folder
from jobwise.model.errors import InvalidRequest
from jobwise.model.failure.evidence import Evidence, GroupedEvidence
from jobwise.model.failure.outcomes import Outcome, Period
from jobwise.model.job.spec import Dialect
from jobwise.model.units import KIB

_MOST_SCRIPTS = 200
_TASK_IN_NAME = re.compile(r"(\d{2,})[_.-](\d{1,9})(?:\.[a-z]+)*$")
_SCRIPT_ENDINGS = (".sh", ".bash", ".sbatch", ".slurm", ".sl", ".pbs", ".job", ".sge", ".sub")


def load_logs(
    paths: Sequence[str],
    knowledge: Knowledge,
    load_record: Callable[[str], Evidence],
    *,
    records: Sequence[str] = (),
    period: Period | None = None,
    progress: Progress = iter,
) -> Evidence | GroupedEvidence:
    """`records` are bundles and core files, which are explained together with the logs."""
    notes, workflows = list[str](), Workflows()
    steps = workflows.in_log(paths[0]) if len(paths) == 1 else None
    jobs = steps or find_jobs(paths, workflows.in_folder, notes)
    jobs += [LoggedJob(path, record=path) for path in records]
    if period and jobs and not (jobs := [job for job in jobs if period.holds(_ended_at(job))]):
        raise InvalidRequest("No log there was written in that time.")
    sorter = Sorter(knowledge, load_record, paths)
    if not (outcomes := sorter.sort(jobs, progress)):
        error = no_log_in(paths, sum(len(job.files) for job in jobs))
        raise InvalidRequest(sorter.notes[0]) if sorter.notes else error
    notes += sorter.notes
    if len(outcomes) == 1 and not workflows.runs:
        evidence = sorter.evidence(outcomes[0].id)
        log = evidence.log and replace(evidence.log, notes=(*evidence.log.notes, *notes[:3]))
        return replace(evidence, log=log)
    scripts = _Scripts(sorter.jobs)
    if dialect := scripts.dialect_of(outcomes):
        outcomes = [replace(one, scheduler=dialect) for one in outcomes]

    def rerun_of(group: Sequence[Outcome]) -> str | None:
        return workflows.rerun(group) or scripts.resubmission(group)

    more = [f"{len(notes) - 3:,} more could not be read."] if notes[3:] else []
    whole = GroupedEvidence(
        "", "", {}, title=workflows.title, noun="task" if workflows.runs else "job"
    )
    whole = replace(
        whole, notes=(*(x for run in workflows.runs for x in run.notes), *notes[:3], *more)
    )
    return grouped(whole, outcomes, lambda one: sorter.evidence(one.id), rerun_of)


def _ended_at(job: LoggedJob) -> float | None:
    with contextlib.suppress(OSError):
        return max(map(os.path.getmtime, job.files or filter(None, [job.record])), default=None)
    return None


class _Scripts:
    """The job script that lies near an array's logs, if only one does."""

    def __init__(self, jobs: dict[str, LoggedJob]) -> None:
        self._jobs = jobs
        self._near: dict[str, tuple[str, Dialect] | None] = {}

    def dialect_of(self, outcomes: Sequence[Outcome]) -> Dialect | None:
        job = self._jobs[next((one for one in outcomes if one.has_failed), outcomes[0]).id]
        name = os.path.basename(next(iter(job.files), ""))
        by_name = (dialect for dialect in script_dialects() if name.startswith(f"{dialect}-"))
        return next(by_name, None) or ((script := self._script_of(job)) and script[1]) or None

    def resubmission(self, group: Sequence[Outcome]) -> str | None:
        jobs = [self._jobs[one.id] for one in group]
        tasks = [_TASK_IN_NAME.search(job.id) for job in jobs]
        arrays = {task and task[1] for task in tasks}
        script = self._script_of(jobs[0])
        if None in arrays or len(arrays) > 1 or not script:
            return None
        if (command := describe(script[1]).resubmission) is None:
            return None
        folder, name = os.path.split(script[0])
        indices = sorted({int(task[2]) for task in tasks if task})
        submit = command(indices, shlex.quote(f"./{name}" if name.startswith("-") else name))
        return from_folder(folder, submit)

    def _script_of(self, job: LoggedJob) -> tuple[str, Dialect] | None:
        if not job.files or job.title:
            return None
        folder = os.path.dirname(job.files[0]) or "."
        if folder not in self._near:
            found = _scripts_in(folder) or _scripts_in(os.path.normpath(f"{folder}/.."))
            self._near[folder] = found[0] if len(found) == 1 else None
        return self._near[folder]


def _scripts_in(folder: str) -> list[tuple[str, Dialect]]:
    found = []
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        named = (x for x in entries if x.name.endswith(_SCRIPT_ENDINGS) or "." not in x.name)
        for entry in islice((x for x in named if x.is_file()), _MOST_SCRIPTS):
            with contextlib.suppress(OSError), open(entry.path, errors="replace") as file:
                text = "\n" + file.read(4 * KIB)
                rules = script_dialects().items()
                found += [(entry.path, name) for name, one in rules if f"\n{one.prefix} " in text]
    return found

"""Finds which workflow engine, if any, left a folder or a log."""

from collections.abc import Sequence

from jobwise.investigate.logs.jobs import LoggedJob
from jobwise.investigate.workflows import cromwell, nextflow, snakemake, submitit
from jobwise.investigate.workflows.run import WorkflowRun, read_text
from jobwise.model.failure.outcomes import Outcome
from jobwise.model.units import KIB, MIB

_IN_FOLDER = (nextflow.in_folder, snakemake.in_folder, cromwell.in_folder, submitit.in_folder)
_LOOKED_AT = 4 * MIB


class Workflows:
    """The runs that have been found so far."""

    def __init__(self) -> None:
        self.runs: list[WorkflowRun] = []
        self._origins: dict[str, tuple[WorkflowRun, str]] = {}  # by id: its run, and its id there

    @property
    def title(self) -> str | None:
        engines = list(dict.fromkeys(run.engine for run in self.runs))
        return " and ".join(engines) or None

    def in_folder(self, folder: str, names: Sequence[str]) -> list[LoggedJob] | None:
        run = next(filter(None, (read(folder, names) for read in _IN_FOLDER)), None)
        return run and self._taken(run, folder)

    def in_log(self, path: str) -> list[LoggedJob] | None:
        """None unless a task has failed: the log may be of a job that failed in another way."""
        start = read_text(path, _LOOKED_AT)
        for engine in (nextflow, snakemake, cromwell):
            if any(mark in start for mark in engine.MARKS):
                run = engine.in_log(path, start if len(start) < _LOOKED_AT else read_text(path))
                is_its_own = engine is nextflow and engine.MARKS[0] in start[:KIB]
                failed = (x for x in run.tasks if x.state != "completed" and x.id != engine.ENGINE)
                if any(failed) or (is_its_own and run.tasks):
                    return self._taken(run, path)
        return None

    def rerun(self, group: Sequence[Outcome]) -> str | None:
        by_run: dict[int, tuple[WorkflowRun, list[str]]] = {}
        for run, own_id in filter(None, (self._origins.get(one.id) for one in group)):
            by_run.setdefault(id(run), (run, []))[1].append(own_id)
        return "; ".join(filter(None, (run.rerun(ids) for run, ids in by_run.values()))) or None

    def _taken(self, run: WorkflowRun, place: str) -> list[LoggedJob]:
        self.runs.append(run)
        tasks = []
        for task in run.tasks:
            name = f"{task.id} in {place}" if task.id in self._origins else task.id
            self._origins[name] = run, task.id
            tasks.append(task._replace(id=name))
        return tasks

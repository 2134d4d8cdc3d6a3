"""Finds jobs and attempts in steps, none of which takes longer for a long history."""

import sqlite3
from collections.abc import Collection
from typing import NamedTuple

from jobwise.model.base import Value
from jobwise.model.failure.evidence import Step, Usage
from jobwise.model.failure.outcomes import AttemptSummary, card_on
from jobwise.model.pool.queue import FINISHED
from jobwise.store.packing import unpack

JOBS_PER_STEP = 2000
_UNFINISHED = ("pending", "held", "running")


class Filter(NamedTuple):
    """Conditions on jobs. A job must meet every one that is given."""

    states: Collection[str] = ()
    task_states: Collection[str] = ()  # any of its tasks is in one of them
    name: str | None = None
    user: str | None = None
    ended_before: float | None = None
    not_ended_before: float | None = None
    or_newer_than: int | None = None  # jobs with a higher id meet `not_ended_before` too
    is_flawed: bool = False  # it has not completed, or has with a hidden crash


class Found(NamedTuple):
    jobs: list[int]  # oldest first
    next_job: int | None  # where to go on; None at the end


class _StepOutline(Value, frozen=True):
    """The few fields of a stored `Step` that a summary needs."""

    node: str
    ended_at: float | None = None
    exit_code: int | None = None
    signal: int | None = None
    cards: tuple[str, ...] = ()


class Search:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._db = database

    def jobs(self, wanted: Filter, start: int) -> Found:
        """The jobs that match, among the next few from that id."""
        rows = self._db.execute(
            f"SELECT id, {_condition(wanted)} FROM jobs JOIN specs ON specs.job = id"
            f" WHERE id IN ({_candidates(wanted)} ORDER BY 1 LIMIT :most) ORDER BY id",
            wanted._asdict()
            | {"start": start, "most": JOBS_PER_STEP}
            | {f"state{n}": state for n, state in enumerate((*wanted.states, *wanted.task_states))},
        ).fetchall()
        next_job = rows[-1][0] + 1 if len(rows) == JOBS_PER_STEP else None
        return Found([job for job, matches in rows if matches], next_job)

    def nodes_of(self, dag: int, start: int, limit: int) -> list[int]:
        """The first of a DAG's jobs from that id. Only its owner's count."""
        rows = self._db.execute(
            "SELECT id FROM specs JOIN jobs ON id = specs.job WHERE node_of = :dag"
            " AND specs.job >= :start AND +user = (SELECT user FROM specs WHERE job = :dag)"
            " ORDER BY specs.job LIMIT :most",
            {"dag": dag, "start": start, "most": limit},
        )
        return [found for (found,) in rows]

    def latest_outside_dags(self, limit: int) -> list[int]:
        """Those that are no nodes, and the nodes of DAGs that have been removed."""
        dags = self._db.execute(
            "WITH RECURSIVE dags(dag) AS (SELECT max(node_of) FROM specs UNION ALL"
            " SELECT (SELECT max(node_of) FROM specs WHERE node_of < dag) FROM dags WHERE dag"
            " LIMIT ?) SELECT dag FROM dags WHERE dag AND dag NOT IN (SELECT id FROM jobs)",
            (limit,),
        )
        found: list[int] = []
        for (dag,) in (*dags, (0,)):
            rows = self._db.execute(
                "SELECT id FROM specs JOIN jobs ON id = specs.job WHERE node_of = ?"
                " ORDER BY specs.job DESC LIMIT ?",
                (dag, limit - len(found) if dag else limit),
            )
            found += (job for (job,) in rows)
        return found

    def completed_before(self, job: int, limit: int) -> list[int]:
        """The completed jobs among the latest earlier ones of that name and owner, newest first."""
        rows = self._db.execute(
            "SELECT id FROM jobs WHERE state = 'completed' AND id IN ("
            " SELECT other.job FROM specs AS own JOIN specs AS other USING (name, user)"
            " WHERE own.job = :job AND other.job < :job ORDER BY 1 DESC LIMIT :most"
            ") ORDER BY id DESC",
            {"job": job, "most": limit},
        )
        return [found for (found,) in rows]

    def tried(self, job: int, start: int, limit: int) -> list[int]:
        """The first positions from `start` that have had an attempt."""
        rows = self._db.execute(
            "SELECT DISTINCT position FROM attempts WHERE job = ? AND position >= ?"
            " ORDER BY position LIMIT ?",
            (job, start, limit),
        )
        return [position for (position,) in rows]

    def latest_steps(self, job: int, span: range, limit: int) -> dict[int, Step]:
        """For each task that has started, the first step of its latest attempt."""
        rows = self._db.execute(
            "SELECT position, max(lease), steps FROM attempts WHERE job = ? AND position >= ?"
            " AND position < ? GROUP BY position ORDER BY position LIMIT ?",
            (job, span.start, span.stop, limit),
        )
        return {position: unpack(data, tuple[Step, ...])[0] for position, _, data in rows}

    def summaries(self, job: int, span: range) -> dict[int, list[tuple[AttemptSummary, str]]]:
        """For each task that has started, its attempts in order, each with its reason."""
        found: dict[int, list[tuple[AttemptSummary, str]]] = {}
        for position, state, cause, reason, started_at, cpu, memory, data in self._db.execute(
            "SELECT position, state, cause, place, started_at, cpu_seconds, peak_memory, steps"
            " FROM attempts WHERE job = ? AND position >= ? AND position < ?"
            " ORDER BY position, lease",
            (job, span.start, span.stop),
        ):
            first, *_ = steps = unpack(data, list[_StepOutline])
            nodes = tuple(dict.fromkeys(step.node for step in steps if step.node))
            cards = tuple(card_on(step.node, card) for step in steps for card in step.cards)
            ending = first.ended_at, first.exit_code, first.signal
            summary = AttemptSummary(state, cause, nodes, cards, started_at, *ending, cpu, memory)
            found.setdefault(position, []).append((summary, reason or ""))
        return found

    def largest_usage(self, job: int, span: range, so_far: Usage) -> Usage:
        cpu, memory = self._db.execute(
            "SELECT max(cpu_seconds), max(peak_memory) FROM attempts"
            " WHERE job = ? AND position >= ? AND position < ?",
            (job, span.start, span.stop),
        ).fetchone()
        return Usage(
            max((one for one in (cpu, so_far.cpu_seconds) if one is not None), default=None),
            max((one for one in (memory, so_far.peak_memory) if one is not None), default=None),
        )


def _candidates(wanted: Filter) -> str:
    """A query that an index answers, for the ids that may match."""
    states = wanted.states or wanted.task_states
    if states and set(states).isdisjoint(FINISHED):
        return f"SELECT id FROM jobs WHERE state IN {_UNFINISHED} AND id >= :start"
    for column in ("name", "user"):
        if getattr(wanted, column) is not None:
            return (
                "SELECT specs.job FROM specs JOIN jobs ON id = specs.job"
                f" WHERE {column} = :{column} AND specs.job >= :start"
            )
    return "SELECT id FROM jobs WHERE id >= :start"


def _condition(wanted: Filter) -> str:
    marks = [f":state{n}" for n in range(len(wanted.states) + len(wanted.task_states))]
    of_job, of_tasks = marks[: len(wanted.states)], marks[len(wanted.states) :]
    conditions = (
        " OR ".join(f"state = {mark}" for mark in of_job) or "1",
        " OR ".join(f"instr(task_states, {mark})" for mark in of_tasks) or "1",
        ":name IS NULL OR name = :name",
        ":user IS NULL OR user = :user",
        ":ended_before IS NULL OR ended_at < :ended_before",
        ":not_ended_before IS NULL OR ended_at IS NULL OR ended_at >= :not_ended_before"
        " OR id > :or_newer_than",
        "NOT :is_flawed OR troubled OR state != 'completed'",
    )
    return " AND ".join(f"({one})" for one in conditions)

"""Runs a failed job's command here, in mixes of this shell's context and the job's.

Each run is recorded and diagnosed like a job, so a crash that a script hides still counts as a
failure, and nothing that a run starts outlives it.
"""

import contextlib
import os
import tempfile
from collections.abc import Callable

from msgspec.structs import replace

from jobwise.diagnosis.engine import diagnose
from jobwise.execution.launch import Launch
from jobwise.execution.standalone import run_alone
from jobwise.execution.stdio.streams import FileStreams
from jobwise.investigate.bisect.plan import BisectPlan
from jobwise.investigate.bisect.scratch import outermost, redirected, scratch_copy
from jobwise.investigate.bisect.search import PASSED, TIMED_OUT, Mix, Result, Verdict, search
from jobwise.investigate.scripts import secrets_of
from jobwise.model.base import Value
from jobwise.model.failure.evidence import Evidence, Step
from jobwise.model.job.context import Difference
from jobwise.model.job.spec import Resources
from jobwise.model.text import as_text
from jobwise.model.units import format_duration

# One wild write can end in any of these, so they count as the same failure.
_CRASHES = frozenset(
    {"null-dereference", "invalid-memory-access", "heap-corruption", "bus-error", "aborted"}
)


class Trial(Value, frozen=True):
    number: int
    mix: Mix
    outcome: str  # what the search compares
    described: str  # such as "failed (null-dereference at halo.c:88)"
    seconds: float


class Bisection(Value, frozen=True):
    verdict: Verdict
    summary: str
    differences: tuple[Difference, ...] = ()
    notes: tuple[str, ...] = ()
    runs: int = 0


def bisect(plan: BisectPlan, *, scratch: bool, on_run: Callable[[Trial], None]) -> Bisection:
    """Runs the search. A signal raises KeyboardInterrupt, once the run's processes have gone."""
    runs: list[Trial] = []
    refused: dict[str, None] = {}

    def run(mix: Mix) -> str:
        step, resources = _trial(plan, mix, scratch)
        if step.stop and step.stop.reason == "cancelled":
            raise KeyboardInterrupt
        refused.update(dict.fromkeys(step.refused_limits))
        outcome, described = _judged(Evidence(resources=resources, steps=(step,)))
        seconds = (step.ended_at or 0) - (step.started_at or 0)
        shown = secrets_of(plan.evidence, step).hide(described)
        runs.append(Trial(len(runs) + 1, mix, outcome, shown, seconds))
        on_run(runs[-1])
        return outcome

    result = search(len(plan.candidates), run, rescue=plan.directory)
    notes = [*_notes(plan, result, runs, scratch)]
    if refused:
        notes.append(f"This shell may not raise these limits to the job's: {', '.join(refused)}.")
    found = Bisection(
        result.verdict,
        _summary(plan, result, runs),
        tuple(plan.candidates[position].difference for position in result.culprits),
        tuple(notes),
        len(runs),
    )
    return secrets_of(plan.evidence, plan.shell).hide_in(found)


def _trial(plan: BisectPlan, mix: Mix, scratch: bool) -> tuple[Step, Resources]:
    with contextlib.ExitStack() as cleanup:
        folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix=b"jobwise-bisect-"))
        output = os.path.join(folder, b"output")
        launch = replace(plan.launch(mix, folder), snapshot_folder=os.fsdecode(folder))
        if scratch:
            for directory in outermost(plan.directories):
                copy = cleanup.enter_context(scratch_copy(directory))
                launch = _moved(launch, directory, copy)
        step = run_alone(launch, FileStreams(stdout=output, stderr=output))
        return step, Resources(memory=launch.memory_limit, time_limit=launch.time_limit)


def _moved(launch: Launch, directory: bytes, copy: bytes) -> Launch:
    return replace(
        launch,
        argv=tuple(redirected(word, directory, copy) for word in launch.argv),
        cwd=redirected(launch.cwd, directory, copy),
        env={name: redirected(value, directory, copy) for name, value in launch.env.items()},
    )


def _judged(evidence: Evidence) -> tuple[str, str]:
    diagnosis, step = diagnose(evidence), evidence.steps[0]
    cause = diagnosis.cause
    if cause == "ok":
        return PASSED, "worked"
    if cause in ("time-limit", "hang"):
        return TIMED_OUT, "was still running at the time limit"
    if cause == "nonzero-exit":
        return f"exit {step.exit_code}", f"failed (exit status {step.exit_code})"
    place = f" at {diagnosis.place}" if diagnosis.place else ""
    return "crash" if cause in _CRASHES else cause, f"failed ({cause}{place})"


def _summary(plan: BisectPlan, result: Result, runs: list[Trial]) -> str:
    match result.verdict:
        case "found" if len(result.culprits) == 1:
            return "This difference makes it fail:"
        case "found":
            return f"These {len(result.culprits)} differences make it fail, but only together:"
        case "both":
            shell = next(run for run in runs if not run.mix)
            how = runs[0].described
            if shell.described != how:
                how += f" in the job's and {shell.described} in this shell's"
            return f"It fails in both contexts, so no difference can be blamed: it {how}."
        case "neither":
            return "It fails in neither context: here it works with all of the job's settings too."
        case "shell-only":
            return "It works in the job's context, and fails only in this shell's."
        case "too-slow":
            return f"It did not end within {format_duration(plan.time_limit)} in either context."
        case "unrepeatable":
            return "The failure is not repeatable: runs with the same settings ended differently."


def _notes(plan: BisectPlan, result: Result, runs: list[Trial], scratch: bool) -> list[str]:
    notes = []
    limit = format_duration(plan.time_limit)
    if result.verdict == "found":
        recorded, described = _judged(plan.evidence)
        if recorded != runs[0].outcome:
            notes.append(
                f"Here it {runs[0].described}, whereas the job {described}: "
                "this may not be the same failure."
            )
        if any(
            run.outcome == TIMED_OUT != runs[0].outcome for run in runs if run.mix == result.kept
        ):
            notes.append(
                f"In this shell's context it was still running after {limit}, which "
                "counted as working."
            )
    if result.kept:
        notes.append(f"It does not work from this directory, so it ran in {as_text(plan.job.cwd)}.")
    if any(run.outcome == TIMED_OUT for run in runs) and result.verdict != "found":
        notes.append(f"Some runs were stopped after {limit}; --time gives them longer.")
    match result.verdict:
        case "both" if scratch:
            notes.append("In a scratch copy, paths that lead out through .. do not work.")
        case "both":
            notes.append("Run bisect from the very shell in which the command works.")
            notes.append("If it works here by hand: these runs have no terminal and no input.")
        case "neither":
            notes.append(
                "Look at what bisect cannot vary: the machine, the input, files that have changed "
                "since, other jobs, or chance."
            )
        case "unrepeatable":
            notes.append("Suspect a race, uninitialised memory or a random seed.")
            if not scratch:
                notes.append("If one run's files disturb the next, --scratch keeps them apart.")
    return notes

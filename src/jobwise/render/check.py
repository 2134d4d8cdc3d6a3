"""What a job file asks for, and what is wrong with it."""

import os
from typing import Any

from jobwise.dialects.description import describe
from jobwise.dialects.patterns import rewrite
from jobwise.dialects.runtime import output_patterns
from jobwise.model.job.jobfile import JobFile, Problem
from jobwise.model.job.spec import DISCARD, Dependency, JobSpec
from jobwise.model.text import as_text, command_text, counted, one_line
from jobwise.model.units import MIB, format_duration, format_size


def check_json(file: JobFile) -> dict[str, Any]:
    """The result as JSON. `warnings` holds the notes too; `problems` tells them apart."""
    spec, resources = file.spec, file.spec.resources
    gpus = None if resources.gpus_per_rank and not resources.gpus else resources.gpus
    return {
        "dialect": spec.dialect,
        "tasks": (len(spec.array) if spec.array else 1) if file.counted else None,
        "name": spec.name if file.named else None,
        "nodes": resources.nodes,
        "total_cpus": resources.total_cpus,
        "gpus_per_node": gpus,
        "time_limit_s": resources.time_limit and round(resources.time_limit),
        "memory_mib_per_node": resources.memory and -(-resources.memory // MIB),
        "warnings": [str(problem) for problem in file.problems if problem.severity != "error"],
        "errors": [str(problem) for problem in file.errors],
        "problems": [
            {"severity": problem.severity, "line": problem.line, "message": problem.message}
            for problem in file.problems
        ],
    }


def problem_line(file: JobFile, problem: Problem) -> str:
    where = f"{file.path}, line {problem.line}" if problem.line else file.path
    return one_line(f"{where}: {problem.severity}: {problem.message}")


def check_text(file: JobFile) -> str:
    spec = file.spec
    kind = f"a job file for {describe(spec.dialect).title}" if spec.dialect else "a plain script"
    rows = [f"  {label:<12}{one_line(value)}" for label, value in _rows(file) if value]
    problems = [problem_line(file, problem) for problem in file.problems]
    if file.errors:
        verdict = f"It cannot be submitted: {counted(len(file.errors), 'error')}."
    else:
        warnings = f", with {counted(len(file.warnings), 'warning')}" if file.warnings else ""
        verdict = f"It can be submitted{warnings}."
    blocks = [[f"{one_line(file.path)} is {kind}."], rows, problems, [verdict]]
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _rows(file: JobFile) -> list[tuple[str, str | None]]:
    spec, resources = file.spec, file.spec.resources
    tasks = f"{len(spec.array):,}" if spec.array else None
    if spec.array and spec.array.limit:
        tasks = f"{tasks}, at most {spec.array.limit:,} at once"
    cpus = f"{resources.total_cpus:,}"
    if resources.ranks:
        where = counted(resources.nodes, "node") if resources.nodes else "any number of nodes"
        cpus += f", for {counted(resources.ranks, 'rank')} on {where}"
    memory = "no limit"
    if size := resources.memory or resources.memory_per_cpu:
        memory = format_size(size) + (" on each node" if resources.memory else " for each CPU")
    gpus = f"{resources.gpus:g} on each node" if resources.gpus else None
    if not gpus and resources.gpus_per_rank:
        gpus = f"{resources.gpus_per_rank} for each rank"
    stdout, stderr = output_patterns(spec)
    scratch = spec.condor and spec.condor.transfer and spec.condor.transfer.always
    return [
        ("Name", spec.name),
        ("Command", None if spec.script else command_text(spec.argv)),
        ("Tasks", tasks if file.counted else "not known yet"),
        ("CPUs", cpus),
        ("GPUs", gpus),
        ("Memory", memory),
        ("Time", format_duration(resources.time_limit) if resources.time_limit else "no limit"),
        ("Starts in", ("a scratch directory, from " if scratch else "") + as_text(spec.cwd)),
        ("Variables", _variables(spec)),
        ("Output", _stream(stdout, spec)),
        ("Errors", "with the output" if stderr == stdout != DISCARD else _stream(stderr, spec)),
        ("Waits for", ", ".join(map(_dependency, spec.after))),
    ]


def _variables(spec: JobSpec) -> str | None:
    if not spec.exports:
        return None
    names = ", ".join(map(as_text, (*spec.exports.copied, *spec.exports.assigned)))
    base = "all of this shell's" if spec.exports.everything else "a minimal set"
    return f"{base}, and {names}" if names else base


def _stream(pattern: bytes | None, spec: JobSpec) -> str | None:
    if pattern is None or pattern == DISCARD:
        return "discarded" if pattern else None
    words = {"j": "<job>", "a": "<index>", "J": "<task>" if spec.array else "<job>"}
    words |= {"x": spec.name, "u": "<user>", "N": "<node>"}
    return as_text(os.fsencode(rewrite(os.fsdecode(pattern), str, lambda letter, _: words[letter])))


def _dependency(wanted: Dependency) -> str:
    task = "" if wanted.index is None else f".{wanted.index}"
    return f"{wanted.name or wanted.job}{task} to have {wanted.until}"

"""Reads a job file for submission."""

import os
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from jobwise.client.options import (
    Options,
    Submission,
    with_options,
    with_quoting,
    working_directory,
)
from jobwise.client.preflight import container_warnings
from jobwise.context.capture import capture
from jobwise.dialects.description import describe
from jobwise.dialects.patterns import literal
from jobwise.dialects.read import is_dag_file, read_file
from jobwise.investigate.check import check
from jobwise.model.errors import InvalidRequest
from jobwise.model.job.jobfile import DIALECTS
from jobwise.model.job.spec import Dialect, JobSpec


def file_spec(
    path: str,
    arguments: Sequence[str],
    dialect: Dialect | None,
    options: Options,
    environment: Mapping[bytes, bytes],
    *,
    attach: str | None = None,
    fit: bool = False,
) -> tuple[Submission, list[str]]:
    """The spec in a job file, with the warnings that `check` would give."""
    if dialect not in (None, *DIALECTS):
        raise InvalidRequest(f"{dialect!r} is none of {', '.join(DIALECTS)}.")
    if options.get("mpi"):
        raise InvalidRequest("--mpi is for a command.", "In a job file, call mpirun itself.")
    here, env = working_directory(), dict(environment)
    if dialect in (None, "htcondor") and is_dag_file(path):
        from jobwise.client.dags.ledger import refuse_if_running
        from jobwise.client.dags.specs import dag_spec, warnings_about
        from jobwise.dialects.htcondor.dag_file import read_dag

        if fit:
            raise InvalidRequest("--fit is for one job's file, not for a DAG.")
        if arguments:
            raise InvalidRequest("A DAG takes no arguments.", "Options come before the file.")
        shell = capture((), here, env)
        found = list(warnings_about(read_dag(path, os.fsdecode(here)), shell, options.get("on")))
        refuse_if_running(path)
        return (replace(dag_spec(path, shell, options), attach=attach), ()), found
    file = read_file(
        path, capture((), here, env), dialect=dialect, arguments=arguments, run_commands=True
    ).submitted_with(options)
    spec = file.accepted()
    if spec.condor and any(map(options.get, ("array", "items", "each", "rows"))):
        raise InvalidRequest("An HTCondor file has its own tasks.", "Change its `queue` line.")
    if not spec.script:  # so that `why` can say where this shell finds the program's libraries
        spec = replace(spec, submitter=capture(spec.argv, here, env))
    spec, items = _overridden(replace(spec, attach=attach), options)
    warnings = []
    if fit:
        from jobwise.client.fitting import fixed_ranks, shrunk

        spec, changes = shrunk(spec)
        warnings += [f"To fit here, it runs with {'; '.join(changes)}."] if changes else []
        warnings += fixed_ranks(spec)
    file = check(replace(file, spec=with_quoting(spec, items)))
    warnings += [file.locate(problem) for problem in file.warnings]
    if not spec.site.on:
        warnings += container_warnings(spec)
    return (file.accepted(), items), warnings


def _overridden(asked: JobSpec, options: Options) -> Submission:
    """Options mean what they do for a command, whatever the dialect's defaults."""
    spec, items = with_options(asked, options)
    # A path that was typed starts here, though a PBS or Grid Engine job starts at home.
    start = b"" if options.get("cwd") else os.fsencode(literal(os.fsdecode(spec.submitter.cwd)))
    if options.get("error") and spec.stderr:
        spec = replace(spec, stderr=os.path.join(start, spec.stderr))
    if options.get("output") and spec.stdout:
        joined = spec.join_streams or not (spec.stderr or spec.attach)
        spec = replace(spec, stdout=os.path.join(start, spec.stdout), join_streams=joined)
    threads, old = b"OMP_NUM_THREADS", asked.resources
    sets_threads = spec.dialect and describe(spec.dialect).sets_thread_count
    follows_chunk = sets_threads and spec.env.get(threads) == b"%d" % old.cpus
    if follows_chunk and threads.decode() not in (options.get("env") or {}):
        spec = replace(spec, env=spec.env | {threads: b"%d" % spec.resources.cpus})
    return spec, items

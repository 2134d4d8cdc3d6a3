"""`jobwise submit`."""

from typing import Any

import click

from jobwise.cli.jobs.options import TAKES_A_COMMAND, TakesAJob, job_options, spec_from
from jobwise.cli.targets import open_pool
from jobwise.cli.terminal import json_option, print_json, warn
from jobwise.client.preflight import misfit_text


@click.command("submit", cls=TakesAJob, context_settings=TAKES_A_COMMAND)
@job_options
@json_option
def command(as_json: bool, **flags: Any) -> None:
    """Queue a command or a job file, and print its id.

    A command's output goes to jobwise-ID.out, in the directory where it starts. A file may be for
    HTCondor, PBS, Grid Engine, LSF or Slurm, and options, which come before it, override its
    directives.

    \b
    Examples:
      jobwise submit --cpus 4 --memory 8G --time 2h -- ./heat mesh.h5
      jobwise submit --array 1-100%4 -- python fit.py --seed {index}
      jobwise submit --each lr=0.1,0.01 -- python train.py --lr {lr}
      jobwise submit --ranks 4 --mpi -- ./solver
      jobwise submit train.sbatch
    """
    submission, warnings = spec_from(flags)
    pool, spec = open_pool(), submission[0]
    answer = pool.submit(*submission)
    if answer.unsatisfiable:
        warnings.append(misfit_text(answer.unsatisfiable))
    elif spec.condor and spec.condor.requirements and not spec.site.on:
        from jobwise.client.fitting import unmet_requirements

        if detail := unmet_requirements(spec, pool.try_out(spec)):
            warnings.append(f"The job can never start: {detail}.")
    for warning in (*warnings, *answer.warnings):
        warn(warning)
    if as_json:
        print_json({"id": str(answer.job)})
    else:
        print(answer.job)

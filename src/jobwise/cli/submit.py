"""`jobwise submit`."""

from typing import Any

import click

from jobwise.cli.job_options import TAKES_A_COMMAND, job_options, spec_from
from jobwise.cli.targets import open_pool
from jobwise.cli.terminal import json_option, print_json, warn
from jobwise.client.preflight import preflight


@click.command("submit", context_settings=TAKES_A_COMMAND)
@job_options
@json_option
def command(as_json: bool, **flags: Any) -> None:
    """Queue a command, and print its id.

    Its output goes to jobwise-ID.out, in the directory where it starts.

    \b
    Examples:
      jobwise submit --cpus 4 --memory 8G --time 2h -- ./heat mesh.h5
      jobwise submit --array 1-100%4 -- python fit.py --seed {index}
      jobwise submit --ranks 4 -- mpirun ./solver
    """
    spec, items = spec_from(flags)
    warnings = preflight(spec)
    answer = open_pool().submit(spec, items)
    if answer.unsatisfiable:
        from jobwise.investigate.explain import misfit_text

        warnings.append(misfit_text(spec, answer.unsatisfiable))
    for warning in warnings:
        warn(warning)
    if as_json:
        print_json({"id": str(answer.job)})
    else:
        print(answer.job)

"""`jobwise check` and `convert`: what a job file asks for, and the same in another dialect."""

import click
from msgspec.structs import replace

from jobwise.cli.terminal import dialect_option, json_option, print_json
from jobwise.model.errors import InvalidRequest
from jobwise.model.job.jobfile import DIALECTS
from jobwise.model.job.spec import Dialect
from jobwise.model.text import as_text, counted, one_line


@click.command("check")
@click.argument("file", type=click.Path())
@click.argument("arguments", nargs=-1, metavar="[ARG]...")
@dialect_option
@click.option("--on", metavar="SITE", help="Ask that cluster, not the pool, whether it would run.")
@click.option("--graph", is_flag=True, help="For a DAG: print it for Graphviz's `dot`.")
@json_option
def check(
    file: str,
    arguments: tuple[str, ...],
    dialect: Dialect | None,
    on: str | None,
    graph: bool,
    as_json: bool,
) -> None:
    """Show what a job file asks for, and what would go wrong.

    Nothing is run. The exit status is 1 if the file cannot be submitted.

    \b
    Examples:
      jobwise check train.sbatch
      jobwise check --on slurm train.sbatch
    """
    from jobwise.client.fitting import at_site, in_the_pool
    from jobwise.dialects.read import is_dag_file, read_file
    from jobwise.investigate.check import check, this_shell
    from jobwise.model.secrets.hiding import hidden
    from jobwise.render.check import check_json, check_text

    if dialect in (None, "htcondor") and is_dag_file(file):
        if on:
            raise click.UsageError(
                "--on is for one job's file. Check the files of the DAG's nodes."
            )
        _check_dag(file, graph, as_json)
        return
    if graph:
        raise click.UsageError("--graph is for a DAG.")
    read = read_file(file, this_shell(), dialect=dialect, arguments=arguments)
    read = read.submitted_with({"on": on})
    spec = replace(read.spec, site=replace(read.spec.site, on=on))
    checked = check(replace(read, spec=spec))
    is_unclear = read.errors and (on or spec.condor)
    more = () if is_unclear else at_site(spec) if on else in_the_pool(read)
    checked = hidden(replace(checked, problems=(*checked.problems, *more)))
    if as_json:
        print_json(check_json(checked))
    else:
        print(check_text(checked))
    if checked.errors:
        raise click.exceptions.Exit(1)


def _check_dag(file: str, graph: bool, as_json: bool) -> None:
    from jobwise.client.dags.specs import warnings_about
    from jobwise.dialects.htcondor.dag_file import read_dag
    from jobwise.investigate.check import this_shell

    try:
        dag = read_dag(file, ".")
    except InvalidRequest as error:
        problems, nodes = [("error", str(error))], 0
    else:
        problems, nodes = (
            [("warning", text) for text in warnings_about(dag, this_shell())],
            len(dag.named),
        )
        problems += [("note", text) for text in dag.notes]
    if as_json:
        found = [{"severity": severity, "message": text} for severity, text in problems]
        print_json({"dialect": "htcondor", "nodes": nodes, "problems": found})
    elif graph and nodes:
        print("\n".join(map(one_line, dag.as_dot())))
    else:
        lines = [f"{file} is a DAG of {counted(nodes, 'node')}."] if nodes else []
        print("\n".join(map(one_line, [*lines, *(": ".join(one) for one in problems)])))
    if not nodes:
        raise click.exceptions.Exit(1)


@click.command("convert")
@click.argument("file", type=click.Path())
@click.argument("arguments", nargs=-1, metavar="[ARG]...")
@click.option(
    "--to", "target", type=click.Choice(DIALECTS), required=True, help="The dialect to write."
)
@dialect_option
@json_option
def convert(
    file: str, arguments: tuple[str, ...], target: Dialect, dialect: Dialect | None, as_json: bool
) -> None:
    """Write a job file for another scheduler.

    The new file goes to stdout. What it cannot express, and the variables in the script that need
    attention, go to stderr. Nothing is run. The exit status is 1 if FILE has errors.

    \b
    Example:
      jobwise convert relax.pbs --to slurm > relax.sbatch
    """
    from jobwise.dialects.read import read_file
    from jobwise.dialects.write import convert
    from jobwise.investigate.check import this_shell
    from jobwise.model.secrets.hiding import Secrets
    from jobwise.render.check import problem_line

    job_file = read_file(file, this_shell(), dialect=dialect, arguments=arguments)
    secrets = Secrets(job_file)
    if job_file.errors:
        for error in job_file.errors:
            click.echo(secrets.hide(problem_line(job_file, error)), err=True)
        raise click.exceptions.Exit(1)
    written = convert(job_file, target)
    # The new file is to be run, so it keeps its secrets. The remarks on it do not.
    losses, variables = secrets.hide_in((written.losses, written.variables))
    if as_json:
        lists = {"losses": losses, "variables": variables}
        print_json({"dialect": target, "text": as_text(written.text), **lists})
        return
    click.echo(written.text, nl=False)
    for title, lines in (("Not the same", losses), ("In the script", variables)):
        if lines:
            click.echo("\n  ".join([f"{title}:", *lines]), err=True)

"""`jobwise check`: what a job file asks for, and what would go wrong."""

import click

from jobwise.cli.terminal import dialect_option, json_option, print_json
from jobwise.model.job.spec import Dialect


@click.command("check")
@click.argument("file", type=click.Path())
@click.argument("arguments", nargs=-1, metavar="[ARG]...")
@dialect_option
@json_option
def command(file: str, arguments: tuple[str, ...], dialect: Dialect | None, as_json: bool) -> None:
    """Show what a job file asks for, and what would go wrong.

    Nothing is run. The exit status is 1 if the file cannot be submitted.

    \b
    Example:
      jobwise check train.sbatch
    """
    from jobwise.dialects.read import read_file
    from jobwise.investigate.check import check, this_shell
    from jobwise.model.secrets.hiding import hidden
    from jobwise.render.check import check_json, check_text

    checked = check(read_file(file, this_shell(), dialect=dialect, arguments=arguments))
    checked = hidden(checked)
    if as_json:
        print_json(check_json(checked))
    else:
        print(check_text(checked))
    if checked.errors:
        raise click.exceptions.Exit(1)

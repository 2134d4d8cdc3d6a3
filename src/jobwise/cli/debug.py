"""`jobwise debug`."""

import os
import signal

import click

from jobwise.cli.targets import load_evidence
from jobwise.cli.terminal import warn
from jobwise.investigate.debug import gdb_session
from jobwise.model.errors import InvalidRequest
from jobwise.system import procfs


# Were -h an option, click would find it inside gdb's -batch.
@click.command(
    "debug", context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]}
)
@click.argument("target", metavar="ID|DIR")
@click.argument("arguments", metavar="[GDB_ARGUMENT]...", nargs=-1, type=click.UNPROCESSED)
@click.option(
    "--rank", type=click.IntRange(min=0), metavar="N", help="Open this MPI rank's snapshot."
)
def command(target: str, arguments: tuple[str, ...], rank: int | None) -> None:
    """Open the snapshot of a crash in gdb.

    The snapshot is a small core file: it has every thread's stack and the memory near it, but not
    the whole heap. Further arguments go to gdb, and the exit status is gdb's.

    \b
    Examples:
      jobwise debug 41
      jobwise debug 41 -batch -ex 'bt full'
    """
    if target == "-h":
        print(click.get_current_context().get_help())
        return
    session = gdb_session(load_evidence(target), rank=rank, arguments=arguments)
    for warning in session.warnings:
        warn(warning)
    # Without servers to ask, gdb neither stops to ask nor tells anybody what is being debugged.
    env = procfs.environment("self") | {b"DEBUGINFOD_URLS": b""}
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        os.execve(session.argv[0], session.argv, env)
    except OSError as error:
        raise InvalidRequest(f"Cannot start {session.argv[0]}: {error.strerror}.") from error

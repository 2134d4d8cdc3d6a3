"""`jobwise debug`."""

import os
import signal

import click

from jobwise.cli.targets import load_evidence, open_pool
from jobwise.cli.terminal import warn
from jobwise.investigate.debug import DebugSession, attaching_session, gdb_session, has_crashed
from jobwise.model.errors import InvalidRequest
from jobwise.model.ids import is_job_id, parse_job_id
from jobwise.system import procfs


# Were -h an option, click would find it inside gdb's -batch.
@click.command(
    "debug", context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]}
)
@click.argument("target", metavar="ID|DIR")
@click.argument("arguments", metavar="[GDB_ARGUMENT]...", nargs=-1, type=click.UNPROCESSED)
@click.option("--rank", type=click.IntRange(min=0), metavar="N", help="Open this MPI rank.")
@click.option("--pid", type=int, metavar="PID", help="Attach to this process of a running job.")
def command(target: str, arguments: tuple[str, ...], rank: int | None, pid: int | None) -> None:
    """Open a crash, or a running job, in gdb.

    A crash's snapshot is a small core file: it has every thread's stack and the memory near it, but
    not the whole heap. A running job goes on when you quit. Further arguments go to gdb, and the
    exit status is gdb's.

    \b
    Examples:
      jobwise debug 41
      jobwise debug 41 -batch -ex 'bt full'
    """
    if target == "-h":
        print(click.get_current_context().get_help())
        return
    session = _session(target, rank, pid, arguments)
    for warning in session.warnings:
        warn(warning)
    # Without servers to ask, gdb neither stops to ask nor tells anybody what is being debugged.
    env = procfs.environment("self") | {b"DEBUGINFOD_URLS": b""}
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        os.execve(session.argv[0], session.argv, env)
    except OSError as error:
        raise InvalidRequest(f"Cannot start {session.argv[0]}: {error.strerror}.") from error


def _session(
    target: str, rank: int | None, pid: int | None, arguments: tuple[str, ...]
) -> DebugSession:
    if is_job_id(target):
        pool, job = open_pool(), parse_job_id(target)
        evidence, status = pool.evidence(job, sample=pid is None), pool.show(job)
        if "running" in (status.counts or [status.state]) and (pid or not has_crashed(evidence)):
            return attaching_session(job, pool.home, rank=rank, pid=pid, arguments=arguments)
    else:
        evidence = load_evidence([target])
    if pid is not None:
        raise InvalidRequest(f"--pid is for a job that runs in the pool, and {target} is not one.")
    return gdb_session(evidence, rank=rank, arguments=arguments)

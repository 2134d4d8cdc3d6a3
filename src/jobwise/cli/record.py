"""`jobwise record`."""

import contextlib
import os
import shutil
import signal
import sys
import tempfile
import time

import click

from jobwise.cli.job_options import TAKES_A_COMMAND
from jobwise.cli.outcome import interrupted, is_harmless, report
from jobwise.cli.terminal import warn
from jobwise.client.exit_status import exit_status
from jobwise.client.options import working_directory
from jobwise.investigate.explain import explanation
from jobwise.investigate.records import write_record
from jobwise.model.errors import InvalidRequest
from jobwise.model.evidence import Evidence
from jobwise.model.secrets import Secrets
from jobwise.model.text import as_text, command_text
from jobwise.system import procfs


@click.command("record", context_settings=TAKES_A_COMMAND)
@click.option(
    "--dir",
    "folder",
    metavar="DIR",
    help="Keep the record here. [default: a new jobwise-record-* folder, if the command fails]",
)
@click.option("--wait-all", is_flag=True, help="Follow a daemon: wait for every process to end.")
@click.argument("words", metavar="-- COMMAND...", nargs=-1, type=click.UNPROCESSED)
def command(folder: str | None, wait_all: bool, words: tuple[str, ...]) -> int:
    """Run a command under the recorder, with no queue, and explain it if it fails.

    Use it in a shell, or inside another scheduler's job script. The exit status is the command's.

    \b
    Examples:
      jobwise record -- ./heat mesh.h5
      jobwise record --wait-all -- ./my-daemon
    """
    if sys.platform != "linux":
        raise InvalidRequest("Recording needs Linux.")
    from jobwise.execution.launch import Launch
    from jobwise.execution.postmortem import is_clean
    from jobwise.execution.relay import OwnStreams
    from jobwise.execution.standalone import run_alone

    if not words or not words[0]:
        raise click.UsageError("There is no command to run; put one after `--`.")
    argv, env, cwd = tuple(map(os.fsencode, words)), procfs.environment("self"), working_directory()
    place = _default_folder() if folder is None else _prepared(folder)
    os.umask(umask := os.umask(0))
    launch = Launch(
        argv,
        cwd,
        env,
        umask=umask,
        snapshot_folder=os.path.abspath(place),
        foreground=True,
        wait_all=wait_all,
    )
    # A scheduler's SIGTERM may reach us just after it has ended the job: keep the record first.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    step = run_alone(launch, OwnStreams())
    hide = Secrets(env).hide
    evidence = Evidence(
        folder=as_text(os.fsencode(place)),
        name=hide(as_text(os.path.basename(argv[0]))),
        argv=argv,
        command=command_text(argv, hide),
        steps=(step,),
    )
    diagnosis = None if is_clean(step) else explanation(evidence)
    cancelled = step.stop is not None
    harmless = not diagnosis or is_harmless(diagnosis)
    # Nothing here may change the exit status, not even a full disk or a closed stderr.
    with contextlib.suppress(OSError):
        if folder is not None or not (harmless or cancelled):
            _keep(place, evidence)
        else:
            shutil.rmtree(place, ignore_errors=True)
        if diagnosis and not cancelled:
            report(diagnosis)
        if step.leftovers and not (step.received or cancelled):
            names = ", ".join(dict.fromkeys(step.leftovers))
            warn(f"Still running, and no longer recorded: {names}. --wait-all would follow it.")
    signal.sigtimedwait([signal.SIGTERM], 0)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])  # a slow reader may yet keep us
    return interrupted(signal.SIGINT) if cancelled else exit_status(evidence)


def _default_folder() -> str:
    name = f"jobwise-record-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
    return name if os.access(".", os.W_OK) else os.path.join(tempfile.gettempdir(), name)


def _prepared(folder: str) -> str:
    try:
        os.makedirs(folder, mode=0o700, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InvalidRequest(
            f"Cannot keep a record in {folder}: {error.strerror}.", "Choose another with --dir."
        ) from error
    return folder


def _keep(folder: str, evidence: Evidence) -> None:
    try:
        write_record(folder, evidence)
    except OSError as error:
        warn(f"Cannot keep the record in {folder}: {error.strerror}.")

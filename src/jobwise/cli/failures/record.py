"""`jobwise record`."""

import contextlib
import glob
import os
import shutil
import signal
import sys
import tempfile
import time
from typing import TYPE_CHECKING, NoReturn

import click
from msgspec.structs import replace

from jobwise.cli.jobs.options import TAKES_A_COMMAND
from jobwise.cli.outcome import interrupted, is_harmless, report
from jobwise.cli.terminal import say, warn
from jobwise.client.exit_status import exit_status
from jobwise.client.options import patience_of, working_directory
from jobwise.investigate.explain import explanation
from jobwise.investigate.records import read_record, write_record
from jobwise.model.errors import InvalidRequest
from jobwise.model.failure.evidence import Evidence, Step
from jobwise.model.text import as_text, command_text
from jobwise.system import procfs

if TYPE_CHECKING:  # the help needs no Linux
    from jobwise.execution.keeper import Keeper
    from jobwise.execution.launch import Launch
    from jobwise.sites.rank_barrier import Rank


@click.command("record", context_settings=TAKES_A_COMMAND)
@click.option(
    "--dir",
    "folder",
    metavar="DIR",
    help="Keep the record here. [default: a jobwise-record-* folder, if the command fails]",
)
@click.option("--wait-all", is_flag=True, help="Follow a daemon: wait for every process to end.")
@click.option("--pid", type=click.IntRange(1), metavar="PID", help="Watch this running process.")
@click.option("--stop-if-stuck", metavar="TIME", help="End it once it has hung for this long.")
@click.argument("words", metavar="-- COMMAND...", nargs=-1, type=click.UNPROCESSED)
def command(
    folder: str | None,
    wait_all: bool,
    pid: int | None,
    stop_if_stuck: str | None,
    words: tuple[str, ...],
) -> int:
    """Run a command under the recorder, with no queue, and explain it if it fails.

    Use it in a shell, or inside another scheduler's job script. The exit status is the command's.
    Under srun or mpirun it records each rank, and explains them together.

    \b
    Examples:
      jobwise record -- ./heat mesh.h5
      srun jobwise record -- ./heat mesh.h5
      jobwise record --wait-all -- ./my-daemon
      jobwise record --pid 4711 --dir rec
    """
    if sys.platform != "linux":
        raise InvalidRequest("Recording needs Linux.")
    from jobwise.execution.launch import Launch
    from jobwise.sites.live import folder_of_job
    from jobwise.sites.rank_barrier import own_rank
    from jobwise.sites.surroundings import job_label

    if pid and (words or wait_all or stop_if_stuck):
        raise click.UsageError("--pid takes only --dir: the process is watched, and never stopped.")
    if pid:
        place = _default_folder(None) if folder is None else _prepared(folder)
        return _record_attached(pid, place, always=folder is not None)
    patience = None if stop_if_stuck is None else patience_of(stop_if_stuck)
    if not words or not words[0]:
        raise click.UsageError("There is no command to run; put one after `--`.")
    argv, env, cwd = tuple(map(os.fsencode, words)), procfs.environment("self"), working_directory()
    rank = own_rank(env, argv)
    shared = job_label(env) or (rank and f"mpi-{rank.launch}")
    place = _default_folder(shared) if folder is None else _prepared(folder)
    os.umask(umask := os.umask(0))
    launch = Launch(
        argv,
        cwd,
        env,
        umask=umask,
        snapshot_folder=os.path.abspath(place),
        foreground=True,
        keeps_leftovers=True,
        wait_all=wait_all,
    )
    # Inside a job of jobwise's own, its recorder is the one to ask.
    label = None if b"JOBWISE_NODE" in env else job_label(env)
    live = label and folder_of_job(label, env)
    if rank and rank.number is not None:
        if patience:
            raise InvalidRequest(
                "One rank cannot tell whether the others are at work.",
                "Put `jobwise record` before `mpirun`, or use `jobwise submit --on`.",
            )
        _record_rank(launch, rank, place, live, always=folder is not None)
    return _record_alone(launch, place, live, patience, always=folder is not None)


def _record_attached(pid: int, place: str, *, always: bool) -> int:
    from jobwise.execution.attachment import Attachment

    def tell(seen: Evidence) -> Evidence:
        diagnosis = explanation(evidence := replace(seen, folder=as_text(os.fsencode(place))))
        if always or diagnosis.cause != "ok":
            _keep(place, evidence)
        report(diagnosis)
        return evidence

    with contextlib.closing(Attachment(pid, os.path.abspath(place))) as attached:
        say(f"Watching process {pid}. Ctrl-C leaves it running.")
        seen = attached.follow(tell)
        if seen.steps[0].ended_at:
            return exit_status(tell(seen))
    say(f"Process {pid} goes on, no longer watched.")
    return interrupted(attached.interrupted_by or signal.SIGINT)


def _record_alone(
    launch: "Launch", place: str, live: str | None, patience: float | None, *, always: bool
) -> int:
    from jobwise.execution.standalone import run_alone
    from jobwise.execution.stdio.relay import OwnStreams
    from jobwise.execution.watching.postmortem import is_clean
    from jobwise.sites.live import Responder

    def answering(keeper: "Keeper") -> contextlib.AbstractContextManager[object]:
        return contextlib.closing(Responder(keeper, live)) if live else contextlib.nullcontext()

    # A scheduler's SIGTERM may reach us just after it has ended the job: keep the record first.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    # `diff` wants good runs too.
    step = run_alone(
        launch, OwnStreams(), examine_always=always, patience=patience, beside=answering
    )
    evidence = _evidence(launch, place, step)
    diagnosis = None if is_clean(step) else explanation(evidence)
    cancelled = step.stop is not None and step.stop.reason != "hang"
    harmless = not diagnosis or is_harmless(diagnosis)
    # Nothing here may change the exit status, not even a full disk or a closed stderr.
    with contextlib.suppress(OSError):
        if always or not (harmless or cancelled):
            _keep(place, evidence)
        elif step.trace.snapshots and not glob.glob("record-*.json", root_dir=place):
            shutil.rmtree(place, ignore_errors=True)
        if diagnosis and not cancelled:
            report(diagnosis)
        if step.leftovers and not (step.received or cancelled):
            names = ", ".join(dict.fromkeys(step.leftovers))
            warn(f"Still running, and no longer recorded: {names}. --wait-all would follow it.")
    signal.sigtimedwait([signal.SIGTERM], 0)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])  # a slow reader may yet keep us
    return interrupted(signal.SIGINT) if cancelled else exit_status(evidence)


def _record_rank(
    launch: "Launch", rank: "Rank", place: str, live: str | None, *, always: bool
) -> NoReturn:
    """Of all the ranks that fail, one explains them all."""
    from jobwise.execution.stdio.relay import OwnStreams
    from jobwise.sites.rank_barrier import RankBarrier, as_rank
    from jobwise.sites.surroundings import node_name
    from jobwise.sites.watch import Watch, leave

    barrier = RankBarrier(place, rank.launch)
    watch = Watch(node_name(launch.env), launch, OwnStreams(), alone_warned=False)
    if live:
        watch.answer_in(live, rank.number)
    name = os.urandom(6).hex()

    def keep(step: Step) -> None:
        _keep(place, _evidence(launch, place, as_rank(step, rank.number)), rank.launch, name)

    step = as_rank(watch.run(barrier.answer, keep_crash=keep), rank.number)
    evidence = _evidence(launch, place, step)
    failed = step.exit_code != 0 or bool(step.trace.snapshots) or not step.is_whole

    def explain() -> None:
        try:
            everyone = read_record(place, rank.launch, compare=False)
        except (OSError, InvalidRequest):
            everyone = evidence
        report(explanation(everyone))

    try:
        if always or failed:
            _keep(place, evidence, rank.launch, name)
        barrier.recorded()
        if failed:
            barrier.once_all_are_recorded(explain)
    finally:
        leave(step)


def _evidence(launch: "Launch", place: str, step: Step) -> Evidence:
    return Evidence(
        folder=as_text(os.fsencode(place)),
        name=as_text(os.path.basename(launch.argv[0])),
        argv=launch.argv,
        command=command_text(launch.argv),
        steps=(step,),
    )


def _default_folder(shared: str | None) -> str:
    """`shared` names the job, whose commands and ranks all use one folder."""
    own = f"jobwise-record-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
    name = f"jobwise-record-{shared}" if shared else own
    if os.access(".", os.W_OK):
        return name
    if shared and os.access(home := os.path.expanduser("~"), os.W_OK):
        return os.path.join(home, name)
    return os.path.join(tempfile.gettempdir(), own)


def _prepared(folder: str) -> str:
    try:
        os.makedirs(folder, mode=0o700, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InvalidRequest(
            f"Cannot keep a record in {folder}: {error.strerror}.", "Choose another with --dir."
        ) from error
    return folder


def _keep(
    folder: str, evidence: Evidence, launch: str | None = None, name: str | None = None
) -> None:
    try:
        write_record(folder, evidence, launch, name)
    except OSError as error:
        warn(f"Cannot keep the record in {folder}: {error.strerror}.")

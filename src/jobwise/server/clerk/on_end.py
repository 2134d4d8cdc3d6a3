"""Sends a job's notifications and runs its --on-end command: once, however often a server asks.

A marker file is locked while the command runs. The shell that starts the command writes to the
marker first, so a marker that is empty and not locked means that the command has not run.
"""

import contextlib
import fcntl
import os
import signal
import subprocess
import tempfile
import time

from jobwise.model.errors import JobwiseError
from jobwise.model.job.spec import Notification
from jobwise.model.secrets.hiding import hidden
from jobwise.model.text import as_text, one_line
from jobwise.system.interpreter import own_command, own_environment
from jobwise.transport.calls import Announce

PATIENCE = 60.0
# The marker is this shell's stderr. It stays to hold the lock, should the clerk be killed.
_WRAPPER = b'echo started >&2; /bin/sh -c "$1" 2>&1; exit $?'


def announce(end: Announce, folder: bytes) -> None:
    """Does what has not been done. `folder` is for this run of this job alone."""
    events = {end.event, "failure"} if end.event == "end" and end.has_failed else {end.event}
    recipients = [one for one in end.spec.notify if events.intersection(one.events)]
    runs_command = end.event == "end" and end.spec.on_end
    if not (recipients or runs_command) or (end.event == "stuck" and not end.stuck_task):
        return
    # Before any lock, since `why` may have to wait for a new server, which asks again.
    has_started = f"Job {end.job} ({one_line(end.spec.name)}) has started.\n".encode()
    text, troubles = has_started if end.event == "start" else _explanation(end), []
    if end.event == "stuck":
        text = f"Job {end.stuck_task} ({one_line(end.spec.name)}) seems stuck.\n\n".encode() + text
    for number, recipient in enumerate(recipients):
        try:
            _tell(
                end, recipient, text, os.path.join(folder, b"%b-%d" % (end.event.encode(), number))
            )
        except JobwiseError as error:
            troubles.append(str(error))
    if runs_command:
        try:
            with open(os.path.join(folder, b"started"), "ab") as marker:
                _await_earlier_run(marker.fileno())
                if not os.fstat(marker.fileno()).st_size:
                    _run(end, text, marker.fileno())
        except JobwiseError as error:
            troubles.append(f"Its --on-end command failed: {error}")
    if troubles:
        raise JobwiseError(" ".join(troubles))


def _tell(end: Announce, recipient: Notification, text: bytes, mark: bytes) -> None:
    from jobwise.notify.sending import send
    from jobwise.notify.settings import can_mail

    env = {os.fsdecode(k): os.fsdecode(v) for k, v in end.spec.submitter.env.items()}
    env["JOBWISE_HOME"] = end.home
    if recipient.by_directive and not can_mail(env):
        return
    with open(mark, "ab", buffering=0) as marker:
        _await_earlier_run(marker.fileno())
        if not os.fstat(marker.fileno()).st_size:
            send(recipient.to, as_text(text), env)
            marker.write(b"sent")


def _await_earlier_run(marker: int) -> None:
    deadline = time.monotonic() + 2 * PATIENCE
    while time.monotonic() < deadline:
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(marker, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        time.sleep(0.05)
    raise JobwiseError("it was started by an earlier server, and has not ended")


def _explanation(end: Announce) -> bytes:
    signatures = os.fsdecode(end.spec.env.get(b"JOBWISE_SIGNATURES", b""))
    return subprocess.run(
        own_command("jobwise", "why", end.stuck_task or str(end.job)),
        env=own_environment() | {"JOBWISE_HOME": end.home, "JOBWISE_SIGNATURES": signatures},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ).stdout


def _run(end: Announce, explanation: bytes, marker: int) -> None:
    """Nothing of the job's is put into the command's text: it comes in variables."""
    spec = end.spec
    told = {"HOME": end.home, "JOB_ID": str(end.job), "JOB_NAME": spec.name, "JOB_STATE": end.state}
    env = spec.submitter.env | {
        os.fsencode(f"JOBWISE_{k}"): os.fsencode(v) for k, v in told.items()
    }
    with tempfile.TemporaryFile() as text, tempfile.TemporaryFile() as said:
        text.write(explanation)
        text.seek(0)
        command = subprocess.Popen(
            [b"/bin/sh", b"-c", _WRAPPER, b"sh", spec.on_end or b""],
            cwd=spec.submitter.cwd if os.path.isdir(spec.submitter.cwd) else "/",
            env=env,
            stdin=text,
            stdout=said,
            stderr=marker,
            umask=spec.submitter.umask,
            start_new_session=True,
        )
        try:
            status = command.wait(PATIENCE)
        except subprocess.TimeoutExpired:
            os.killpg(command.pid, signal.SIGKILL)
            command.wait()
            raise JobwiseError(f"it was ended after {PATIENCE:.0f} s") from None
        if status:
            said.seek(0)
            words = one_line(hidden(as_text(said.read(4096)).strip(), env, spec.on_end)[:300])
            raise JobwiseError(f"it exited with status {status}: {words}")

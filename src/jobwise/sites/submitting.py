"""Gives a job to a site once, wherever this process may be killed on the way.

The submit command cannot act before it has its input, and it gets that only after its process is
on record. Its answer goes straight to a file. So whoever comes next finds it still at work, or
finds its answer, or else asks the site.
"""

import contextlib
import os
import resource
import socket
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from jobwise.model.errors import JobwiseError
from jobwise.model.job.context import UNLIMITED, Context
from jobwise.model.text import as_text
from jobwise.sites.adapter import Adapter, Request
from jobwise.sites.commands import PATIENCE, SiteError, in_brief
from jobwise.system import procfs
from jobwise.system.files import write_private
from jobwise.system.groups import group_to_enter, in_group, lacking_group

# A scheduler reads these in a path as a pattern, a host or the end of an item.
_UNSPELLABLE = frozenset('%$:,;=\\"')


class Refused(JobwiseError):
    """The site certainly has not taken the job."""


def was_tried(folder: str) -> bool:
    """Whether a submit command has been started for it, so that its job must be looked for."""
    return any(Path(folder).glob("*.intent"))


def earlier_receipt(adapter: Adapter, request: Request) -> str | None:
    """The receipt of an earlier try. Raises `SiteError` while there is no telling."""
    intent, answer = _files(request)
    if not intent.exists():
        return None
    host, pid, born = intent.read_text().split()
    if host == socket.gethostname():
        at_work = _birth(int(pid)) == born
    else:
        at_work = time.time() - intent.stat().st_mtime < PATIENCE
    receipt = adapter.receipt_in(as_text(answer.read_bytes()))
    if at_work and not receipt:
        raise SiteError("Its submit command has not answered yet.")
    return receipt or adapter.find(request)


def submit(adapter: Adapter, request: Request) -> str:
    if odd := _UNSPELLABLE.intersection(request.folder):
        raise Refused(
            f"{adapter.title} would misread the {min(odd)} in {request.folder}.",
            "Set JOBWISE_HOME to a folder with a plainer name.",
        )
    words, script = adapter.submission(request)
    intent, answer = _files(request)
    submitter = request.spec.submitter
    try:
        with open(os.open(answer, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            process = subprocess.Popen(
                _as_submitter(adapter.commands.argv(words), submitter, adapter.commands.env),
                env=adapter.commands.env,
                cwd=submitter.cwd if os.path.isdir(submitter.cwd) else request.folder,
                stdin=subprocess.PIPE,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )
    except (OSError, SiteError) as error:
        raise Refused(f"Cannot run {words[0]}: {error}") from error
    with process:
        try:
            _lend_limits(process.pid, submitter.limits)
            mark = f"{socket.gethostname()} {process.pid} {_birth(process.pid) or 0}"
            write_private(str(intent), mark.encode())
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.communicate(script, PATIENCE)
        finally:
            process.kill()
    said = as_text(answer.read_bytes())
    # An error can be a lost reply, so only the queue can say that the job is not in it.
    if receipt := adapter.receipt_in(said) or adapter.find(request):
        return receipt
    if process.returncode < 0:
        raise SiteError(f"{words[0]} did not answer.")
    raise Refused(in_brief(said) or f"{words[0]} exited with status {process.returncode}.")


def _files(request: Request) -> tuple[Path, Path]:
    stem = Path(request.folder, request.tag)
    return stem.with_suffix(".intent"), stem.with_suffix(".said")


def _birth(pid: int) -> str | None:
    fields = procfs.stat_fields(pid)
    return fields[19].decode() if fields and fields[0] != b"Z" else None


def _as_submitter(
    argv: list[bytes], submitter: Context, env: dict[bytes, bytes]
) -> Sequence[str | bytes]:
    """A site runs a job in the group of the command that submitted it."""
    if group := group_to_enter(submitter):
        # Limits cannot be lent to a setuid program, so they are set behind it.
        hard = {name: resource.getrlimit(n)[1] for name, n in procfs.RESOURCE_LIMITS.items()}
        limits = [
            f"--{name}={soft}:"
            for name, soft in submitter.limits.items()
            if name in hard and (hard[name] < 0 or 0 <= soft <= hard[name])
        ]
        return in_group(group, ["prlimit", *limits, "--", *argv], env)
    if submitter.group and lacking_group(submitter):
        raise SiteError(f"the server is not in the group {submitter.group}, and cannot enter it")
    return argv


def _lend_limits(pid: int, limits: dict[str, int]) -> None:
    """Slurm and LSF carry the submit command's limits to the job, as far as the site allows."""
    for name, soft in limits.items():
        with contextlib.suppress(OSError, ValueError, KeyError):
            number = procfs.RESOURCE_LIMITS[name]
            wanted = resource.RLIM_INFINITY if soft == UNLIMITED else soft
            resource.prlimit(pid, number, (wanted, resource.getrlimit(number)[1]))

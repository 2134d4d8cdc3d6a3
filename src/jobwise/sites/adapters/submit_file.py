"""The submit description by which HTCondor gets a job."""

import os
import re

from jobwise.dialects.htcondor import syntax
from jobwise.dialects.htcondor.commands import POLICY
from jobwise.dialects.htcondor.tasks import task_at
from jobwise.dialects.htcondor.writer import size_commands
from jobwise.dialects.sheet import Sheet
from jobwise.model.errors import InvalidRequest
from jobwise.model.job.spec import Condor, JobSpec, Transfer
from jobwise.sites.adapter import Request
from jobwise.sites.folder import ARCHIVE, ORDER, SCRIPT, archive_of
from jobwise.system.files import write_private

TAG = "JobwiseTag"
KEPT_POLICY = ("PeriodicHold", "PeriodicHoldReason", "PeriodicHoldSubCode", "PeriodicRemove")
# Commands that mean nothing in a pool, and go to the site as the file has them.
_THE_SITES = (
    "request_disk require_gpus gpus_minimum_capability gpus_maximum_capability gpus_minimum_memory"
    " gpus_minimum_runtime priority nice_user accounting_group_user concurrency_limits notification"
    " notify_user x509userproxy use_x509userproxy use_oauth_services use_scitokens scitokens_file"
    " job_max_vacate_time want_graceful_removal job_lease_duration coresize stack_size"
    " max_transfer_input_mb max_transfer_output_mb"
)


def submit_file(request: Request) -> bytes:
    spec, condor = request.spec, request.spec.condor or Condor()
    write_private(script := f"{request.folder}/{SCRIPT}", request.script)
    os.chmod(script, 0o700)
    values = {f"MY.{name}": value for name, value in condor.attributes.items()}
    values |= {c: condor.policy[a] for c, a in POLICY.items() if a in condor.policy}
    if condor.batches:
        first = task_at(condor.batches, spec.submitter, 0, 0)
        values |= {
            command: first.text(command).replace("\n", " ") for command in _THE_SITES.split()
        }
    values |= {"rank": condor.rank or "", f"MY.{TAG}": f'"{request.tag}"', **_size(spec)}
    values |= {
        # An evicted job would otherwise start again.
        "requirements": f"({condor.requirements or 'true'}) && (MY.NumJobStarts ?: 0) == 0",
        "batch_name": re.sub(r"[^\w .+-]", "_", spec.name, flags=re.ASCII),
        "accounting_group": _text(request.site.account or ""),
        "executable": script,
        "arguments": "$(Process)",
        "getenv": ("true" if request.exports else ""),
        "max_materialize": str(request.array.limit or "") if request.array else "",
    }
    lines = [f"{key} = {value}" for key, value in values.items() if value]
    if request.transfers:
        lines += ["should_transfer_files = YES", "when_to_transfer_output = ON_EXIT"]
        rows = [_files(request, proc, task) for proc, task in enumerate(request.transfers)]
        # A table of items could not hold commas, and several `queue` lines are deprecated.
        lines += [
            f"of{n}_{key} = {text}" for n, row in enumerate(rows) for key, text in row.items()
        ]
        lines += [f"{key} = $(of$(Process)_{key})" for key in rows[0]]
    else:
        lines += ["should_transfer_files = NO", f"initialdir = {request.folder}"]
        lines += [f"output = {request.output}", f"error = {request.output}"]
    lines.append(f"queue {len(request.array) if request.array else 1}")
    return os.fsencode("\n".join([*lines, ""]))


def _size(spec: JobSpec) -> dict[str, str]:
    values = size_commands(Sheet(spec, "htcondor"))
    # allowed_execute_duration is ignored if the job starts in its shadow's first second.
    return {"allowed_job_duration": values.pop("allowed_execute_duration", ""), **values}


def _files(request: Request, proc: int, task: JobSpec) -> dict[str, str]:
    """`task` has whole paths."""
    transfer = (task.condor and task.condor.transfer) or Transfer()
    inputs = [f"{request.folder}/{ORDER}", *map(_item, transfer.inputs)]
    inputs += [_item(transfer.executable)] if transfer.executable else []
    remaps = {_text(name): _text(path) for name, path in transfer.remaps.items()}
    remaps[ARCHIVE] = archive_of(request.folder, proc)
    spelled = ("=".join(re.sub(r"[;=]", r"\\\g<0>", s) for s in pair) for pair in remaps.items())
    outputs = [] if transfer.outputs is None else [ARCHIVE, *map(_item, transfer.outputs)]
    return {
        "initialdir": _text(task.cwd),
        "input": _text(task.stdin or os.devnull),
        "output": _text(task.stdout or os.devnull),
        "error": _text(task.stderr or os.devnull),
        "transfer_input_files": ", ".join(inputs),
        "transfer_output_files": ", ".join(outputs),
        "transfer_output_remaps": f'"{";".join(spelled)}"',
        "preserve_relative_paths": str(transfer.keep_paths),
    }


def _item(path: bytes) -> str:
    if len(syntax.parse_list(text := _text(path))) != 1:
        raise InvalidRequest(f"HTCondor cannot transfer a file named {text!r}.")
    return text


def _text(value: str | bytes) -> str:
    """Users' text as a value in which nothing is expanded."""
    text = os.fsdecode(value)
    if re.search(r'[\n\r"]|\$\$\(|^\s|[\s\\]$', text):
        raise InvalidRequest(f"HTCondor cannot be given the text {text!r}.")
    return text.replace("$", "$(DOLLAR)")

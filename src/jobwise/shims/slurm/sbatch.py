"""`sbatch`."""

import os

from jobwise.dialects import source
from jobwise.dialects.script import PREFIXES, directives
from jobwise.dialects.slurm import reader
from jobwise.model.errors import InvalidRequest
from jobwise.shims import submitting
from jobwise.shims.call import Call, Exit, say, table
from jobwise.shims.queries import wait_for_end
from jobwise.shims.slurm import terms

_OWN = "--wrap= --test-only --ignore-pbs"
_BATCH = table("getopt", _OWN, base=reader.OPTIONS)


def sbatch(call: Call) -> int:
    flags = call.parse(_BATCH, mixed=False, version=terms.VERSION)
    path, *arguments = flags.operands or ["-"]
    if "--wrap" in flags:
        if flags.operands:
            raise InvalidRequest("Script arguments not permitted with --wrap option")
        # The first command keeps a directive in the text from being read.
        path, data = "wrap", os.fsencode(f"#!/bin/sh\n:\n{flags.last('--wrap')}\n")
    else:
        data = _script(path)
        path = "sbatch" if path == "-" else path
        if "--ignore-pbs" not in flags:
            _refuse_foreign(data, path)
    file = submitting.read_job(
        "slurm", data, path, arguments, flags.without("--wrap", "--test-only")
    )
    if "--test-only" in flags:
        submitting.verify(call, file)
        say(f"sbatch: Job can be submitted, using {file.spec.resources.total_cpus} processors")
        return 0
    job = submitting.submit(call, file, must_fit=True)
    asked = submitting.for_the_command(file.spec, _BATCH)
    if "--parsable" in asked:
        print(job, flush=True)
    elif "--quiet" not in asked:
        print(f"Submitted batch job {job}", flush=True)
    if "--wait" not in asked:
        return 0
    rows = wait_for_end(call.pool, job)
    return max(row.exit_code or int(row.state != "completed") for row in rows)


def _script(path: str) -> bytes:
    if path != "-" and not os.path.exists(path):
        raise InvalidRequest(f"Unable to open file {path}")
    data = submitting.load(path)
    if not data.strip():
        raise InvalidRequest("Batch script is empty!")
    if not source.decode(data).startswith("#!"):
        raise Exit(
            1,
            "sbatch: error: This does not look like a batch script.  The first",
            "sbatch: error: line must start with #! followed by the path to an interpreter.",
            "sbatch: error: For instance: #!/bin/sh",
        )
    return data


def _refuse_foreign(data: bytes, path: str) -> None:
    """Slurm would obey these lines, so the job must not run without them."""
    found = {one.dialect for one in directives(source.decode(data).split("\n")) if not one.late}
    if "slurm" not in found and (foreign := found & {"pbs", "lsf"}):
        raise InvalidRequest(
            f"{PREFIXES[min(foreign)]} lines are not supported by jobwise's sbatch.",
            f"Use `jobwise submit {source.shown(path)}`, or --ignore-pbs.",
        )

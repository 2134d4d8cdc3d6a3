"""`bsub`."""

import os
import re
import shlex

from jobwise.dialects import source
from jobwise.dialects.description import QUEUE
from jobwise.dialects.lsf import reader
from jobwise.dialects.script import directives
from jobwise.model.errors import InvalidRequest
from jobwise.model.ids import JobId
from jobwise.model.job.jobfile import JobFile
from jobwise.model.text import one_line
from jobwise.model.units import format_size
from jobwise.shims import submitting
from jobwise.shims.call import Call, Flags, say, table
from jobwise.shims.lsf import terms
from jobwise.shims.queries import listed, nodes_of, wait_for_end
from jobwise.shims.rows import Target

_INTERACTIVE = ("-I", "-Ip", "-Is")
_OPTIONS = table("words", " ".join(_INTERACTIVE), base=reader.OPTIONS)


def bsub(call: Call) -> int:
    flags = call.parse(_OPTIONS, mixed=False, version=terms.VERSION)
    if any(name in flags for name in _INTERACTIVE):
        return _interactive(call, flags)
    try:
        file = _read(call, flags)
        job = submitting.submit(call, file)
    except InvalidRequest as error:
        raise InvalidRequest(str(error), "Job not submitted.") from error
    _announce(job, file.spec.site.queue)
    if "-K" not in submitting.for_the_command(file.spec, _OPTIONS):
        return 0
    say("<<Waiting for dispatch ...>>")
    rows = wait_for_end(call.pool, job)
    say("<<Job is finished>>")
    return max(row.shell_status or int(row.state != "completed") for row in rows)


def _announce(job: int, queue: str | None) -> None:
    where = f"queue <{one_line(queue)}>" if queue else f"default queue <{QUEUE}>"
    print(f"Job <{job}> is submitted to {where}.", flush=True)


def _read(call: Call, flags: Flags) -> JobFile:
    words, given = flags.operands, flags.flags
    if not words:
        data, path, arguments = submitting.load(None), "STDIN", []
    elif script := _script_with_directives(words[0]):
        data, path, arguments = script, words[0], words[1:]
    else:
        data, path, arguments = submitting.command_script(_line(words))
        if "-J" not in flags:  # brackets would make an array of it
            name = " ".join(words).replace("[", "(").replace("]", ")")
            given = [*_OPTIONS.parse(["-J", name])[0], *given]
    file = submitting.read_job("lsf", data, path, arguments, given)
    # People mean MB by a bare number, and a client that finds no lsf.conf means LSF's own kB.
    memory = file.spec.resources.memory
    if memory and memory > max((node.memory_bytes for node in nodes_of(call.pool)), default=memory):
        unit = {b"LSF_UNIT_FOR_LIMITS": b"KB"}
        in_kb = submitting.read_job("lsf", data, path, arguments, given, unit)
        if (less := in_kb.spec.resources.memory) and less != memory:
            say(f"bsub: warning: No node has that many MB, so it means kB: {format_size(less)}.")
            return in_kb
    return file


def _line(words: list[str]) -> str:
    """LSF hands the command to a shell. A lone word is a whole line."""
    quoted = (shlex.quote(word) if len(word.split()) != 1 else word for word in words)
    return words[0] if len(words) == 1 else " ".join(quoted)


def _script_with_directives(path: str) -> bytes | None:
    """As where LSB_BSUB_PARSE_SCRIPT is set, which PSI/J and Parsl rely on."""
    if not os.path.isfile(path) or os.path.getsize(path) > source.MAX_FILE_SIZE:
        return None
    data = source.load(path)
    lines = [] if b"\0" in data else source.decode(data).split("\n")
    return data if any(one.dialect == "lsf" for one in directives(lines)) else None


def _interactive(call: Call, flags: Flags) -> int:
    def queued(job: JobId) -> None:
        _announce(job.job, flags.last("-q") or None)
        say("<<Waiting for dispatch ...>>")

    def started(job: JobId) -> None:
        nodes = [node for row in listed(call.pool, [Target(job.job)]) for node in row.nodes]
        say(f"<<Starting on {next(iter(nodes), os.uname().nodename)}>>")

    words = flags.operands
    if not words:
        raise InvalidRequest("An interactive job needs a command.", "For a shell: bsub -Is bash")
    return submitting.run_interactively(
        call,
        "lsf",
        os.path.basename(words[0]),
        flags.without(*_INTERACTIVE),
        words if re.fullmatch(r"[\w./+,:@-]+", "".join(words)) else ["/bin/sh", "-c", _line(words)],
        terminal="-I" not in flags,
        on_queued=queued,
        on_start=started,
    )

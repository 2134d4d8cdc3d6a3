"""`qsub`, with the flags of both PBS Pro and Torque."""

import os
import shlex

from jobwise.dialects.description import QUEUE
from jobwise.dialects.pbs import reader
from jobwise.model.errors import InvalidRequest
from jobwise.shims import submitting
from jobwise.shims.call import Call, Flags, table
from jobwise.shims.pbs import terms
from jobwise.shims.queries import wait_for_end

_OPTIONS = table("getopt", "-I -x", "-X", base=reader.OPTIONS)


def qsub(call: Call) -> int:
    # PBS Pro takes a program and its arguments after `--`.
    at = call.words.index("--") if "--" in call.words else len(call.words)
    call.words, command = call.words[:at], call.words[at + 1 :]
    flags = call.parse(_OPTIONS, version=terms.VERSION)
    if len(flags.operands) + bool(command) > 1:
        raise InvalidRequest(
            "Give one script.", "Its arguments go in -F, and a program's after --."
        )
    if "-I" in flags:
        return _interactive(call, flags, command or (flags.operands if "-x" in flags else []))
    path = next(iter(flags.operands), "-")
    script = os.fsencode(f"#!/bin/sh\nexec {shlex.join(command)}\n")
    data = script if command else submitting.load(path)
    name = "STDIN" if path == "-" else path
    file = submitting.read_job("pbs", data, name, (), flags.without("-x"))
    job, asked = submitting.submit(call, file), submitting.for_the_command(file.spec, _OPTIONS)
    if "-z" not in asked:
        print(f"{job}{'[]' if file.spec.array else ''}.{QUEUE}", flush=True)
    if "block=true" not in map(str.lower, asked.all("-W")):
        return 0
    return max(
        row.shell_status or int(row.state != "completed") for row in wait_for_end(call.pool, job)
    )


def _interactive(call: Call, flags: Flags, command: list[str]) -> int:
    return submitting.run_interactively(
        call,
        "pbs",
        "STDIN",
        flags.without("-I", "-x", "-X"),
        command,
        terminal=True,
        on_queued=lambda job: print(f"qsub: waiting for job {job}.{QUEUE} to start", flush=True),
        on_start=lambda job: print(f"qsub: job {job}.{QUEUE} ready\n", flush=True),
        on_end=lambda job: print(f"\nqsub: job {job}.{QUEUE} completed"),
    )

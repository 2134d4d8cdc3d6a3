"""`salloc`."""

import os
from collections.abc import Callable

from jobwise.dialects.slurm import reader
from jobwise.dialects.values import whole
from jobwise.model.ids import JobId
from jobwise.shims import submitting
from jobwise.shims.call import Call, Flags, say, table
from jobwise.shims.slurm import terms

_ALLOCATION = table(
    "getopt", "-I|--immediate?", "--no-bell --bell -K|--kill-command?", base=reader.OPTIONS
)


def if_immediate(call: Call, flags: Flags) -> Callable[[JobId], None] | None:
    """What --immediate does once the job is queued."""
    if "-I" not in flags:
        return None
    patience = whole(flags.last("-I") or "1")
    return lambda job: submitting.cancel_unless_starting(call, job, patience)


def salloc(call: Call) -> int:
    flags = call.parse(_ALLOCATION, mixed=False, version=terms.VERSION)

    def tell(message: str) -> None:
        if "--quiet" not in flags:
            say(f"salloc: {message}")

    return submitting.run_interactively(
        call,
        "slurm",
        os.path.basename(flags.operands[0]) if flags.operands else "interactive",
        flags.without("-I"),
        flags.operands,
        terminal=True,
        on_queued=if_immediate(call, flags),
        on_start=lambda job: tell(f"Granted job allocation {job}"),
        on_end=lambda job: tell(f"Relinquishing job allocation {job}"),
    )

"""Names for signals, processes and ranks, as a sentence needs them."""

import re
import shlex
from collections.abc import Iterable, Sequence
from posixpath import basename

from jobwise.diagnosis.readers.signals import NAMES
from jobwise.model.failure.frames import MPI_LAUNCHER_OR_DAEMON
from jobwise.model.failure.trace import Process
from jobwise.model.ranges import in_ranges
from jobwise.model.units import GIB, MIB

# Linux's numbers, since that is where jobs run, whichever system reads the evidence.
SIGHUP, SIGINT, SIGQUIT, SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE, SIGKILL = range(1, 10)
SIGSEGV, SIGPIPE, SIGALRM, SIGTERM, SIGXCPU, SIGXFSZ, SIGSYS = 11, 13, 14, 15, 24, 25, 31
_LAUNCHER = re.compile(MPI_LAUNCHER_OR_DAEMON + "|srun")
_DAEMON = re.compile(
    r"maui|moab|pbs_(?:mom|server|sched)|sge_(?:qmaster|execd|shepherd)|slurm(?:ctl|step|db)?d"
    r"|condor_(?:starter|shadow|schedd|startd|master|negotiator|collector)|[sm]batchd"
)
_WRAPPERS = frozenset({"sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh", "env", "time", "timeout"})


def signal_name(number: int) -> str:
    known = 0 < number <= len(NAMES)
    return f"SIG{NAMES[number - 1]}" if known else f"signal {number}"


def program(process: Process | None) -> str:
    """The name that the user knows it by."""
    path = process and (next(iter(process.argv), None) or process.executable)
    if process and process.argv[1:2] == ("-EPXutf8",):  # Python, running one of our stand-ins
        path = "".join(process.argv[2:3])
    if path and path.startswith(("Apptainer runtime parent", "Singularity runtime parent")):
        return path.split()[0].lower()
    return basename(path or "") or "the program"


def command(process: Process) -> str:
    return shortened(shlex.join([program(process), *process.argv[1:]]), 150)


def who(process: Process | None, node: str | None = None) -> str:
    if process is None or process.rank is None:
        return program(process)
    return rank_on(process.rank, process.node or node)


def rank_on(rank: int, node: str | None) -> str:
    return f"rank {rank}" + (f" on {node}" if node else "")


def is_launcher(process: Process | None) -> bool:
    names = (program(process), basename(process.executable or "")) if process else ()
    return any(_LAUNCHER.fullmatch(name) for name in names)


def is_scheduler(process: Process) -> bool:
    return bool(_DAEMON.fullmatch(program(process)))


def is_wrapper(process: Process) -> bool:
    """Whether the program runs others, and passes their status on."""
    names = {basename(process.executable or ""), program(process)}
    return bool(names & _WRAPPERS) or is_launcher(process)


def listed(words: Sequence[str], most: int = 6) -> str:
    """`a, b and c`."""
    if len(words) > most:
        words = [*words[: most - 1], f"{len(words) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def ranks(numbers: Iterable[int]) -> str:
    """`rank 1`, or `ranks 0, 2-3`."""
    ordered = sorted(set(numbers))
    parts = in_ranges(ordered).split(",")
    if len(parts) > 12:
        return f"{len(ordered):,} ranks ({', '.join(parts[:8])}, ...)"
    return f"rank{'' if len(ordered) == 1 else 's'} {', '.join(parts)}"


def size_option(size: float) -> str:
    """At least `size`, as `--memory` takes it."""
    unit, letter = (GIB, "G") if size >= 4 * GIB or size % GIB == 0 else (MIB, "M")
    return f"{-(-size // unit):.0f}{letter}"


def time_option(seconds: float) -> str:
    """At least `seconds`, as `--time` takes it."""
    unit, letter = (3600, "h") if seconds >= 7200 else (60, "m") if seconds >= 120 else (1, "s")
    return f"{-(-seconds // unit):.0f}{letter}"


def shortened(text: str, most: int = 200) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."


def identifiers(source: str) -> set[str]:
    return set(re.findall(r"\w+", source))

"""What a signature's `refine` key can name: readings that a pattern alone cannot give."""

import re
from collections.abc import Callable

from msgspec.structs import replace

from jobwise.diagnosis.readers import schedulers
from jobwise.diagnosis.readers.signals import in_status
from jobwise.model.failure.causes import Cause
from jobwise.model.failure.clues import Clue, Role, Trait
from jobwise.model.failure.trace import Frame

Groups = dict[str, str]

_PATH = re.compile(
    "(?<!\\w)['\"\u2018`]([^'\"\u2019]+)['\"\u2019]|can't cd to (.+)"
    r"|(?<![^\s:])(?!(?i:failed|error|f?open)\W*: )([^\s:]+)"
    r": (?:No such file|Permission denied|Read-only|Directory nonex)"
    r"|(\S+) \((?:No such file|Permission denied)"
)
_DATA_FILE = re.compile(r"\w\.(?!(?:sh|py|pl|R|x|exe?|out|bin)$)[A-Za-z]\w{0,5}$")
_START_UP = re.compile(r"\.(?:bashrc|cshrc|\w*profile|login|bash_logout)|/etc/(?:bashrc|profile)")
_FOR_TERMINALS = ("tput", "stty", "tset", "clear", "mesg", "resize", "dircolors")
_FORRTL = {
    Cause.BAD_INPUT: (17, 18, 19, 24, 59, 64, 67),
    Cause.PERMISSION_DENIED: (9, 47),
    Cause.MISSING_FILE: (29,),
    Cause.OUT_OF_MEMORY: (41, 179),
    Cause.ARITHMETIC_ERROR: (65, 70, 71, 72, 73, 74, 75, 162, 163, 164, 165, 178, 182),
    Cause.INVALID_MEMORY_ACCESS: (77, 138, 139, 149, 154, 155, 157, 161, 408),
    Cause.STACK_OVERFLOW: (170,),
    Cause.ILLEGAL_INSTRUCTION: (166, 168),
    Cause.BUS_ERROR: (158, 167),
    Cause.HEAP_CORRUPTION: (173,),
    Cause.CANCELLED: (200,),  # Ctrl-C or a closed window, on Windows
}
_FORRTL_SIGNALS = {69: 2, 76: 6, 78: 15, 79: 3, 174: 11, 180: 7}
_WRONG_ARGUMENT = re.compile(
    r"MPI_ERR_(?!OTHER|INTERN|UNKNOWN|PROC|IN_STATUS)|Invalid |Message truncated|Null pointer"
)
_HYDRA_SIGNALS = (4, 6, 7, 8, 9, 11, 15)


def _unless_start_up(clue: Clue, groups: Groups) -> Clue:
    """A login script that stumbles in a batch job seldom stops it."""
    noise = _START_UP.search(clue.quote[0]) or clue.subject in _FOR_TERMINALS
    return replace(clue, excused=True) if noise else clue


def _with_path(clue: Clue, groups: Groups) -> Clue | None:
    if clue.subject is None and (path := _PATH.search(clue.quote[0])):
        clue = replace(clue, subject=path[path.lastindex or 0])
    if clue.cause == Cause.DISK_FULL and re.search("</torch_|shared memory", clue.quote[0]):
        clue = replace(clue, traits=(*clue.traits, Trait.SHARED_MEMORY))
    return _unless_start_up(clue, groups)


def _file_or_command(clue: Clue, groups: Groups) -> Clue:
    """bash has the same words for a missing input and for a missing command's path."""
    is_bare = "/" not in (clue.subject or "/") and "exec: " not in clue.quote[0]
    if is_bare or _DATA_FILE.search(clue.subject or "") or " cd: " in clue.quote[0]:
        clue = replace(clue, cause=Cause.MISSING_FILE, statuses=(1,))
    return _unless_start_up(clue, groups)


def _forrtl(clue: Clue, groups: Groups) -> Clue:
    number = int(groups["number"])
    if number == 174 and "possible program stack" in clue.quote[0]:
        return replace(clue, cause=Cause.STACK_OVERFLOW, detail="its stack overflowed", signal=11)
    if number in _FORRTL_SIGNALS:
        return replace(clue, role=Role.SIGNAL, signal=_FORRTL_SIGNALS[number])
    cause = next((cause for cause, numbers in _FORRTL.items() if number in numbers), None)
    text = clue.quote[0].partition("forrtl: ")[2] or f"error {number}"
    if cause in (Cause.MISSING_FILE, Cause.PERMISSION_DENIED):
        return replace(clue, cause=cause, meaning=None, subject=groups.get("file"))
    clue = replace(clue, detail=text[:120])
    return replace(clue, cause=cause) if cause else replace(clue, cause=Cause.APPLICATION_ERROR)


def _page_fault(clue: Clue, groups: Groups) -> Clue:
    """The bits of x86's page-fault error code, which the kernel prints in hexadecimal."""
    bits = int(groups.get("error", "0"), 16)
    access = "an instruction fetch from" if bits & 16 else "a write to" if bits & 2 else "a read of"
    page = "a page that forbids it" if bits & 1 else "an unmapped page"
    detail = f"The kernel's error {bits:x} means {access} {page}." if "error" in groups else None
    frames = (Frame(module=groups["module"]),) if "module" in groups else ()
    return replace(clue, detail=detail, code=1 + (bits & 1), frames=frames)


def _failed_call(clue: Clue, groups: Groups) -> Clue:
    """A wrong argument is the rank's own mistake. Any other error may be the loss of a peer."""
    reason = groups.get("reason", "")
    if rank := re.search(r"reported by process \[\d+, ?(\d{1,7})\]", reason):
        clue = replace(clue, rank=int(rank[1]))
    if kind := re.search(r"MPI_ERR_\w+", reason):
        clue = replace(clue, detail=kind[0])
    return replace(clue, role=Role.REASON) if _WRONG_ARGUMENT.search(reason[:260]) else clue


def _bad_termination(clue: Clue, groups: Groups) -> Clue:
    """Hydra prints a signal and an exit status alike, and calls status 1 a hang-up."""
    number = clue.status or clue.signal or 0
    signal = number if "signal" in groups and number > 3 else in_status(number)
    signal = signal or (number if number in _HYDRA_SIGNALS else None)
    if signal:
        return replace(clue, role=Role.SIGNAL, signal=signal, status=None)
    return replace(clue, status=number or None, signal=None)


# Each may refuse the match.
REFINEMENTS: dict[str, Callable[[Clue, Groups], Clue | None]] = {
    "login-script": _unless_start_up,
    "path": _with_path,
    "file-or-command": _file_or_command,
    "forrtl": _forrtl,
    "page-fault": _page_fault,
    "mpi-call": _failed_call,
    "hydra-status": _bad_termination,
    "job": schedulers.of_job,
    "site-reason": schedulers.by_reason,
    "only-site-reason": schedulers.only_with_reason,
    "slurm-state": schedulers.slurm_state,
    "pbs-status": schedulers.pbs_status,
    "pbs-total": schedulers.pbs_total,
    "gridengine-limit": schedulers.gridengine_limit,
    "htcondor-hold-code": schedulers.htcondor_hold_code,
}

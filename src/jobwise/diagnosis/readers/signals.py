"""Linux's signals, by each way in which a log may spell them."""

from jobwise.model.failure.clues import Clue

NAMES = (
    *("HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2"),
    *("PIPE", "ALRM", "TERM", "STKFLT", "CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG"),
    *("XCPU", "XFSZ", "VTALRM", "PROF", "WINCH", "IO", "PWR", "SYS"),
)
SIGABRT = 6
ABORTS = (5, SIGABRT)
FAULTS = (4, 7, 8, 11, 24, 25)
# As strsignal, csh and ksh put them.
DESCRIPTIONS = {
    "Hangup": 1,
    "Interrupt": 2,
    "Quit": 3,
    "Illegal instruction": 4,
    "Trace/breakpoint trap": 5,
    "Aborted": 6,
    "Abort": 6,
    "Bus error": 7,
    "Floating point exception": 8,
    "Floating exception": 8,
    "Killed": 9,
    "User defined signal 1": 10,
    "Segmentation fault": 11,
    "Segmentation Fault": 11,
    "Memory fault": 11,
    "User defined signal 2": 12,
    "Broken pipe": 13,
    "Alarm clock": 14,
    "Terminated": 15,
    "CPU time limit exceeded": 24,
    "Cputime limit exceeded": 24,
    "File size limit exceeded": 25,
    "Filesize limit exceeded": 25,
    "Bad system call": 31,
}
# Matches any of them, for `signal_number`.
ANY = rf"(?P<signal>{'|'.join(DESCRIPTIONS)}|\d{{1,2}}\b|(?:SIG)?[A-Z]{{3,6}}[12]?\b)"


def signal_number(word: str) -> int | None:
    """The number of a signal, or None; also None for one that ends no process, as SIGCONT."""
    name = word.removeprefix("SIG")
    number = NAMES.index(name) + 1 if name in NAMES else DESCRIPTIONS.get(word, 0)
    number = int(word) if word.isdecimal() else number
    return number if 0 < number <= len(NAMES) and not 17 <= number <= 23 and number != 28 else None


def in_status(status: int) -> int | None:
    """The signal in an exit status: shells report signal N as 128+N, and PBS as 256+N."""
    return status % 128 if 128 < status < 128 * 3 and 0 < status % 128 <= len(NAMES) else None


def signal_of(clue: Clue) -> int | None:
    """The signal that the clue names, or that its exit status stands for."""
    if clue.source in ("glibc", "c++"):
        return None  # they go on to raise SIGABRT, but do not say so
    return clue.signal or in_status(clue.status or 0)

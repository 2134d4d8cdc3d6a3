"""Messages of one line, as a table. Within a line, the first format that matches wins."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from jobwise.diagnosis.readers.lines import LONGEST_LINE, Stream
from jobwise.model.messages import Message

SIGABRT = 6


class Format(NamedTuple):
    source: str
    literal: str  # in every such line
    pattern: str  # may name the groups subject, detail and rank; compiled when first needed
    cause: str
    statuses: tuple[int, ...] = ()
    subject: str | None = None
    signal: int | None = None


def _loader(literal: str, pattern: str, cause: str, status: int = 127) -> Format:
    return Format("loader", literal, pattern, cause, (status,))


def _shell(literal: str, pattern: str, cause: str, *statuses: int) -> Format:
    return Format("shell", literal, pattern, cause, statuses)


def _setup(source: str, literal: str, pattern: str = "") -> Format:
    return Format(source, literal, pattern, "environment-setup", (1,))


def _glibc(literal: str, pattern: str, cause: str) -> Format:
    return Format("glibc", literal, pattern, cause, signal=SIGABRT)


def _mpi(literal: str, pattern: str, cause: str) -> Format:
    return Format("mpi", literal, pattern, cause)


def _errno(text: str, cause: str, limit: str | None = None, pattern: str = "") -> Format:
    return Format("strerror", text, pattern, cause, subject=limit)


_LOADING = "error while loading shared libraries: "
_NAME = r"(?<![^\s:])(?P<subject>[^\s:]+)"
_QUOTED = "['\u2018](?P<subject>[^'\u2019]+)['\u2019]"
_BASH = r"^\S+: (?:line \d+: )?(?:exec: )?(?P<subject>[^:]+): "
_DASH = r"^\S+: \d+: (?:exec: )?(?P<subject>[^:]+): "
_SETUP_FILE = r"(?<!\S)(?P<subject>\S*(?:/activate|/conda\.sh|/setvars\.sh|/init/(?:ba)?sh)): "

FORMATS = (
    _loader("cannot open shared", f"{_LOADING}{_NAME}: .*No such file", "missing-library"),
    _loader("cannot open shared", f"{_LOADING}{_NAME}: .*Permission denied", "permission-denied"),
    _loader("failed to map segment", f"{_LOADING}{_NAME}: failed to map", "out-of-memory"),
    _loader(
        _LOADING,
        f"{_NAME}: (?P<detail>wrong ELF class.*|invalid ELF header|file too short|ELF file .*)",
        "library-mismatch",
    ),
    _loader(
        "' not found (required by",
        f"{_NAME}: (?P<detail>version `[^']+' not found)",
        "library-mismatch",
        status=1,
    ),
    _loader(
        "symbol lookup error: ", rf"{_NAME}: (?P<detail>undefined symbol: \S+)", "library-mismatch"
    ),
    _loader(
        "relocation error: ", f"{_NAME}: (?P<detail>symbol .* not defined)", "library-mismatch"
    ),
    _loader("CPU ISA level is lower", f"{_NAME}: CPU ISA level", "illegal-instruction"),
    # conda, Environment Modules and Lmod
    _setup("conda", "Run 'conda init' before"),
    _setup("conda", "has not been properly configured to use 'conda activate'"),
    _setup("conda", "Could not find conda environment", r"environment: (?P<subject>\S+)"),
    _setup("conda", "Not a conda environment", r"environment: (?P<subject>\S+)"),
    _setup("modules", "Unable to locate a modulefile for", r"for '?(?P<subject>[^\s']+)"),
    _setup("modules", "Lmod has detected the following error", r'(?:"(?P<subject>[^"]+)"|$)'),
    Format("script", "No such file", f"{_SETUP_FILE}No such file", "environment-setup", (1, 2)),
    # bash, dash, zsh, tcsh, and programs that start another
    _shell(
        "bad interpreter", r"(?P<subject>[^\s:]+): bad interpreter", "bad-interpreter", 126, 127
    ),
    _shell("required file not found", f"{_BASH}cannot execute", "bad-interpreter", 127),
    _shell("cannot execute binary file", f"{_BASH}cannot execute", "bad-interpreter", 126),
    _shell("Exec format error", f"{_DASH}Exec format error", "bad-interpreter", 126),
    _shell("/env: ", f"^/\\S*env: {_QUOTED}: No such file", "bad-interpreter", 127),
    _shell(
        "command not found: ", r"^\S+ command not found: (?P<subject>.+)", "command-not-found", 127
    ),
    _shell(": command not found", f"{_BASH}command not found$", "command-not-found", 127),
    _shell(": not found", f"{_DASH}not found$", "command-not-found", 127),
    _shell(": not found", r"^\S+: line \d+: exec: (?P<subject>[^:]+)", "command-not-found", 127),
    _shell(": Command not found.", f"^{_NAME}: Command not found", "command-not-found", 1),
    _shell(
        "No such file or directory",
        f"^(?:env: |\\w+: failed to run command ){_QUOTED}: No such",
        "command-not-found",
        127,
    ),
    # bash says the same of a missing command and a missing input: only the status differs.
    _shell(
        "No such file", r"^\S+: line \d+: (?P<subject>[^:]+): No such", "command-not-found", 127
    ),
    _shell(
        "Permission denied",
        r"^\S+: (?:line )?\d+: (?:exec: )?(?!cannot )(?P<subject>[^:]+): Permission",
        "permission-denied",
        126,
    ),
    # glibc's checks, each of which ends in abort()
    _glibc("Fatal glibc error: malloc", "", "heap-corruption"),
    _glibc("malloc.c:", r"malloc\.c:\d+.*ssertion", "heap-corruption"),
    _glibc("Assertion `", "Assertion `(?P<subject>.*)' failed", "assertion-failed"),
    _glibc("Assertion '", "Assertion '(?P<subject>.*)' failed", "assertion-failed"),
    _glibc(
        "double free", r"double free (?:or corruption \(|detected in tcache)", "heap-corruption"
    ),
    _glibc("corrupted ", "corrupted (?:size vs|double-linked list)", "heap-corruption"),
    _glibc(
        "(): ",
        r"\b(?:malloc|free|realloc|m\w+_chunk|malloc_consolidate|tcache_thread_shutdown)\(\): "
        r".*(?:invalid|corrupt|unaligned|mismatching|too many chunks)",
        "heap-corruption",
    ),
    _glibc(
        " detected ***", r"(?P<subject>stack smashing|buffer overflow)", "invalid-memory-access"
    ),
    # Open MPI and MPICH
    _mpi("MPI_ABORT was invoked on rank", r"on rank (?P<rank>\d+)", "mpi-abort"),
    _mpi("application called MPI_Abort", r"- process (?P<rank>\d+)", "mpi-abort"),
    _mpi("*** An error occurred in MPI_", r"in (?P<subject>MPI_\w+)", "mpi-error"),
    _mpi(
        "Fatal error in ",
        r"(?:\(rank (?P<rank>\d+) [^)]*\): )?Fatal error in (?:P?MPI|internal)_(?P<subject>\w+)",
        "mpi-error",
    ),
    _mpi("execvp error on file", r"file (?P<subject>\S+) \(No such file", "command-not-found"),
    _mpi("execvp error on file", r"file (?P<subject>\S+) \(Permission", "permission-denied"),
    _mpi("was unable to find the specified executable", "", "command-not-found"),
    _mpi("was unable to launch the specified application as it could not", "", "command-not-found"),
    # What any program may print: the C library's words for an errno.
    _errno("No space left on device", "disk-full"),
    _errno("Disk quota exceeded", "disk-full"),
    _errno("Too many open files", "resource-limit", "nofile", "files(?! in system)"),
    _errno("File too large", "resource-limit", "fsize"),
    _errno("Resource temporarily unavailable", "resource-limit", "nproc", "(?i)fork|thread"),
    _errno(": Cannot fork", "resource-limit", "nproc"),
    _errno("Cannot allocate memory", "out-of-memory"),
    _errno("memory exhausted", "out-of-memory"),
    _errno("ut of memory", "out-of-memory", None, r"(?i)^(?!.*(?:cuda|gpu|hip|device))"),
    _errno("cannot allocate vector of size", "out-of-memory"),
    _errno("java.lang.OutOfMemoryError", "out-of-memory"),
    _errno("Permission denied", "permission-denied", None, r"Permission denied(?! \(publickey)"),
    _errno("Read-only file system", "permission-denied"),
    _errno("cannot open shared object file", "missing-library", None, f"{_NAME}: cannot open sh"),
    _errno("No such file", "missing-file"),
    _errno(": Directory nonexistent", "missing-file"),
    _errno(": can't cd to ", "missing-file"),
    Format("r", "there is no package called", f"called {_QUOTED}", "missing-module", (1,)),
    Format("perl", " in @INC", r"^Can't locate (?P<subject>\S+) in @INC", "missing-module", (2,)),
)
_SPEAKER = re.compile(r"(?:\S*/)?([\w.+-]+): ")
_PATH = re.compile(
    "(?<!\\w)['\"\u2018`]([^'\"\u2019]+)['\"\u2019]|can't cd to (.+)"
    r"|(?<![^\s:])([^\s:]+): (?:No such file|Permission denied|Read-only|Directory nonex)"
)


def read_formats(stream: Stream) -> Iterator[Message]:
    taken: dict[int, Format] = {}
    for form in FORMATS:
        for line in stream.holding(form.literal):
            earlier = taken.get(line.start)
            if earlier and not (earlier.source == "shell" and form.source == "strerror"):
                continue
            if message := _read(form, line.text):
                taken[line.start] = form
                excused = stream.excused(line, *stream.after(line, 1))
                yield replace(message, lines_after=stream.lines_after(line), excused=excused)


def read_line(text: str) -> Message | None:
    """The meaning of words that are known to be a failure's reason, such as an exception's."""
    text = text[:LONGEST_LINE]
    messages = (_read(form, text) for form in FORMATS if form.literal in text)
    return next(filter(None, messages), None)


def _read(form: Format, text: str) -> Message | None:
    if not (match := re.search(form.pattern, text)):
        return None
    groups = match.groupdict()
    subject = form.subject or groups.get("subject")
    if subject is None and form.source == "strerror" and (path := _PATH.search(text)):
        subject = path[path.lastindex or 0]
    speaker = _SPEAKER.match(text)
    return Message(
        form.cause,
        form.source,
        (text,),
        subject=subject,
        detail=groups.get("detail"),
        speaker=speaker[1] if speaker else None,
        statuses=form.statuses,
        signal=form.signal,
        rank=int(groups["rank"]) if groups.get("rank") else None,
    )

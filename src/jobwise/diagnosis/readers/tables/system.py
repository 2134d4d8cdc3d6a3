"""The loader, shells, conda and modules, glibc, and the C library's words for an errno."""

import re

from msgspec.structs import replace

from jobwise.diagnosis.readers.phrases import AFTER_ALARM, BEFORE_ALARM, Groups, Phrase, says
from jobwise.diagnosis.readers.signals import SIGABRT
from jobwise.model.messages import Message

_LOADING = r"<<error while loading shared libraries:>> (?P<subject>[^\s:]+): "
_NAME = r"(?<![^\s:])(?P<subject>[^\s:]+)"
_QUOTED = "['\u2018](?P<subject>[^'\u2019]+)['\u2019]"
_LINE = r"(?:: (?:line )?\d+|\[\d+\]): (?:exec: )?"
_PLACE = r"(?:[Ff]ile|[Dd]irectory|[Pp]ath):? (?:\S+ )?"
_PATH = re.compile(
    "(?<!\\w)['\"\u2018`]([^'\"\u2019]+)['\"\u2019]|can't cd to (.+)"
    r"|(?<![^\s:])([^\s:]+): (?:No such file|Permission denied|Read-only|Directory nonex)"
)
_START_UP = re.compile(r"\.(?:bashrc|cshrc|\w*profile|login|bash_logout)|/etc/(?:bashrc|profile)")
_FOR_TERMINALS = ("tput", "stty", "tset", "clear", "mesg", "resize", "dircolors")


def _unless_start_up(message: Message, groups: Groups) -> Message:
    """A login script that stumbles in a batch job seldom stops it."""
    noise = _START_UP.search(message.quote[0]) or message.subject in _FOR_TERMINALS
    return replace(message, excused=True) if noise else message


def _with_path(message: Message, groups: Groups) -> Message | None:
    if message.subject is None and (path := _PATH.search(message.quote[0])):
        message = replace(message, subject=path[path.lastindex or 0])
    return _unless_start_up(message, groups)


def _loader(cause: str, *entries: str, status: int = 127) -> list[Phrase]:
    return says("loader", "fatal", cause, None, *entries, statuses=(status,))


def _shell(cause: str, statuses: tuple[int, ...], *entries: str) -> list[Phrase]:
    return says(
        "shell", "error", cause, None, *entries, statuses=statuses, reading=_unless_start_up
    )


def _setup(source: str, *entries: str, statuses: tuple[int, ...] = (1,)) -> list[Phrase]:
    return says(source, "error", "environment-setup", None, *entries, statuses=statuses)


def _glibc(cause: str, *entries: str) -> list[Phrase]:
    return says("glibc", "fatal", cause, None, *entries, signal=SIGABRT)


def _errno(cause: str, *entries: str, limit: str | None = None) -> list[Phrase]:
    return says("strerror", "error", cause, None, *entries, subject=limit, reading=_with_path)


# Each covers the alarming words that it goes on to quote.
HARMLESS = says(
    "noise",
    "harmless",
    "ok",
    None,
    r"<<Could not load dynamic library>>.{0,300}?No such file or directory",
    r"<<Could not dlopen library>>.{0,300}?No such file or directory",
    r"<<failed call to cuInit>>(?:.{0,90}?(?:is detected|unknown error))?",
    r"<<component_find: unable to open>>.{0,400}?\(ignored\)",
    r"<<component_repository_open: unable to open>>.{0,400}?\(ignored\)",
    r"<<from LD_PRELOAD cannot be preloaded>>.{0,80}?ignored",
    r"<<libibverbs: Warning:>>(?: couldn't (?:load|open).{0,200}?or directory| RLIMIT_MEMLOCK)",
    r"<<librdmacm: >>(?:Warning|Fatal).{0,40}",
    r"<<CUDA initialization:>>.{0,400}?\(Triggered internally",
    r"<<The library attempted to open the following supporting CUDA>>.{0,500}or directory",
    r"<<Failed to load image Python extension>>.{0,200}?(?:or directory|undefined symbol)",
    r"<<NCCL INFO>>(?: NET/Plugin| TUNER/Plugin| Failed to open).{0,160}?(?:or directory|found)",
    r"<<cannot change locale>>.{0,40}?No such file or directory",
    r"<<The following floating-point exceptions are signalling>>",
    r"<<to enable>> (?:a )?(?:core|stack)",
    r"<<Disabling core dump>>.{0,60}?denied",
    r"<<Could not create directory>> '\S+\.ssh'(?: \([\w -]+\))?",
    r"<<Got SIG>>(?:QUIT|TERM|HUP)\. (?:Performing|Re-reading)",  # HTCondor's own daemons
    "Floating point exception trapping",
    r"<<the most common causes when it does occur are:>>.{0,200}?out of memory",  # Open MPI
    r"<<get_mempolicy>>: [\w ]{0,24}",
)

PROGRAMS = [
    *_loader("missing-library", f"{_LOADING}cannot open.{{0,40}}?No such file"),
    *_loader("permission-denied", f"{_LOADING}cannot .{{0,60}}?Permission denied"),
    *_loader("permission-denied", f"{_LOADING}failed to map.{{0,40}}?Operation not permitted"),
    *_loader("out-of-memory", f"{_LOADING}(?:failed to map|cannot (?:map|allocate))"),
    *_loader(
        "library-mismatch",
        _LOADING + r"(?P<detail>wrong ELF class: \w+|invalid ELF header|file too short|ELF \w+ \w+"
        r"|undefined symbol: \S+|unsupported version)",
        r"<<symbol lookup error:>> (?P<subject>[^\s:]+): (?P<detail>undefined symbol: \S+)",
        r"<<relocation error:>> (?P<subject>[^\s:]+): (?P<detail>symbol .{1,200}? not defined)",
    ),
    *_loader("missing-library", "<<error while loading shared libraries:>> ?(?P<subject>[^\\s:]+)"),
    *_loader(
        "library-mismatch",
        _NAME + r"<<: version>> (?P<detail>[`'\u2018][^'\u2019]+['\u2019] not found)",
        status=1,
    ),
    *_loader("illegal-instruction", f"{_NAME}<<: CPU ISA level is lower>>"),
    *says(
        "loader",
        "fatal",
        "missing-library",
        None,
        r"<<Library not loaded:>> (?P<subject>\S+)",
        f"{_NAME}<<: open failed: No such file>>",
        r"<<Intel MKL FATAL ERROR: Cannot load>> (?P<subject>\S+?)\.? ",
        r"<<Cannot load module>> (?P<subject>lib\S+?)\.? ",
    ),
    *says("loader", "error", "missing-library", None, r"(?P<subject>lib\S+) <<=> not found>>"),
    *says(
        "loader",
        "fatal",
        "library-mismatch",
        "{who} was built against other versions of the system or its libraries than it got",
        "FATAL: kernel too old",
        "HDF5 library version mismatched error",
        "numpy.dtype size changed, may indicate",
        "module compiled against API version",
        "module compiled against ABI version",
        "cuDNN version incompatibility",
        r"<<Loaded runtime CuDNN library:>> \S+ but source was compiled with",
        "A module that was compiled using NumPy 1.x cannot be run",
        "has been compiled by a more recent version of the Java Runtime",
        advice="Load what it was built with, or rebuild it on the node.",
    ),
    *says(
        "loader",
        "fatal",
        "illegal-instruction",
        "{who} was built for a newer CPU than the node has",
        "Please verify that both the operating system and the processor support",
        "This program was not built to run on the processor in your system",
        "This program was not built to run in your system",
        "Fatal glibc error: CPU does not support",
        "instructions, but these aren't available on your machine",
        r"compiled (?:with|for) .{1,60}<<not available on this>> (?:processor|CPU|machine)",
        advice="Rebuild it on the node, or with a lower `-march` or `-x`.",
    ),
    *_setup(
        "conda",
        "Run 'conda init' before",
        "has not been properly configured to use 'conda activate'",
        "Run 'mamba init' to be able to run",
        "is running as a subprocess and can't modify the parent shell",
        r"<<Could not find conda environment:>> (?P<subject>\S+)",
        r"<<Not a conda environment:>> (?P<subject>\S+)",
    ),
    *_setup(
        "modules",
        r"<<Unable to locate a modulefile for>> '?(?P<subject>[^\s']+)",
        r'<<Lmod has detected the following error>>(?:[^"]{0,120}"(?P<subject>[^"]+)")?',
        r"<<ERROR:>>\d+: Module '(?P<subject>[^']+)' (?:depends on|conflicts with)",
        r"(?P<subject>\S+) <<cannot be loaded due to>> (?:missing prereq|a conflict)",
    ),
    *_setup(
        "script",
        r"(?<!\S)(?P<subject>\S*(?:activate|/conda\.sh|vars\.c?sh|/modules\.c?sh|/init/(?:ba)?sh))"
        "<<: No such file>>",
        statuses=(1, 2),
    ),
    *says(
        "shell",
        "error",
        "environment-setup",
        "the script needs {subject}, which is not set in the job",
        f"{_LINE}(?P<subject>[A-Za-z_]\\w*)<<: unbound variable>>",
        r"(?P<subject>[A-Za-z_]\w*)<<: Undefined variable.>>",
        advice="Set it in the script, or have the scheduler pass it on.",
        statuses=(1,),
        reading=_unless_start_up,
    ),
    *says(
        "runtime",
        "fatal",
        "environment-setup",
        "Python could not find its own standard library",
        r"<<Fatal Python error:>> (?:Py_Initialize|init_?fs_?encoding|init_import_site)",
        advice="Unset PYTHONHOME, and check that PYTHONPATH belongs to this Python.",
    ),
    *_shell(
        "bad-interpreter",
        (126, 127),
        r"(?P<subject>[^\s:]+)<<: bad interpreter>>(?:: No such file|: Permission denied)?",
        r"(?P<subject>[^\s:]+)<<: bad ELF interpreter>>(?:: No such file)?",
        f"{_NAME}<<: cannot execute: required file not found>>",
        f"{_NAME}<<: cannot execute binary file>>(?:: Exec format error)?",
        f"{_NAME}<<: Exec format error>>",
        r"exec user process caused:? \"?<<exec format error>>",
        r"/bin<</env: >>['\u2018]?(?P<subject>[^\s:'\u2019]+)['\u2019]?: No such file",
    ),
    *_shell(
        "command-not-found",
        (127,),
        r"zsh:(?:\d+:)? <<command not found: >>(?P<subject>\S+)",
        f"{_NAME}<<: command not found>>",
        f"{_LINE}(?:\\S+: )?(?P<subject>[^\\s:]+)<<: not found>>",
        f"(?:env: |\\w+: failed to run command ){_QUOTED}<<: No such file or directory>>",
        r": line \d+: (?P<subject>[^:]+)<<: No such file>>",
    ),
    *_shell("command-not-found", (1,), f"{_NAME}<<: Command not found.>>"),
    *_shell("permission-denied", (126,), f"{_LINE}(?P<subject>[^\\s:]+)<<: Permission denied>>"),
    *says(
        "shell",
        "error",
        "bad-interpreter",
        "the script has Windows line ends",
        r"<<syntax error near unexpected token>> \S{0,12}\\r",
        "script is written in DOS/Windows text format",
        "script contains DOS line breaks",
        advice="Convert the script with `sed -i 's/\\r$//' FILE`.",
        statuses=(1, 2),
    ),
    *_glibc(
        "heap-corruption",
        "Fatal glibc error: malloc",
        r"<<malloc.c:>>\d+.{0,40}?ssertion",
        r"<<double free>> (?:or corruption|detected in tcache)",
        "corrupted size vs",
        "corrupted double-linked list",
        r"\b(?:malloc|free|realloc|m\w+_chunk|malloc_consolidate|tcache_thread_shutdown)<<():>> "
        r"(?:\w+ ){0,3}(?:invalid|corrupt|unaligned|mismatching|too many chunks)",
        "*** glibc detected ***",
        "pointer being freed was not allocated",
        "Attempt to free invalid pointer",
    ),
    *_glibc(
        "assertion-failed",
        r"<<Assertion >>[`'\u2018](?P<subject>.{1,500}?)['\u2019] failed",
        r"<<Assertion failed>>(?: in file \S+ at line \d+|:)",
        r"<<Check failed:>> (?!.{0,80}(?:cuda|CUDA|CUBLAS|CUDNN))",
    ),
    *_glibc(
        "invalid-memory-access", r"(?P<subject>stack smashing|buffer overflow)<< detected ***>>"
    ),
    *says(
        "r",
        "fatal",
        "missing-module",
        None,
        f"<<there is no package called>> {_QUOTED}",
        statuses=(1,),
    ),
    *says(
        "python",
        "error",
        "missing-module",
        None,
        r"python[\d.]*<<: No module named>> (?P<subject>[\w.]+)",
        statuses=(1,),
    ),
    *says(
        "perl",
        "fatal",
        "missing-module",
        None,
        r"<<Can't locate>> (?P<subject>\S+) in @INC",
        statuses=(2,),
    ),
]

ERRNO = [
    *_errno(
        "disk-full",
        "No space left on device",
        "Disk quota exceeded",
        "Disc quota exceeded",
    ),
    *_errno("resource-limit", "<<Too many open files>>(?! in system)", limit="nofile"),
    *_errno("resource-limit", "File too large", limit="fsize"),
    # Unlike other stumbles of a login script, this one stops every command after it too.
    *says("strerror", "error", "resource-limit", None, "fork: retry: ", subject="nproc"),
    *_errno(
        "resource-limit",
        r"(?:[Ff]ork|[Tt]hread|system_error|OMP: ).{0,160}<<Resource temporarily unavailable>>",
        ": Cannot fork",
        "can't start new thread",
        r"<<unable to create>> (?:new )?native thread",
        limit="nproc",
    ),
    *_errno(
        "out-of-memory",
        "Cannot allocate memory",
        "memory exhausted",
        r"[Ee]xceed(?:ed|s) (?:its |the )?<<memory limit>>",
        r"[Mm]<<emory limit>> (?:was )?exceeded",
        r"\b[Oo]<<ut of memory>>",
        "cannot allocate vector of size",
        r"<<alloc: cannot allocate>> \d",
        "can't allocate memory",
        "Not enough memory",
        r"<<emory allocation>> (?:of \d+ bytes )?(?:failed|failure|error)",
        r"(?:(?:[Ff]ailed|[Uu]nable) to|[Cc]ould not|[Cc]ouldn't|[Cc]annot)<< allocate>> "
        r"(?:(?:enough |requested )?memory|(?:\w+: )?[\d.]+ ?(?:bytes|[KMGT]i?[Bb]))",
        "std::bad_alloc",
        r"<<Insufficient>> (?:virtual )?memory",
        rf"{AFTER_ALARM}<<insufficient>> (?:virtual )?memory",
    ),
    *_errno(
        "permission-denied",
        r"<<Permission denied>>(?! \((?:publickey|gssapi)|, please try)",
        r"(?:zsh:\S*|\S:) <<permission denied>>",
        "Read-only file system",
    ),
    *_errno("missing-library", f"{_NAME}<<: cannot open shared object file>>(?:: No such file)?"),
    *_errno("library-mismatch", _NAME + r"<<: undefined symbol:>> (?P<detail>\S+)"),
    *_errno("missing-file", "No such file", ": Directory nonexistent", ": can't cd to "),
    *_errno(
        "missing-file",
        r"(?:Cannot|cannot|Could not|Unable to)<< open>> (?:input )?file",
        r"[Ff]<<ile not found>>",
        rf"{AFTER_ALARM}{_PLACE}<<does not exist>>",
        rf"{_PLACE}<<does not exist>>{BEFORE_ALARM}",
    ),
    *says(
        "strerror",
        "error",
        "resource-limit",
        "its arguments and variables are too long",
        "Argument list too long",
    ),
]

"""Compares a shell's context with a job's, and keeps the differences that could matter.

No I/O. Every text is one printable line.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jobwise.diagnosis.rules.stopped.limits import LIMITS_THAT_MATTER, limit_title, limit_value
from jobwise.dialects.description import job_variables
from jobwise.model.job.context import UNLIMITED, Context, Difference, DifferenceKind, Program
from jobwise.model.job.gpu import DRIVER_LIBRARY, VISIBILITY_VARIABLES
from jobwise.model.job.task import defaults_in
from jobwise.model.secrets.hiding import is_secret
from jobwise.model.text import as_text, counted, first_few, one_line

_SET_BY_JOBWISE = re.compile(
    rb"JOBWISE_.*|TMPDIR|I_MPI_PIN.*|I_MPI_GTOOL"
    rb"|(?:I_MPI_)?HYDRA_(?:HOST_FILE|BINDING|IFACE|LAUNCHER.*|BOOTSTRAP.*|RMK|ENV|BRANCH_COUNT)"
    rb"|(?:OMPI|PRTE)_MCA_(?:ras|plm.*|orte_leave_session_attached)"
    rb"|(?:OMPI|PRTE)_MCA_.*(?:hostfile|bind|mapping|oversubscribe|yield_when_idle).*"
)
# HTCondor sets a dozen of these for every job.
_THREAD_COUNT = re.compile(
    rb".*_THREAD(?:S|_LIMIT)|CUBACORES|GOMAXPROCS|PYTHON_CPU_COUNT|TF_LOOP_.*"
)
_CHOOSING_CARDS = (*VISIBILITY_VARIABLES, b"CUDA_DEVICE_ORDER")
_OF_THE_SESSION = re.compile(
    rb"_|PWD|OLDPWD|SHLVL|HOSTNAME|HOST|MAIL|COLUMNS|LINES|PS[0-4]|R?PROMPT.*|HIST(?:FILE|FILESIZE"
    rb"|SIZE|CONTROL|IGNORE|TIMEFORMAT)|TERM|TERM_.*|TERMCAP|TERMINFO.*|COLORTERM|COLORFGBG"
    rb"|LS_COLORS|LSCOLORS|CLICOLOR|LESS.*|PAGER|EDITOR|VISUAL|BROWSER|TMUX.*|STY|WINDOW|WINDOWID"
    rb"|SSH_(?:CLIENT|CONNECTION|TTY|AGENT_PID)|GPG_TTY|MOTD_SHOWN|SESSION_MANAGER|DESKTOP_.*"
    rb"|XDG_(?:SESSION_.*|SEAT.*|VTNR|CURRENT_DESKTOP|MENU_PREFIX)|DBUS_.*|INVOCATION_ID"
    rb"|JOURNAL_STREAM|SYSTEMD_EXEC_PID|(?:VSCODE|ITERM|KITTY|KONSOLE|GNOME|VTE|WT|STARSHIP)_.*"
    rb"|CONDA_PROMPT_MODIFIER|VIRTUAL_ENV_PROMPT|_ModuleTable.*|__LMOD_.*|__MODULES_.*"
)
# Those that decide which code runs, in the order in which to suspect them.
_SEARCH_VARIABLES = (
    *(b"LD_LIBRARY_PATH", b"PATH", b"LD_PRELOAD", b"PYTHONPATH", b"PYTHONHOME", b"VIRTUAL_ENV"),
    *(b"CONDA_PREFIX", b"LOADEDMODULES", b"R_LIBS", b"PERL5LIB", b"CLASSPATH"),
)
# Those that nearly every shell has and few programs need.
_COMMONPLACE = re.compile(
    rb"USER|LOGNAME|SHELL|LANG|LANGUAGE|LC_.*|TZ|MANPATH|INFOPATH|DISPLAY|_.*"
    rb"|(?:XDG|SSH|GIT|BASH_FUNC|LMOD|CONDA)_.*"
)
_OWN_COMMANDS = re.compile(rb"^[^:]*/(?:job|\d+\.work)/\.commands:")  # holds our `srun`
MAX_VALUE_LENGTH = 80

_PATH_LIST = re.compile(rb".*(?:PATH|_DIRS|LIBS?)|LD_PRELOAD|LOADEDMODULES")

_PLENTY = 1 << 16  # of files or processes; above it the figure merely follows a machine's memory
# Flags for instructions that compilers emit; most others concern the kernel alone.
_INSTRUCTION_SETS = re.compile(
    r"avx.*|amx_.*|s?sse.*|fma4?|bmi[12]|f16c|popcnt|movbe|abm|adx|aes|vaes|gfni|sha_ni"
    r"|v?pclmulqdq|sve.*|sme.*|asimd.*|atomics|bf16|i8mm"
)


def could_matter(variable: bytes) -> bool:
    unlikely = _SET_BY_JOBWISE, _OF_THE_SESSION, job_variables()
    return not any(names.fullmatch(variable) for names in unlikely)


def differing_variables(shell: Context, job: Context) -> list[bytes]:
    """Every variable that differs, the most suspect first."""

    def suspicion(name: bytes) -> tuple[int, bool, bytes]:
        known = name in _SEARCH_VARIABLES
        rank = _SEARCH_VARIABLES.index(name) if known else len(_SEARCH_VARIABLES)
        return rank, name in job.env, name

    env = {n: _OWN_COMMANDS.sub(b"", v) if n == b"PATH" else v for n, v in job.env.items()}
    return sorted({name for name, _ in shell.env.items() ^ env.items()}, key=suspicion)


class Suspects(NamedTuple):
    """The variables that differ and could matter."""

    search: list[bytes]
    others: list[bytes]
    commonplace: list[bytes]


def suspects(shell: Context, job: Context) -> Suspects:
    names = [name for name in differing_variables(shell, job) if could_matter(name)]
    ours = defaults_in(job.env) | defaults_in(shell.env)
    names = [name for name in names if name not in ours]
    if in_a_pool(job):
        names = [name for name in names if name not in _CHOOSING_CARDS]
    if job.env.get(b"BATCH_SYSTEM") == b"HTCondor":
        names = [name for name in names if name in shell.env or not _THREAD_COUNT.fullmatch(name)]
    commonplace = [name for name in names if _COMMONPLACE.fullmatch(name)]
    others = [name for name in names if name not in _SEARCH_VARIABLES and name not in commonplace]
    return Suspects([name for name in names if name in _SEARCH_VARIABLES], others, commonplace)


def in_a_pool(job: Context) -> bool:
    return b"JOBWISE_JOB_ID" in job.env


def differences(shell: Context, job: Context, *, gpu: bool = False) -> tuple[Difference, ...]:
    """The differences, most relevant first. `gpu`: the job wanted a card."""
    compare = Comparison(shell, job)
    search, others, commonplace = suspects(shell, job)
    return (
        *compare.programs(),
        *compare.libraries(),
        *(compare.gpus() if gpu or job.uses_cuda else ()),
        *(compare.variable(name) for name in others if as_text(name) in job.mentioned),
        *map(compare.variable, search),
        *(compare.limit(name) for name in LIMITS_THAT_MATTER if _limit_matters(name, shell, job)),
        *compare.directory(),
        *(compare.variable(name) for name in others if as_text(name) not in job.mentioned),
        *compare.machine(),
        *compare.identity(),
        *map(compare.variable, commonplace),
    )


def summarise(found: Sequence[Difference]) -> list[str]:
    """The differences as lines, with the variables that one side lacks on one line."""
    lines, gathered = [], set()
    for difference in found:
        if difference.only_in is None:
            lines.append(difference.text)
        elif difference.only_in not in gathered:
            gathered.add(difference.only_in)
            names = [other.name for other in found if other.only_in == difference.only_in]
            lines.append(f"{_ONLY_IN[difference.only_in]}: {first_few(names)}")
    return lines


_ONLY_IN = {
    "shell": "Set in your shell but not in the job",
    "job": "Set in the job but not in your shell",
}


class Comparison:
    """Puts differences into words."""

    def __init__(
        self, shell: Context, job: Context, names: tuple[str, str] = ("your shell", "the job")
    ) -> None:
        self.shell, self.job, self._names = shell, job, names
        self._jobs = f"{names[1][:1].upper()}{names[1][1:]}'s"

    def _difference(self, kind: DifferenceKind, name: str, text: str) -> Difference:
        return Difference(kind, one_line(name), one_line(text))

    def _contrast(
        self, kind: DifferenceKind, name: str, subject: str, shell: str | None, job: str | None
    ) -> Difference:
        shell, job = shell or "not found", job or "not found"
        return self._difference(
            kind, name, f"{subject} {shell} in {self._names[0]}, {job} in {self._names[1]}"
        )

    def variable(self, variable: bytes) -> Difference:
        name = one_line(as_text(variable))
        ours, theirs = self.shell.env.get(variable), self.job.env.get(variable)
        if theirs is None:
            return Difference("variable", name, f"{_ONLY_IN['shell']}: {name}", "shell")
        if ours is None:
            return Difference("variable", name, f"{_ONLY_IN['job']}: {name}", "job")
        if is_secret(variable, ours) or is_secret(variable, theirs):
            return self._difference(
                "variable", name, f"{name} has another value in {self._names[1]}"
            )
        if _PATH_LIST.fullmatch(variable) and b":" in ours + theirs:
            return self._difference("variable", name, self._path_list(name, ours, theirs))
        return self._contrast("variable", name, f"{name} is", *self._values(ours, theirs))

    def _values(self, ours: bytes, theirs: bytes) -> tuple[str, str]:
        """Quoted, and cut down to where they part."""
        shell, job = as_text(ours), as_text(theirs)
        start = 0
        if max(len(shell), len(job)) > MAX_VALUE_LENGTH:
            parting = (at for at, (a, b) in enumerate(zip(shell, job, strict=False)) if a != b)
            start = max(0, next(parting, min(len(shell), len(job))) - MAX_VALUE_LENGTH // 2)
        end = start + MAX_VALUE_LENGTH

        def excerpt(text: str) -> str:
            return f'"{"..." if start else ""}{text[start:end]}{"..." if len(text) > end else ""}"'

        return excerpt(shell), excerpt(job)

    def _path_list(self, name: str, ours: bytes, theirs: bytes) -> str:
        shell, job = (
            dict.fromkeys(entry or "." for entry in as_text(value).split(":"))
            for value in (ours, theirs)
        )
        parts = []
        if lacking := [entry for entry in shell if entry not in job]:
            parts.append(f"lacks {first_few(lacking)}")
        if added := [entry for entry in job if entry not in shell]:
            parts.append(f"adds {first_few(added)}")
        if parts:
            return f"{self._jobs} {name} {'; it '.join(parts)}"
        for expected, entry in zip(shell, job, strict=True):
            if expected != entry:
                return f"{self._jobs} {name} has {entry} before {expected}"
        return f"{self._jobs} {name} has the same entries, written differently"

    def limit(self, name: str) -> Difference:
        ours, theirs = (limit_value(name, side.limits[name]) for side in (self.shell, self.job))
        subject = f"The limit on {limit_title(name)} is"
        return self._contrast("limit", name, subject, ours, theirs)

    def directory(self) -> Iterator[Difference]:
        ours, theirs = as_text(self.shell.cwd), as_text(self.job.cwd)
        if ours and theirs and ours != theirs:
            yield self._contrast("directory", theirs, "The directory is", ours, theirs)

    def affinity(self) -> Difference:
        ours, theirs = (counted(len(side.cpus), "CPU") for side in (self.shell, self.job))
        return self._contrast("affinity", "cpus", "A program may use", ours, theirs)

    def programs(self) -> Iterator[Difference]:
        ours, theirs = self.shell.command, self.job.command
        if not ours or not theirs or ours.name != theirs.name:
            return
        if not _same_path(ours.path, theirs.path):
            yield self._contrast("program", ours.name, f"{ours.name} is", ours.path, theirs.path)
        elif ours.interpreter and not _same_path(ours.interpreter_path, theirs.interpreter_path):
            subject = f"The script's interpreter, {ours.interpreter}, is"
            paths = ours.interpreter_path, theirs.interpreter_path
            yield self._contrast("program", ours.interpreter, subject, *paths)

    def libraries(self) -> Iterator[Difference]:
        seen = set()
        pairs = [(p, library) for p in self.job.resolved_programs() for library in p.libraries]
        for program, library in sorted(pairs, key=lambda pair: pair[1].path is not None):
            ours = self.shell.find_library(library.name)
            if library.name in seen or not ours or _same_path(ours.path, library.path):
                continue
            if not _same_executable(program, self.shell.command):
                # The shell never resolved this program, so only its LD_LIBRARY_PATH is known,
                # and that counts only where the program's own search path leaves it a say.
                if ours.found_by != "LD_LIBRARY_PATH" or library.found_by in ("RPATH", "path"):
                    continue
                offered = self.job.library_folders
                if library.path and self.shell.library_folders == offered:
                    continue
            elif library.path and ours.found_by == library.found_by == "system":
                continue  # another distribution's layout, which `machine` reports
            seen.add(library.name)
            subject = f"{library.name} is"
            yield self._contrast("library", library.name, subject, ours.path, library.path)

    def machine(self) -> Iterator[Difference]:
        shell, job = self.shell, self.job
        for name, subject, ours, theirs in (
            ("architecture", "The architecture is", shell.architecture, job.architecture),
            ("glibc", "glibc is", shell.glibc, job.glibc),
            ("os", "The system is", shell.os_release, job.os_release),
            ("kernel", "The kernel is", _series(shell.kernel), _series(job.kernel)),
        ):
            if ours and theirs and ours != theirs:
                yield self._contrast("system", name, subject, ours, theirs)
        lacking = sorted(filter(_INSTRUCTION_SETS.fullmatch, {*shell.cpu_flags} - {*job.cpu_flags}))
        if lacking and job.cpu_flags and shell.architecture == job.architecture:
            model = f" ({job.cpu_model})" if job.cpu_model else ""
            text = f"The job's CPU{model} lacks {first_few(lacking)}, which your shell's has"
            yield self._difference("cpu", "flags", text)
        # A pool pins each job to the CPUs that it asked for, which is no surprise.
        if not in_a_pool(job) and 0 < len(job.cpus) < len(shell.cpus):
            yield self.affinity()

    def gpus(self) -> Iterator[Difference]:
        shell, job = self.shell.gpu, self.job.gpu
        if shell is None or job is None:
            return
        if shell.driver != job.driver:
            versions = shell.driver or "not loaded", job.driver or "not loaded"
            yield self._contrast("gpu", "driver", "NVIDIA's driver is", *versions)
        # The library comes with the driver, so between two drivers it is no news.
        follows_driver = shell.driver != job.driver and shell.library and job.library
        is_reported = any(each.name == DRIVER_LIBRARY for each in self.libraries())
        if not (_same_path(shell.library, job.library) or follows_driver or is_reported):
            subject = f"{DRIVER_LIBRARY} is"
            yield self._contrast("gpu", DRIVER_LIBRARY, subject, shell.library, job.library)
        usable = [path for path in shell.devices if path not in shell.denied]
        if denied := [path for path in usable if path in job.denied]:
            text = f"Your shell may open {first_few(denied)}, but the job may not"
            yield self._difference("gpu", "devices", text)
        elif usable and not job.devices:
            text = f"Your shell has {first_few(usable)}, but the job has no GPU device files"
            yield self._difference("gpu", "devices", text)
        if usable and in_a_pool(self.job) and self.job.hides_gpus and not self.shell.hides_gpus:
            text = "CUDA_VISIBLE_DEVICES hides every GPU from the job, but not from your shell"
            yield self._difference("gpu", "visibility", text)

    def identity(self) -> Iterator[Difference]:
        shell, job = self.shell, self.job
        if shell.user and job.user and shell.user != job.user:
            yield self._contrast("user", "user", "The user is", shell.user, job.user)
        elif job.groups and (lacking := [str(g) for g in shell.groups if g not in job.groups]):
            text = (
                f"Groups that your shell is in but the job is not (see `id`): {first_few(lacking)}"
            )
            yield self._difference("user", "groups", text)
        if shell.umask != job.umask:
            yield self.umask()

    def umask(self) -> Difference:
        masks = f"{self.shell.umask:04o}", f"{self.job.umask:04o}"
        return self._contrast("user", "umask", "The umask is", *masks)


def _limit_matters(name: str, shell: Context, job: Context) -> bool:
    ours, theirs = shell.limits.get(name), job.limits.get(name)
    if ours is None or theirs is None or ours == theirs:
        return False
    if name == "stack":  # it also sizes each thread's stack, so more can be as harmful as less
        return True
    if theirs == UNLIMITED or (name in ("nofile", "nproc") and theirs >= _PLENTY):
        return False
    return ours == UNLIMITED or theirs < ours


def _same_path(one: str | None, other: str | None) -> bool:
    """On today's systems /bin and /lib are links into /usr."""
    return (one or "").removeprefix("/usr") == (other or "").removeprefix("/usr")


def _same_executable(one: Program, other: Program | None) -> bool:
    return other is not None and _same_path(
        one.interpreter_path or one.path, other.interpreter_path or other.path
    )


def _series(kernel: str | None) -> str | None:
    return kernel and ".".join(kernel.split(".")[:2])

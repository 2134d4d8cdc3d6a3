"""Which of the variables that differ between a shell and a job could matter, and how much."""

import re
from typing import NamedTuple

from jobwise.dialects.description import job_variables
from jobwise.model.context import Context
from jobwise.model.defaults import defaults_in
from jobwise.model.gpu import VISIBILITY_VARIABLES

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
_OWN_COMMANDS = re.compile(rb"^[^:]*/job/\.commands:")  # where a Slurm job finds our `srun`


def could_matter(variable: bytes) -> bool:
    unlikely = _SET_BY_JOBWISE, _OF_THE_SESSION, job_variables()
    return not any(names.fullmatch(variable) for names in unlikely)


def differing_variables(shell: Context, job: Context) -> list[bytes]:
    """All of them, the most suspect first."""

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

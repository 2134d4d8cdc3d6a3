"""Stands in for `srun` in a job that was handed to Slurm, and puts the recorder around each task.

Wherever it is not sure of the command line, the real `srun` gets it unchanged.
"""

import itertools
import os
import re
import shlex
import signal
import sys
from collections.abc import Sequence

from jobwise.context.command import DEFAULT_PATH
from jobwise.sites.commands import find_real
from jobwise.sites.folder import BASH, LAUNCHER, SHIMS, given_environment

_RECORDS, _DEADLINE = b"JOBWISE_RANK_RECORDS", b"JOBWISE_DEADLINE"
_FUNCTION = b"BASH_FUNC_srun%%"

_SHORT_WITH_VALUE = "ABCDFGJLMNSTWbcdeimnopqrtwx"
_SHORT_OPTIONAL = "IKk"
_SHORT_ALONE = "EHOQXZlsuv"
_CHDIR = re.compile(rf"(?:--chd\w*=?|-[{_SHORT_ALONE}]*D)(.*)")
_WITH_VALUE = (
    "account acctg-freq begin chdir clusters comment constraint core-spec cores-per-socket cpu-bind"
    " cpu_bind cpu-freq cpus-per-gpu cpus-per-task deadline dependency distribution epilog error"
    " exclude export extra-node-info gpu-bind gpu-freq gpus gpus-per-node gpus-per-socket"
    " gpus-per-task gres gres-flags het-group hint input job-name jobid licenses mail-type"
    " mail-user mem mem-bind mem_bind mem-per-cpu mem-per-gpu mincpus mpi network nodefile nodelist"
    " nodes ntasks ntasks-per-core ntasks-per-gpu ntasks-per-node ntasks-per-socket open-mode"
    " output partition profile prolog qos relative reservation signal slurmd-debug"
    " sockets-per-node task-epilog task-prolog tasks-per-node thread-spec threads threads-per-core"
    " time time-min tmp tres-bind tres-per-task wait"
)
_ALONE = (
    "contiguous disable-status exact exclusive external-launcher immediate kill-on-bad-exit label"
    " nice no-kill overcommit overlap oversubscribe preserve-env propagate quiet quit-on-interrupt"
    " resv-ports spread-job unbuffered use-min-nodes verbose whole"
)
# With these the command is no program on the node, or runs where jobwise may not be installed.
_HANDS_OFF = ("--multi", "--bcast", "--container", "--image", "--uenv", "--environment")
_HANDS_OFF_VARIABLES = (b"SLURM_BCAST", b"SLURM_CONTAINER", b"SRUN_CONTAINER", b"SLURM_MULTI_PROG")


def with_our_srun(
    env: dict[bytes, bytes], folder: str, records: str, deadline: float | None
) -> dict[bytes, bytes]:
    """Variables with our `srun` as a function, which outlasts a `module load`'s PATH."""
    shims = f"{folder}/{SHIMS}"
    function = f'() {{ {shlex.join([*BASH, f"{shims}/srun"])} "$@"\n}}'
    return env | {
        b"PATH": os.fsencode(shims) + b":" + env.get(b"PATH", DEFAULT_PATH),
        _FUNCTION: os.fsencode(function),
        _RECORDS: os.fsencode(records),
        _DEADLINE: str(deadline or "").encode(),
    }


def without_our_srun(env: dict[bytes, bytes], folder: str) -> dict[bytes, bytes]:
    ours = re.compile(re.escape(os.fsencode(folder)) + rb"/[^:]*:")
    return {
        name: ours.sub(b"", value) if name == b"PATH" else value
        for name, value in env.items()
        if name not in (_FUNCTION, _RECORDS, _DEADLINE)
    }


def command_start(words: Sequence[str]) -> int | None:
    """Where the command is among `srun`'s arguments."""
    at = 0
    while ":" not in words and at < len(words):
        word = words[at]
        at += 1
        if word == "--":
            return at if at < len(words) else None
        if not word.startswith("-"):
            return at - 1
        if word.startswith(_HANDS_OFF):
            break
        if (values := _values_after(word)) is None:
            break
        at += values
    return None


def _values_after(option: str) -> int | None:
    if option.startswith("--"):
        if "=" in option or option[2:] in _ALONE.split():
            return 0
        return 1 if option[2:] in _WITH_VALUE.split() else None
    letters = option[1:].lstrip(_SHORT_ALONE)
    if not letters or letters[0] in _SHORT_OPTIONAL:
        return 0
    return int(len(letters) == 1) if letters[0] in _SHORT_WITH_VALUE else None


def _directory(options: Sequence[str], env: dict[bytes, bytes]) -> str:
    """Where the tasks are to start. On a node that lacks it, Slurm starts them in /tmp."""
    chosen = os.fsdecode(env.get(b"SLURM_REMOTE_CWD", b"."))
    for word, following in itertools.pairwise((*options, "")):
        if match := _CHDIR.fullmatch(word):
            chosen = match[1] or following
    return os.path.abspath(chosen)


def main() -> None:
    folder, *words = sys.argv[1:]
    env = given_environment()
    if not (real := find_real("srun", env)):
        print("srun: command not found", file=sys.stderr)
        sys.exit(127)
    at = None if env.keys() & _HANDS_OFF_VARIABLES else command_start(words)
    if at is not None and _RECORDS in env:
        records, deadline = (os.fsdecode(env.get(name, b"")) for name in (_RECORDS, _DEADLINE))
        # Or every step would be called bash in the site's accounting.
        name = [f"--job-name={os.path.basename(words[at])}"]
        launcher = [*BASH, f"{folder}/{LAUNCHER}", records, deadline, _directory(words[:at], env)]
        words = [*name, *words[:at], *launcher, *words[at:]]
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # which Python has set to be ignored
        signal.signal(number, signal.SIG_DFL)
    os.execve(real, [real, *map(os.fsencode, words)], env)

"""Real schedulers on loopback, running `/bin/true` as their own jobs. They need root."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from harness import SLOTS
from support.schedulers import real_scheduler
from support.sites import Login

DIALECTS = ("slurm", "gridengine", "htcondor")
_QUEUE = {
    "slurm": ("squeue", "-h"),
    "gridengine": ("qstat",),
    "htcondor": ("condor_q", "-af", "ProcId"),
}


@contextmanager
def login_node(dialect: str) -> Iterator[Login]:
    with real_scheduler(dialect, nodes=1, slots=SLOTS) as scheduler:
        login = Login(dialect, scheduler)
        try:
            yield login
        finally:
            with redirect_stdout(None):  # the server's log
                login.close()


def await_empty_queue(login: Login) -> None:
    while login.native(*_QUEUE[login.dialect]).strip():
        time.sleep(0.25)


def run_natively(login: Login, tasks: int) -> None:
    """As one array, with no output files."""
    if login.dialect == "slurm":
        login.native("sbatch", f"--array=1-{tasks}", "--output=/dev/null", "--wrap=/bin/true")
    elif login.dialect == "gridengine":
        quiet = "-o", "/dev/null", "-j", "y"
        login.native(
            "qsub", "-t", f"1-{tasks}", *quiet, "-cwd", "-b", "y", "-shell", "n", "/bin/true"
        )
    else:
        text = f"executable = /bin/true\nshould_transfer_files = NO\nqueue {tasks}\n"
        login.native("condor_submit", login.write("true.sub", text))
    await_empty_queue(login)

"""Short tasks through a pilot, beside the same scheduler running them itself. Run it as root."""

import argparse
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from support.machine import eventually
from support.natives import run_natively
from support.schedulers import real_scheduler
from support.sites import Login

SLOTS = 2


def through_pilot(login: Login, tasks: int) -> tuple[float, float]:
    """Seconds until the last task has ended, and then until the allocation has gone."""
    login.start(0)
    size = "--pilots", 1, "--cpus", SLOTS, "--idle-time", "1s", "--listen", "127.0.0.1"
    login("site", "add", login.dialect, *size, status=0)
    began = time.perf_counter()
    login(
        "wait",
        login.submit("--array", f"1-{tasks}", "--output", "none", "--", "/bin/true"),
        status=0,
    )
    ended = time.perf_counter()
    eventually(lambda: not login.has_jobs_at_site())
    return ended - began, time.perf_counter() - ended


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dialects", nargs="*", default=["slurm", "gridengine", "htcondor"])
    parser.add_argument("--tasks", type=int, default=2000)
    arguments = parser.parse_args()
    for dialect in arguments.dialects:
        with real_scheduler(dialect, SLOTS) as scheduler:
            login = Login(dialect, scheduler)
            try:
                ours, given_back = through_pilot(login, arguments.tasks)
                theirs = run_natively(login, arguments.tasks)
            finally:
                login.close()
        print(
            f"{dialect}: {theirs:.1f} s by itself, {ours:.1f} s through a pilot, queueing included:"
            f" {theirs / ours:.1f} times as fast. Given back {given_back:.1f} s later."
        )

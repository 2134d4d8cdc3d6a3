"""How often 1,000 jobs that wait at a real Slurm make jobwise call it, under constant `list`."""

import os
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.schedulers import real_scheduler
from support.sites import Login, count_calls

from jobwise import Client

JOBS, WATCHED = 1000, 120

with real_scheduler("slurm") as scheduler:
    login = Login("slurm", scheduler)
    try:
        calls = count_calls(login, "squeue", "scontrol", "sacct", "scancel")
        login.start(0, site_interval=None)
        os.environ.update(login.env)
        os.chdir(login.folder)
        began, commands = time.monotonic(), 0
        with Client() as pool:
            for _ in range(JOBS):
                pool.submit(["true"], on="slurm", site_flags=["--begin=now+1hour"])
        submitted = time.monotonic()
        while time.monotonic() < submitted + WATCHED:
            commands += login("list", status=0).returncode == 0
        print(f"{JOBS:,} jobs submitted in {submitted - began:.0f} s; then {commands} of `list`")
        print(f"Calls in {time.monotonic() - began:.0f} s: {dict(calls())}")
    finally:
        os.chdir("/")
        login.native("scancel", "--me")
        login.close()

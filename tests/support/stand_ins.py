"""Schedulers' commands that note how they were called, and print what a test gives them."""

import json
import os
import pwd
import subprocess

from jobwise.model.job.jobfile import DIALECTS
from jobwise.model.pool.sites import Site
from jobwise.sites.adapter import adapter_of
from jobwise.transport.calls import SiteSubmission

STAND_IN = """#!/bin/sh
printf '%s\\n' "$@" > "$0.argv"
cat > "$0.stdin"
[ "$1" != -x ] || [ ! -e "$0.no-history" ] || { cat "$0.no-history" >&2; exit 157; }
cat "$0.out" 2> /dev/null
[ ! -e "$0.err" ] || { cat "$0.err" >&2; exit 153; }
"""
ME = pwd.getpwuid(os.geteuid()).pw_name


class StandIns:
    def __init__(self, pool):
        self.bin = pool.root / "bin"
        self.bin.mkdir()
        programs = (name for adapter in map(adapter_of, DIALECTS) for name in adapter.programs)
        for name in (*programs, "qselect", "bhist", "bqueues", "sacct", "qacct", "condor_history"):
            (self.bin / name).write_text(STAND_IN)
            (self.bin / name).chmod(0o755)
        pool.env["PATH"] = f"{self.bin}:{pool.env['PATH']}"
        self.pool, self.env = pool, {k.encode(): v.encode() for k, v in pool.env.items()}

    def says(self, command, out="", err=None):
        (self.bin / f"{command}.out").write_text(out)
        (self.bin / f"{command}.err").unlink(missing_ok=True)
        if err:
            (self.bin / f"{command}.err").write_text(err)

    def keeps_no_history(self):
        (self.bin / "qstat.no-history").write_text(
            "qstat: PBS is not configured to maintain job history\n"
        )

    def heard(self, command):
        return " ".join((self.bin / f"{command}.argv").read_text().splitlines())

    def submission(self, dialect, spec, **more):
        tasks = tuple(range(len(spec.array) if spec.array else 1))
        site = Site(dialect, dialect, "long", "ice")
        return SiteSubmission(1, 1, str(self.pool.root / "site-1"), site, tasks, spec=spec, **more)

    def start(self, command, **variables):
        script = (self.bin / f"{command}.stdin").read_text()
        return subprocess.run(["sh", "-c", script], env=variables).returncode


def qstat(job, state, **more):
    """Long values are folded, with a tab."""
    values = {"Job_Name": "heat", "Job_Owner": f"{ME}@login1", "job_state": state} | more
    lines = [f"    {name.replace('__', '.')} = {value}" for name, value in values.items()]
    folded = ("\n\t".join(line[at : at + 78] for at in range(0, len(line), 78)) for line in lines)
    return "\n".join([f"Job Id: {job}", *folded, "", ""])


def bjobs(*records):
    return json.dumps({"COMMAND": "bjobs", "JOBS": len(records), "RECORDS": records}, indent=2)

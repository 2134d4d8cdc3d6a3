"""Reads job files from text, and runs what they describe without a queue."""

import contextlib
import json
import os
import subprocess
from pathlib import Path

from jobwise.dialects.description import Allocation, Host
from jobwise.dialects.read import read_text
from jobwise.dialects.runtime import prepare
from jobwise.execution.setup.transfer import stage_in, stage_out
from jobwise.model.job.context import Context

CASES = Path(__file__).parent.parent / "cases" / "jobfiles"
EXPECTED = [json.loads(line) for line in (CASES / "expected.jsonl").read_text().splitlines()]
SHELL = {"HOME": "/home/ada", "USER": "ada", "PATH": "/opt/tools:/usr/bin:/bin", "COLOUR": "teal"}


def shell(cwd="/work", env=SHELL):
    variables = {os.fsencode(name): os.fsencode(value) for name, value in env.items()}
    return Context("login", os.fsencode(cwd), variables, user=env.get("USER"))


def read(text, cwd="/work", env=SHELL, path="job.sh", **options):
    return read_text(os.fsencode(text), path, shell(cwd, env), **options)


def launch_of(spec, index=None, hosts=(("n1", 1, 1),), job=12, folder="/spool", node=0):
    hosts = tuple(Host(*host) for host in hosts)
    return prepare(spec, Allocation(job, index, hosts, os.fsencode(folder), node))


def execute(launch):
    """Do what a worker does with a launch, and give the exit status."""
    for path, content in launch.files.items():
        Path(os.fsdecode(path)).write_bytes(content)
    before = launch.transfer and stage_in(launch.transfer, launch.origin, launch.cwd)
    with contextlib.ExitStack() as files:
        stdin = files.enter_context(open(launch.stdin or os.devnull, "rb"))
        stdout = files.enter_context(open(launch.stdout, "ab"))
        stderr = files.enter_context(open(launch.stderr, "ab"))
        streams = {"stdin": stdin, "stdout": stdout, "stderr": stderr}
        status = subprocess.run(launch.argv, cwd=launch.cwd, env=launch.env, **streams).returncode
    if launch.transfer:
        stage_out(launch.transfer, launch.cwd, launch.origin, before, succeeded=status == 0)
    return status

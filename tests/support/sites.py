"""A throw-away pool on the login node of a real scheduler."""

import os
import pwd
import shutil
from collections import Counter

import pytest

from jobwise.sites import direct
from support.machine import build, eventually
from support.pool import Pool

CRASH = r"""
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
static void store(int *cell) {
    *cell = 1; /* here */
}
int main(int argc, char **argv) {
    if (argc < 2 || !strcmp(getenv("SLURM_PROCID"), argv[1])) store(NULL);
    if (argc > 2) pause();
}
"""
_LISTINGS = {
    "slurm": ("squeue", "--noheader", "--array", "--format=%F %Z"),
    "gridengine": ("qstat", "-u", "*", "-j", "*"),
    "htcondor": ("condor_q", "-af", "ClusterId", "Cmd"),
}


class Login(Pool):
    """The pool has no worker of its own, so whatever runs, runs at the site."""

    def __init__(self, dialect, scheduler):
        super().__init__()
        self.dialect, self.scheduler = dialect, scheduler
        path = f"{self.env['PATH'].partition(':')[0]}:{scheduler.env['PATH']}"
        self.env = scheduler.env | self.env | {"PATH": path}
        if scheduler.user:
            user = pwd.getpwnam(scheduler.user)
            ids = [f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups"]
            self.prefix = ["setpriv", *ids]
            for folder in (self.root, self.folder):
                os.chown(folder, user.pw_uid, user.pw_gid)

    def start(self, cpus, site_interval="0.2s"):
        """By default the scheduler is asked far more often than a real site should be."""
        if not self.home.exists():
            self.home.mkdir(0o700)
            if site_interval:
                (self.home / "pool.toml").write_text(f'site_interval = "{site_interval}"\n')
            if self.scheduler.user:
                shutil.chown(self.home, self.scheduler.user)
        super().start(cpus)

    def hand_over(self, *words, **options):
        if not self.home.exists():
            self.start(0)
        return self.submit("--on", self.dialect, *words, **options)

    def native(self, *argv, check=True):
        return self.scheduler.run(*argv, cwd=self.folder, env=self.env, check=check).stdout

    def write(self, name, text):
        path = self.folder / name
        path.write_text(text)
        path.chmod(0o755)
        if self.scheduler.user:
            shutil.chown(path, self.scheduler.user)
        return path

    def read(self, name):
        return (self.folder / name).read_text()

    def await_file(self, name):
        return eventually(lambda: (self.folder / name).exists() and self.read(name).strip())

    def crasher(self):
        return build(self.folder, "crash.c", CRASH)

    def has_jobs_at_site(self):
        return str(self.root) in self.native(*_LISTINGS[self.dialect], check=False)

    def ended(self, job):
        self("wait", job)
        return self.show(job)


def _login(request, dialect):
    login = Login(dialect, request.getfixturevalue(dialect))
    yield login
    login.close()


@pytest.fixture(
    params=[
        pytest.param(name, marks=pytest.mark.xdist_group(name))
        for name in ("slurm", "gridengine", "htcondor")
    ]
)
def site(request):
    yield from _login(request, request.param)


@pytest.fixture
def at_slurm(request):
    yield from _login(request, "slurm")


@pytest.fixture
def at_gridengine(request):
    yield from _login(request, "gridengine")


@pytest.fixture
def at_htcondor(request):
    yield from _login(request, "htcondor")


def tend(submissions):
    return direct.tend(submissions).updates


def count_calls(login, *commands):
    """Returns a function that says how often jobwise has called each since."""
    (folder := login.root / "counted").mkdir()
    for name in commands:
        real = shutil.which(name, path=login.env["PATH"])
        (folder / name).write_text(f'#!/bin/sh\necho {name} >> {folder}/calls\nexec {real} "$@"\n')
        (folder / name).chmod(0o755)
    (folder / "calls").touch()
    login.env["PATH"] = f"{folder}:{login.env['PATH']}"
    return lambda: Counter((folder / "calls").read_text().split())

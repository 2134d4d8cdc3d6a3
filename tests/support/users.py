"""A shared pool, and two Unix users who need no entry in the user database."""

import os
import subprocess

import pytest

from support.machine import need, need_root
from support.pool import JOBWISE, Pool

ADA, BOB, LAB_GROUP = 61001, 61002, 61100


def becoming(uid):
    groups = f"--groups={LAB_GROUP}" if uid == ADA else "--clear-groups"
    return ["setpriv", f"--reuid={uid}", f"--regid={uid}", groups]


class Member(Pool):
    """One user's shell, with a home that nobody else can enter."""

    def __init__(self, pool, uid):
        self.uid, self.home, self._started = uid, pool.home, pool._started
        self.folder = pool.root / str(uid)
        self.folder.mkdir(0o700)
        os.chown(self.folder, uid, uid)
        self.prefix = [*pool.prefix, *becoming(uid)]
        self.env = pool.env | {"HOME": str(self.folder), "JOBWISE_RUNTIME_DIR": str(self.folder)}

    def python(self, code):
        command = [*self.prefix, JOBWISE.replace("bin/jobwise", "bin/python"), "-c", code]
        return subprocess.run(command, env=self.env, cwd="/", capture_output=True, text=True)


def need_other_users():
    need_root()
    need("setpriv")
    if subprocess.run([*becoming(BOB), JOBWISE, "--version"], capture_output=True).returncode:
        pytest.skip("needs a Python and a checkout that an ordinary user can read")


class SharedPool(Pool):
    """Its own commands are root's."""

    def __init__(self):
        need_other_users()
        super().__init__()
        self.root.chmod(0o755)
        self.ada, self.bob = Member(self, ADA), Member(self, BOB)
        self("server", "start", "--shared", "--cpus", 2, status=0)

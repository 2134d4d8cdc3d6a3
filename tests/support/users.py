"""A shared pool, and two Unix users who need no entry in the user database."""

import os
import shutil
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

    def __init__(self, disk=None):
        """`disk` is the size of one that holds the pool's folder alone."""
        need_other_users()
        super().__init__()
        self._has_disk = disk is not None
        if disk:
            self.home.mkdir()
            mount = ["mount", "-t", "tmpfs", "-o", f"size={disk},mode=700", "none", self.home]
            if subprocess.run(mount).returncode:
                pytest.skip("needs to mount a small disk")
        self.root.chmod(0o755)
        self.ada, self.bob = Member(self, ADA), Member(self, BOB)
        self("server", "start", "--shared", "--cpus", 2, status=0)

    def close(self):
        try:
            super().close()
        finally:
            if self._has_disk:
                subprocess.run(["umount", "--lazy", self.home], check=True)
                shutil.rmtree(self.root)

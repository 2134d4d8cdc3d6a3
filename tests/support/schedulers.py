"""Real Slurm, Grid Engine and HTCondor on loopback, each started once for a test process.

Import a fixture by name into a conftest.py. `.ci/install-schedulers` installs what they need.
"""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from support.machine import need, need_root

POOLS = Path(__file__).parent.parent / "pools"
UNPACKED_CONDOR = "/opt/htcondor/usr"
BASE_ENV = {"PATH": "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin", "HOME": os.path.expanduser("~")}
_PROGRAMS = {
    "slurm": ("slurmctld", "slurmd", "sbatch", "munged"),
    "gridengine": ("qsub", "qconf", "gcc", "/usr/lib/gridengine/sge_qmaster"),
}


class Scheduler:
    def __init__(self, env, user=None):
        self.env, self.user = env, user

    def run(self, *argv, cwd, env=None, check=True):
        """Run one of the scheduler's commands."""
        done = subprocess.run(
            list(map(str, argv)),
            cwd=cwd,
            env=self.env | (env or {}),
            user=self.user,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done

    def forget_jobs(self):
        """As Slurm's controller does some minutes after their end."""
        self.run(POOLS / "slurm.sh", "forget", Path(self.env["SLURM_CONF"]).parent, cwd="/")


@contextlib.contextmanager
def _open_folder():
    """Daemons and other users must reach it, which pytest's own folders forbid."""
    with tempfile.TemporaryDirectory(prefix="jobwise-site-", ignore_cleanup_errors=True) as name:
        os.chmod(name, 0o777)
        yield Path(name)


def _free_ports(count):
    """The first of `count` free ports, from a range that the kernel does not hand out itself."""
    for first in range(10_000 + os.getpid() % 2000 * 10, 32_000, 10):
        with contextlib.ExitStack() as held, contextlib.suppress(OSError):
            for port in range(first, first + count):
                held.enter_context(socket.socket()).bind(("127.0.0.1", port))
            return first
    raise AssertionError("no free ports")


@contextlib.contextmanager
def _pool(script, **settings):
    with _open_folder() as folder:
        env = BASE_ENV | settings

        def start():
            ports = {"POOL_PORT": str(_free_ports(6) + 2)}  # accounting takes the two below
            return subprocess.run([POOLS / script, "up", folder], env=ports | env)

        try:
            if start().returncode:  # another test may take a port before the daemons bind it
                start().check_returncode()
            show = ["bash", "-c", 'eval "$("$0" env "$1")"; env -0', POOLS / script, folder]
            listing = subprocess.check_output(show, env=BASE_ENV, text=True)
            yield dict(item.split("=", 1) for item in listing.split("\0") if item)
        finally:
            subprocess.run([POOLS / script, "down", folder], env=env, check=True)


def _condor_prefix():
    master = shutil.which("condor_master")
    prefix = os.environ.get("CONDOR_PREFIX") or (
        str(Path(master).resolve().parent.parent) if master else UNPACKED_CONDOR
    )
    need(f"{prefix}/bin/condor_submit")
    return prefix


@contextlib.contextmanager
def real_scheduler(dialect, *, nodes=1, slots=2, accounting=False, extra=""):
    """Only Slurm can have several nodes, or accounting. `slots` are nominal CPUs on each."""
    settings, user = {"POOL_NODES": str(nodes), "POOL_SLOTS": str(slots)}, None
    settings["POOL_EXTRA"] = extra
    if accounting:
        need("slurmdbd", "mariadbd")
        settings["POOL_ACCOUNTING"] = "1"
    if dialect == "htcondor":
        settings |= {"CONDOR_PREFIX": _condor_prefix(), "POOL_USER": "pooluser"}
        user = "pooluser" if os.geteuid() == 0 else None
    else:
        need(*_PROGRAMS[dialect])
        need_root()
    with _pool(f"{dialect}.sh", **settings) as env:
        yield Scheduler(env, user)


@pytest.fixture(scope="session")
def slurm():
    """Two nodes, n1 and n2, with 32 nominal CPUs each. POOL_ACCOUNTING=1 adds `sacct`."""
    accounting = "POOL_ACCOUNTING" in os.environ
    with real_scheduler("slurm", nodes=2, slots=32, accounting=accounting) as scheduler:
        yield scheduler


@pytest.fixture(scope="session")
def gridengine():
    """One node with 32 nominal slots, and the parallel environment smp."""
    with real_scheduler("gridengine", slots=32) as scheduler:
        yield scheduler


@pytest.fixture(scope="session")
def htcondor():
    """One node with 8 nominal CPUs. Under root, its daemons and commands run as pooluser."""
    with real_scheduler("htcondor", slots=8) as scheduler:
        yield scheduler


@pytest.fixture(scope="session")
def condor_tools():
    """HTCondor's commands with no pool: enough for `condor_submit -dry-run` and `condor_wait`."""
    path = f"{_condor_prefix()}/bin:{BASE_ENV['PATH']}"
    user = "nobody" if os.geteuid() == 0 else None  # condor_submit refuses root
    return Scheduler({"PATH": path, "CONDOR_CONFIG": "/dev/null"}, user)


@pytest.fixture
def site_folder():
    """A folder in which the schedulers' jobs can work."""
    with _open_folder() as folder:
        yield folder

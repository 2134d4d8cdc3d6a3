"""A throw-away pool, driven through the real command."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from jobwise.client.session import Session
from jobwise.model.errors import JobwiseError
from jobwise.model.pool.settings import Home, Runtime
from jobwise.system.files import is_locked
from jobwise.transport.discovery import read_owner
from jobwise.transport.requests import Stopping, StopServer
from support.machine import eventually, is_running

JOBWISE = str(Path(sys.executable).with_name("jobwise"))
NOBODY = 65534
AS_NOBODY = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]


class Pool:
    """Commands run in `folder`. Paths are short, for sockets, and open to an ordinary user."""

    def __init__(self, *, as_nobody=False):
        self.root = Path(tempfile.mkdtemp(prefix="jw-", dir="/tmp"))
        self.folder = self.root / "work"
        self.folder.mkdir()
        self.home = self.root / "pool"
        self.prefix = AS_NOBODY if as_nobody else []
        if as_nobody:
            for path in (self.root, self.folder):
                os.chown(path, NOBODY, NOBODY)
        self.env = {
            "PATH": f"{Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/bin",
            "HOME": str(self.root),
            "LANG": "C.UTF-8",
            "JOBWISE_HOME": str(self.home),
            "JOBWISE_RUNTIME_DIR": str(self.root),
            "JOBWISE_GPU_CLAIMS": str(self.root),  # or tests would share cards
            "JOBWISE_DEBUG": "1",
            "OMPI_ALLOW_RUN_AS_ROOT": "1",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
            # Keep MPI to shared memory and loopback.
            "OMPI_MCA_btl": "self,vader",
            "OMPI_MCA_pml": "ob1",
            "OMPI_MCA_oob_tcp_if_include": "lo",
            "UCX_TLS": "self,sm",
        }
        self._started = []

    def argv(self, *words, shell=None):
        """`shell` is run first, as in `ulimit -c 0`."""
        before = ["sh", "-c", f'{shell}; exec "$@"', "sh"] if shell else []
        return [
            *self.prefix,
            *before,
            JOBWISE,
            *(w if isinstance(w, bytes) else str(w) for w in words),
        ]

    def __call__(self, *words, env=None, shell=None, status=None, text=True, **options):
        """Run `jobwise WORDS`, and check its exit status if one is given."""
        options.setdefault("cwd", self.folder)
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        done = subprocess.run(
            self.argv(*words, shell=shell),
            env=self.env | (env or {}),
            capture_output=True,
            errors="backslashreplace" if text else None,
            timeout=150,
            **options,
        )
        assert status is None or done.returncode == status, done
        return done

    def spawn(self, *words, env=None, **options):
        """Start `jobwise WORDS` without waiting for it."""
        streams = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
        }
        process = subprocess.Popen(
            self.argv(*words),
            env=self.env | (env or {}),
            cwd=self.folder,
            text=True,
            **streams | options,
        )
        self._started.append(process)
        return process

    def python(self, script):
        """Run a script that uses this pool."""
        return subprocess.run(
            [sys.executable, "-c", script],
            cwd=self.folder,
            env=self.env,
            capture_output=True,
            text=True,
            timeout=120,
        )

    def start(self, cpus):
        self("server", "start", "--cpus", cpus, status=0)

    def submit(self, *words, **options):
        return self("submit", *words, status=0, **options).stdout.strip()

    def json(self, command, *words, **options):
        return json.loads(self(command, *words, "--json", status=0, **options).stdout)

    def show(self, job):
        return self.json("show", job)

    def why(self, target):
        return self.json("why", target)

    def finish(self, *words, **options):
        """Submit, wait, and return the id."""
        job = self.submit(*words, **options)
        self("wait", job)
        return job

    def status(self):
        return self.json("server", "status")

    def pid_from(self, name):
        """Wait for a job to write a process id to the file `name`."""
        path = self.folder / name
        return int(eventually(lambda: path.exists() and path.read_text().strip()))

    def close(self):
        for process in self._started:
            process.kill()
            process.communicate()
        stopped = None if self._stop_directly() else self("server", "stop", "--cancel-jobs")
        log = self.home / "server.log"
        print(log.read_text(errors="replace") if log.exists() else "")  # shown if the test failed
        shutil.rmtree(self.root, ignore_errors=True)
        assert stopped is None or stopped.returncode == 0, stopped

    def _stop_directly(self):
        """Whether no server is left. For 900 pools, the command would take minutes to start up."""
        if self.prefix:
            return False
        home = Home(self.env["JOBWISE_HOME"])
        with contextlib.suppress(JobwiseError, OSError):
            if (owner := read_owner(home)) is None:
                return True
            with contextlib.closing(Session(home)) as session:
                is_stopping = session.ask_if_running(StopServer(cancel_jobs=True), Stopping)
            if is_stopping:
                return eventually(lambda: not is_locked(Runtime(owner.runtime).server_lock))
        return False


def keeper_of(pid):
    return next(p.pid for p in psutil.Process(pid).parents() if p.name() == "jobwise-keeper")


def tracer_of(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("TracerPid:")[2].split()[0])


def kill(pid):
    assert pid > 1
    os.kill(pid, 9)
    eventually(lambda: not is_running(pid))

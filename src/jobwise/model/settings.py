"""Where a pool keeps its files, and how its server is set up.

The pool's folder may be on a shared file system. Sockets, locks and journals need a local disk,
and live in a runtime folder on each host.
"""

import os

from jobwise.model.base import Value

IDLE_SECONDS = 300.0


class ServerSettings(Value, frozen=True):
    cpus: int | None = None  # of the local worker; None: all that the server may use
    idle_seconds: float | None = IDLE_SECONDS  # None: stay until stopped


class Home(Value, frozen=True):
    path: str

    @classmethod
    def locate(cls, path: str | os.PathLike[str] | None = None) -> "Home":
        chosen = path or os.environ.get("JOBWISE_HOME")
        if not chosen:
            import platformdirs  # slow to import, for a command that takes a few milliseconds

            chosen = platformdirs.user_state_dir("jobwise")
        return cls(os.path.realpath(os.path.expanduser(chosen)))

    @property
    def database(self) -> str:
        return f"{self.path}/pool.db"

    @property
    def owner_record(self) -> str:
        return f"{self.path}/owner.json"

    @property
    def log(self) -> str:
        return f"{self.path}/server.log"

    @property
    def job_files(self) -> str:
        return f"{self.path}/jobs"

    def files_of(self, job: int) -> str:
        """Its snapshots, and the copy of what it wrote to an attached `run`."""
        return f"{self.job_files}/{job}"


class Runtime(Value, frozen=True):
    path: str

    @property
    def client_socket(self) -> str:
        return f"{self.path}/server"

    @property
    def server_lock(self) -> str:
        return f"{self.path}/server.lock"

    @property
    def start_lock(self) -> str:
        return f"{self.path}/start.lock"

    @property
    def settings(self) -> str:
        return f"{self.path}/settings.json"

    def worker_endpoint(self, pool: str) -> str:
        return f"ipc://{self.path}/{pool}.link"

    def worker_lock(self, pool: str) -> str:
        return f"{self.path}/{pool}.lock"

    def node_folder(self, pool: str) -> str:
        """Named for the pool, so that a pool made anew never reads its predecessor's journals."""
        return f"{self.path}/{pool}"


class NodeOffer(Value, frozen=True):
    name: str
    cpus: int
    memory: int


class WorkerSettings(Value, frozen=True):
    pool: str
    home: Home
    runtime: Runtime
    offer: NodeOffer
    patience: float  # how long it stays with no server and no job

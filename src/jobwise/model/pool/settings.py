"""Where a pool keeps its files, and how its server is set up.

The pool's folder may be on a shared file system. Sockets, locks and journals need a local disk,
and live in a runtime folder on each host.
"""

import os
import zlib
from collections.abc import Mapping

from jobwise.model.base import Value
from jobwise.model.errors import InvalidRequest
from jobwise.model.job.gpu import Gpu

IDLE_SECONDS = 300.0
# How often the daemons look whether their files are still there, and show that they are alive.
CHECK_INTERVAL = 3.0
SHARED_HOME = "/var/lib/jobwise"
LOST_AFTER = 300.0  # how long a node may be out of reach before its jobs count as lost


class ServerSettings(Value, frozen=True):
    cpus: int | None = None  # of the local worker; None: all that the server may use
    gpus: str | None = None  # as --gpus gives them; None: all that are found
    idle_seconds: float | None = IDLE_SECONDS  # None: stay until stopped
    listen: tuple[str, int] | None = None  # host and port; with port 0, the last one or any
    lost_after: float = LOST_AFTER


class Home(Value, frozen=True):
    path: str

    @classmethod
    def locate(cls, path: str | os.PathLike[str] | None = None) -> "Home":
        chosen = path or os.environ.get("JOBWISE_HOME")
        if not chosen and cls(SHARED_HOME).is_shared:
            chosen = SHARED_HOME
        if not chosen:
            import platformdirs  # slow to import, for a command that takes a few milliseconds

            chosen = platformdirs.user_state_dir("jobwise")
        found = os.path.realpath(os.path.expanduser(chosen))
        if not found.isprintable():
            raise InvalidRequest(f"The pool's folder {found!r} needs a name in plain UTF-8.")
        return cls(found)

    @property
    def database(self) -> str:
        return f"{self.path}/pool.db"

    @property
    def counters(self) -> str:
        return f"{self.path}/last-ids.json"

    @property
    def damage_note(self) -> str:
        """What happened to the database. Every command shows it while it is there."""
        return f"{self.path}/damage.txt"

    @property
    def shared_marker(self) -> str:
        return f"{self.path}/shared"

    @property
    def is_shared(self) -> bool:
        """Whether root serves it, for every user of the machine."""
        try:
            return os.stat(self.shared_marker).st_uid == 0
        except OSError:
            return False

    def of_user(self, uid: int) -> "Home":
        """In a shared pool, where that user's snapshots and spools are."""
        return Home(f"{self.path}/users/{uid}")

    @property
    def policy(self) -> str:
        return f"{self.path}/pool.toml"

    @property
    def owner_record(self) -> str:
        return f"{self.path}/owner.json"

    @property
    def secret(self) -> str:
        return f"{self.path}/secret"

    @property
    def join_file(self) -> str:
        return f"{self.path}/join.json"

    @property
    def spools(self) -> str:
        """Files on their way to or from a node that cannot see them."""
        return f"{self.path}/spool"

    @property
    def pilots(self) -> str:
        return f"{self.path}/pilots"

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
    def variables(self) -> dict[str, str]:
        """With these, a process that claims the pool again chooses this same folder."""
        return {"JOBWISE_RUNTIME_DIR": os.path.dirname(os.path.dirname(self.path))}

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

    def inheritance(self, role: str) -> str:
        """What the server, or its own worker, hands down to its children."""
        return f"{self.path}/{role}.inheritance"

    def spawner(self, key: str) -> str:
        return f"{self.path}/spawner-{key}"

    def worker_endpoint(self, pool: str) -> str:
        return f"ipc://{self.path}/{pool}.link"

    def worker_lock(self, pool: str, node: str) -> str:
        return f"{self.node_folder(pool, node)}.lock"

    def node_folder(self, pool: str, node: str) -> str:
        """A node's folder, named for the pool so that a new pool never reads old journals."""
        return f"{self.path}/{pool[:8]}{zlib.crc32(node.encode()):08x}"


class NodeOffer(Value, frozen=True):
    name: str
    cpus: int
    memory: int
    gpus: tuple[Gpu, ...] = ()
    disk: int = 0  # for scratch directories
    architecture: str | None = None
    # A pilot's.
    until: float | None = None  # when its allocation ends
    owner: int | None = None  # the only user whose jobs it takes


def named_signature_folders(env: Mapping[str, str]) -> list[str]:
    named = env.get("JOBWISE_SIGNATURES", "").split(os.pathsep)
    return [os.path.expanduser(folder) for folder in named if folder]


def signature_folders(env: Mapping[str, str]) -> list[str]:
    settings = env.get("XDG_CONFIG_HOME") or f"{env.get('HOME') or os.path.expanduser('~')}/.config"
    pool = Home.locate(env.get("JOBWISE_HOME")).path
    return [*named_signature_folders(env), f"{settings}/jobwise/signatures", f"{pool}/signatures"]

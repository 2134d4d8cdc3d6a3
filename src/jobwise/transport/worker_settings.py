"""What a worker is started with, and what lets it join a pool over the network."""

from jobwise.model.base import Value
from jobwise.model.pool.settings import Home, NodeOffer, Runtime
from jobwise.model.pool.sites import Pilots


class Versioned(Value, frozen=True):
    protocol: int


class Invitation(Versioned, frozen=True):
    """What a join file holds."""

    pool: str
    home: str
    host: str
    port: int
    server_key: str
    key: str


class PilotTicket(Value, frozen=True):
    """The invitation for one pilot. Its key opens the pool to that node alone."""

    invitation: Invitation
    name: str
    site: str
    size: Pilots
    files: str  # where its owner's snapshots go


class WorkerSettings(Value, frozen=True):
    pool: str
    home: Home  # on the worker's machine
    runtime: Runtime
    offer: NodeOffer
    patience: float | None = None  # how long it stays with no server and no job; None: for ever
    is_own: bool = False  # the server starts it, and replaces it
    invitation: Invitation | None = None  # None: the server is on this machine
    pilot_of: str | None = None  # the site in whose allocation it runs

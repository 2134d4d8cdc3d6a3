"""What a worker is told when it is started."""

from jobwise.model.base import Value
from jobwise.model.settings import Home, NodeOffer, Runtime
from jobwise.transport.invitation import Invitation


class WorkerSettings(Value, frozen=True):
    pool: str
    home: Home  # on the worker's machine
    runtime: Runtime
    offer: NodeOffer
    patience: float | None = None  # how long it stays with no server and no job; None: for ever
    is_own: bool = False  # the server starts it, and replaces it
    invitation: Invitation | None = None  # None: the server is on this machine
    pilot_of: str | None = None  # the site in whose allocation it runs

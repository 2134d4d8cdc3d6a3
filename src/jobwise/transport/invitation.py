"""What lets a worker join a pool over the network."""

from jobwise.model.base import Value
from jobwise.model.site_settings import Pilots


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
    """For one pilot. Its key opens the pool to that node alone."""

    invitation: Invitation
    name: str
    site: str
    size: Pilots
    files: str  # where its owner's snapshots go

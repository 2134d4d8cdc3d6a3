"""An allocation that the pool has asked a site for."""

import msgspec

from jobwise.model.site_settings import SiteEntry
from jobwise.model.users import User


class Pilot(msgspec.Struct, omit_defaults=True):
    name: str  # also its node's
    uid: int
    user: User | None
    entry: SiteEntry  # as it was then, since the site may be changed or removed
    receipt: str | None = None
    joined: bool = False
    unwanted: bool = False  # it is being given back

"""Sets a worker up: its folders, its link to the server and its control socket."""

import contextlib
import logging
from collections.abc import Callable

from jobwise.gpus import nvml
from jobwise.model.errors import PoolUnavailable
from jobwise.model.settings import Home
from jobwise.system.files import Lock
from jobwise.transport.control import Control
from jobwise.transport.keys import keys_of
from jobwise.transport.link import Spoke, tcp_endpoint
from jobwise.transport.orders import FromServer
from jobwise.transport.worker_settings import WorkerSettings
from jobwise.worker.journal import NodeFolder
from jobwise.worker.protocol import NodeSite
from jobwise.worker.worker import Worker

log = logging.getLogger(__name__)


def serve(
    settings: WorkerSettings, on_joined: Callable[[], None], lifeline: int | None = None
) -> str:
    """Returns why it has left. It leaves when `lifeline`, a pipe, is closed."""
    runtime, pool, name, invitation = (
        settings.runtime,
        settings.pool,
        settings.offer.name,
        settings.invitation,
    )
    folder = NodeFolder(runtime.node_folder(pool, name))
    lock = Lock(runtime.worker_lock(pool, name))
    if not lock.hold():
        raise PoolUnavailable(f"A worker named {name} is already running on this machine.")
    if not settings.is_own:  # whoever starts it wants it to work
        folder.set_draining(False)
    if invitation:
        endpoint = tcp_endpoint(invitation.host, invitation.port)
        files = settings.home if settings.pilot_of else Home(f"{settings.home.path}/nodes/{pool}")
        site = NodeSite(pool, Home(invitation.home), files, folder.path, invitation.host)
    else:
        endpoint = runtime.worker_endpoint(pool)
        site = NodeSite(pool, settings.home, settings.home, folder.path)
    if settings.offer.gpus and (problem := nvml.problem()):
        log.warning("NVML does not work, so cards are neither measured nor checked: %s", problem)
    keys = keys_of(invitation) if invitation else None
    link = Spoke[FromServer](endpoint, pool, FromServer, keys, heartbeats=True)
    with contextlib.ExitStack() as stack:
        stack.callback(link.close)
        control = None if settings.is_own else stack.enter_context(Control(folder.path))
        return Worker(settings, site, folder, lock, link, control, lifeline).serve(on_joined)

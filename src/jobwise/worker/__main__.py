"""A worker's process. Its settings come on stdin, as they may hold a key."""

import contextlib
import logging
import os
import sys

import msgspec

from jobwise.gpus import nvml
from jobwise.model.errors import JobwiseError, PoolUnavailable
from jobwise.model.settings import Home
from jobwise.system.daemon import Starter, become_daemon
from jobwise.system.files import lock
from jobwise.transport.control import Control
from jobwise.transport.link import Spoke, tcp_endpoint
from jobwise.transport.orders import FromServer
from jobwise.transport.worker_settings import WorkerSettings
from jobwise.worker.journal import NodeFolder
from jobwise.worker.protocol import NodeSite
from jobwise.worker.worker import Worker

log = logging.getLogger(__name__)


def serve(settings: WorkerSettings, starter: Starter) -> str:
    runtime, pool, name, invitation = (
        settings.runtime,
        settings.pool,
        settings.offer.name,
        settings.invitation,
    )
    folder = NodeFolder(runtime.node_folder(pool, name))
    if lock(runtime.worker_lock(pool, name)) is None:
        raise PoolUnavailable(f"A worker named {name} is already running on this machine.")
    if not settings.is_own:  # whoever starts it wants it to work
        folder.set_draining(False)
    if invitation:
        endpoint = tcp_endpoint(invitation.host, invitation.port)
        files = Home(f"{settings.home.path}/nodes/{pool}")
        site = NodeSite(pool, Home(invitation.home), files, folder.path, invitation.host)
    else:
        endpoint = runtime.worker_endpoint(pool)
        site = NodeSite(pool, settings.home, settings.home, folder.path)
    if settings.offer.gpus and (problem := nvml.problem()):
        log.warning("NVML does not work, so cards are neither measured nor checked: %s", problem)
    keys = invitation.keys if invitation else None
    link = Spoke[FromServer](endpoint, pool, FromServer, keys, heartbeats=True)
    with contextlib.ExitStack() as stack:
        stack.callback(link.close)
        control = None if settings.is_own else stack.enter_context(Control(folder.path))
        return Worker(settings, site, folder, link, control).serve(starter.tell)


def main() -> None:
    settings = msgspec.json.decode(sys.stdin.buffer.read(), type=WorkerSettings)
    if not settings.is_own and os.fork():
        os._exit(0)
    starter = become_daemon("worker")
    try:
        reason = serve(settings, starter)
    except JobwiseError as error:
        reason = str(error)
    log.info("Leaving: %s", reason)
    starter.tell(reason)


if __name__ == "__main__":
    main()

"""The local worker's process, which the server starts."""

import sys

import msgspec

from jobwise.model.settings import WorkerSettings
from jobwise.system.daemon import become_daemon
from jobwise.system.files import lock
from jobwise.transport.link import WorkerLink
from jobwise.worker.journal import NodeFolder
from jobwise.worker.worker import Worker


def main() -> None:
    settings = msgspec.json.decode(sys.argv[1], type=WorkerSettings)
    become_daemon("worker")
    runtime, pool = settings.runtime, settings.pool
    folder = NodeFolder(runtime.node_folder(pool))
    if lock(runtime.worker_lock(pool)) is None:
        return
    link = WorkerLink(runtime.worker_endpoint(pool), pool)
    try:
        Worker(settings.offer, settings.home, folder, link, settings.patience).serve()
    finally:
        link.close()


if __name__ == "__main__":
    main()

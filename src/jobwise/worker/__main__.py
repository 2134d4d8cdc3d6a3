"""A worker's process. Its settings come on stdin, as they may hold a key."""

import gc

if __name__ == "__main__":  # a tenth of the start would go in collecting what imports make
    gc.set_threshold(100_000)

import logging
import os
import sys

import msgspec

from jobwise.model.errors import JobwiseError
from jobwise.system.daemon import become_daemon
from jobwise.system.inheritance import Inheritance
from jobwise.system.interpreter import collect_seldom
from jobwise.transport.worker_settings import WorkerSettings
from jobwise.worker.worker import serve

log = logging.getLogger(__name__)


def main() -> None:
    settings = msgspec.json.decode(sys.stdin.buffer.read(), type=WorkerSettings)
    if not settings.is_own and os.fork():
        os._exit(0)
    starter = become_daemon("worker")
    collect_seldom()
    if settings.is_own:
        Inheritance.own().write(settings.runtime.inheritance("worker"))
    try:
        reason = serve(settings, starter.tell)
    except JobwiseError as error:
        reason = str(error)
    log.info("Leaving: %s", reason)
    starter.tell(reason)


if __name__ == "__main__":
    main()

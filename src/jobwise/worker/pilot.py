"""What a site runs in a pilot's allocation: a worker that cannot outlive it.

The process that the site started only waits. However it ends, even by SIGKILL, the worker sees
its pipe close, and then ends its jobs, reports them and leaves.
"""

import os
import shutil
import signal
import sys
import time

import msgspec
from msgspec.structs import replace

from jobwise.execution.offer import make_offer
from jobwise.model.errors import JobwiseError
from jobwise.model.pool.settings import Home
from jobwise.system.daemon import become_daemon
from jobwise.transport.discovery import make_runtime, new_runtime
from jobwise.transport.worker_settings import PilotTicket, WorkerSettings
from jobwise.worker.worker import serve

# Of the allocation, kept for starting up and for reporting the last jobs.
MAX_MARGIN, MARGIN_PART = 30.0, 0.1
MIN_PATIENCE = 60.0  # with no server: long enough for a killed one to be replaced


def settings_for(ticket: PilotTicket) -> WorkerSettings:
    size, invitation = ticket.size, ticket.invitation
    offer = make_offer(ticket.name, size.cpus, None if size.gpus else "none")
    offer = replace(
        offer,
        memory=min(offer.memory, size.memory or offer.memory),
        gpus=offer.gpus[: size.gpus],
        until=time.time() + size.time_limit - min(size.time_limit * MARGIN_PART, MAX_MARGIN),
    )
    runtime = new_runtime(f"{invitation.pool} {ticket.name}")
    patience = max(size.idle_seconds, MIN_PATIENCE)
    return WorkerSettings(
        invitation.pool,
        Home(ticket.files),
        runtime,
        offer,
        patience,
        invitation=invitation,
        pilot_of=ticket.site,
    )


def main() -> None:
    with open(sys.argv[1], "rb") as file:
        ticket = msgspec.json.decode(file.read(), type=PilotTicket)
    lifeline, held = os.pipe()
    if worker := os.fork():
        sys.exit(bool(os.waitpid(worker, 0)[1]))
    os.close(held)
    os.setsid()
    signal.signal(signal.SIGTERM, lambda *_: None)
    become_daemon("worker")
    joined = []
    try:
        settings = settings_for(ticket)
        make_runtime(settings.runtime)
        reason = serve(settings, lambda: joined.append(True), lifeline)
        shutil.rmtree(settings.runtime.path, ignore_errors=True)
    except JobwiseError as error:
        reason = str(error)
    if not joined:
        address = f"{ticket.invitation.host}:{ticket.invitation.port}"
        sys.exit(f"It could not join the pool at {address} from {os.uname().nodename}. {reason}")


if __name__ == "__main__":
    main()

"""The pool's past: what was used, and dropping the oldest jobs to bound the database."""

import logging
import time
from collections.abc import Container

from jobwise.model.charges import Charge
from jobwise.model.units import GIB
from jobwise.scheduler.limits import Amounts
from jobwise.server.ledger import Ledger
from jobwise.store.store import Store

MAX_DATABASE_SIZE = GIB
BATCH = 1000

log = logging.getLogger(__name__)


def usage_between(ledger: Ledger, since: float, until: float) -> tuple[Charge, ...]:
    """Attempts are charged when they end, so those that still run are added."""
    charges, scheduler = ledger.store.usage.between(since, until), ledger.scheduler
    for lease in scheduler.leases.by_id.values():
        job, end = scheduler.jobs[lease.job], min(until, time.time())
        if (
            lease.tasks
            and not lease.site
            and lease.granted_at
            and (start := max(lease.granted_at + lease.seconds, since)) < end
        ):
            held, policy = Amounts.held(lease.shares), scheduler.policy
            charges.append(
                Charge(
                    policy.charged(job.owner),
                    start,
                    end,
                    held.cpus * (end - start),
                    held.gpus * (end - start),
                    attempts=0,
                    account=job.account,
                    queue=policy.queue_of(job),
                )
            )
    return tuple(charges)


def trim_records(store: Store, in_use: Container[int], limit: int = MAX_DATABASE_SIZE) -> bool:
    """Drops one batch, so that the server is not held up. True if another is called for."""
    if (before := store.used_bytes()) <= limit:
        return False
    for job in store.oldest_finished(BATCH):
        if job not in in_use and store.used_bytes() > 0.9 * limit:
            store.forget(job)
    store.commit()
    log.info("Dropped the oldest finished jobs, to keep the database under its limit")
    return limit < store.used_bytes() < before

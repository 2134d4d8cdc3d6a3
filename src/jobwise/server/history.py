"""What the pool's jobs have used."""

import time

from jobwise.model.charges import Charge
from jobwise.scheduler.limits import Amounts
from jobwise.server.ledger import Ledger


def usage_between(ledger: Ledger, since: float, until: float) -> tuple[Charge, ...]:
    """Attempts are charged when they end, so those that still run are added."""
    charges, scheduler = ledger.store.usage.between(since, until), ledger.scheduler
    for lease in scheduler.leases.by_id.values():
        job, end = scheduler.jobs[lease.job], min(until, time.time())
        if (
            lease.tasks
            and not lease.site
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

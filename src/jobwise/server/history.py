"""Bounds the database by dropping the oldest finished jobs."""

import logging
from collections.abc import Container

from jobwise.model.units import GIB
from jobwise.store.store import Store

MAX_DATABASE_SIZE = GIB
BATCH = 1000

log = logging.getLogger(__name__)


def trim_records(store: Store, in_use: Container[int], limit: int = MAX_DATABASE_SIZE) -> None:
    if store.used_bytes() <= limit:
        return
    for job in store.oldest_finished(BATCH):
        if job not in in_use and store.used_bytes() > 0.9 * limit:
            store.forget(job)
    store.commit()
    log.info("Dropped the oldest finished jobs, to keep the database under its limit")

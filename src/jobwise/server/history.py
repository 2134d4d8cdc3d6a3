"""Bounds the pool's use of disk by dropping the oldest finished jobs' files, and then records."""

import contextlib
import logging
import os
import shutil
from collections.abc import Container

from jobwise.model.settings import Home
from jobwise.model.units import GIB, MIB
from jobwise.store.store import Store

MAX_DATABASE_SIZE = GIB
MAX_FILES_SIZE = 512 * MIB
MAX_JOBS_WITH_FILES = 2000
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


def trim_files(home: Home, in_use: Container[int], limit: int = MAX_FILES_SIZE) -> None:
    with contextlib.suppress(OSError):
        jobs = sorted(int(name) for name in os.listdir(home.job_files) if name.isdigit())
        total = 0
        for age, job in enumerate(reversed(jobs)):
            with os.scandir(home.files_of(job)) as entries:
                total += sum(entry.stat().st_blocks * 512 for entry in entries)
            if age and (total > limit or age >= MAX_JOBS_WITH_FILES) and job not in in_use:
                shutil.rmtree(home.files_of(job), ignore_errors=True)

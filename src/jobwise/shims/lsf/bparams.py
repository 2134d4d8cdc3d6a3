"""`bparams`, from which clients learn how to ask for memory."""

import os
import time

from jobwise.dialects.description import QUEUE
from jobwise.model.job.arrays import MAX_TASKS
from jobwise.shims.call import Call, table
from jobwise.shims.lsf import terms
from jobwise.shims.text import date


def bparams(call: Call) -> int:
    flags = call.parse(table("words", "-a|-l"), version=terms.VERSION)
    if "-a" not in flags:
        print(f"Default Queues:  {QUEUE}")
        return 0
    parameters = {
        "DEFAULT_QUEUE": QUEUE,
        "CLEAN_PERIOD": terms.CLEAN_PERIOD,
        "MAX_JOB_ARRAY_SIZE": MAX_TASKS,
        "RESOURCE_RESERVE_PER_TASK": "Y",
        "LSF_UNIT_FOR_LIMITS": os.environ.get("LSF_UNIT_FOR_LIMITS") or "MB",
    }
    print(f"lsb.params configuration at {date(time.time())}")
    for name, value in parameters.items():
        print(f"\t{name} = {value}")
    return 0

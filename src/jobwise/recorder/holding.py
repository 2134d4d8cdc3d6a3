"""Stops threads for a moment. The tracer's loop resumes each as it would after any stop."""

import time
from collections.abc import Iterable

from jobwise.recorder import ptrace

STOP_TIME_LIMIT = 0.5  # a thread that waits for a disk or a GPU does not stop until that is over


def hold(tids: Iterable[int]) -> list[int]:
    """Stop these threads, and return those that did stop."""
    wanted = [tid for tid in tids if ptrace.has_news(tid) or ptrace.interrupt(tid)]
    waiting, pause, deadline = wanted, 0.0001, time.monotonic() + STOP_TIME_LIMIT
    while waiting := [tid for tid in waiting if not ptrace.has_news(tid)]:
        if time.monotonic() > deadline:
            break
        time.sleep(pause)
        pause = min(2 * pause, 0.01)
    return [tid for tid in wanted if tid not in waiting]

"""Tells when the machine's clock has been set."""

import time

SMALLEST_STEP = 2.0


class ClockSteps:
    def __init__(self) -> None:
        self._offset = _offset()

    def take(self) -> float:
        """By how many seconds the clock was put forward since the last call, or 0."""
        if abs(_offset() - self._offset) < SMALLEST_STEP:
            return 0
        # Again, in case this process was suspended between its readings of the two clocks.
        step = _offset() - self._offset
        if abs(step) < SMALLEST_STEP:
            return 0
        self._offset += step
        return step


def _offset() -> float:
    """Unlike the monotonic clock, this one goes on while the machine sleeps."""
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)

"""A keeper outlives faults of its own in watching a step."""

import subprocess
import sys

KEEPER = """
from jobwise.execution.keeper import Keeper
from jobwise.execution.launch import Launch
from jobwise.execution.stdio.streams import Streams
from jobwise.execution.watching.meter import Meter

def fails_once(*_, measure=Meter.measure):
    Meter.measure = measure
    raise ZeroDivisionError

Meter.measure, keeper = fails_once, Keeper("here")
keeper.call_after(0, lambda: {}["timer"])
launch = Launch((b"/bin/sleep", b"600"), b"/", {}, memory_limit=1)
print(keeper.run(launch, Streams()).stop.reason)
"""


def test_they_are_logged_and_its_limits_still_hold():
    done = subprocess.run([sys.executable, "-c", KEEPER], capture_output=True, text=True)
    assert done.stdout == "memory-limit\n"
    assert "ZeroDivisionError" in done.stderr
    assert "KeyError: 'timer'" in done.stderr


def test_one_in_the_last_measurements_keeps_the_status():
    script = KEEPER.partition("def fails_once")[0] + (
        "Meter.usage = lambda *_, **__: 1 / 0\n"
        'launch = Launch((b"/bin/sh", b"-c", b"exit 7"), b"/", {})\n'
        'print(Keeper("here").run(launch, Streams()).exit_code)'
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "7\n"
    assert "ZeroDivisionError" in done.stderr

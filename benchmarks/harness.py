"""What the benchmarks share: a throw-away pool, and how figures are timed and printed."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from jobwise import Client

JOBWISE = Path(sys.executable).with_name("jobwise")
SLOTS = 2


@contextmanager
def pool(cpus: int = SLOTS, *options: str) -> Iterator[Client]:
    with tempfile.TemporaryDirectory(prefix="jw-") as folder:
        own = {"JOBWISE_HOME": f"{folder}/pool", "JOBWISE_RUNTIME_DIR": folder}
        os.environ.update(own)
        os.chdir(folder)
        subprocess.run(
            [JOBWISE, "server", "start", "--cpus", str(cpus), *options],
            check=True,
            capture_output=True,
        )
        try:
            with Client() as client:
                yield client
        finally:
            os.environ.update(own)
            subprocess.run(
                [JOBWISE, "server", "stop", "--cancel-jobs"], check=True, capture_output=True
            )
            os.chdir("/")


def summary(values: list[float], form: str) -> str:
    middle, low, high = statistics.median(values), min(values), max(values)
    return f"{middle:{form}} (median of {len(values)}, from {low:{form}} to {high:{form}})"


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def quietly(*argv: object, **options) -> Callable[[], object]:
    return lambda: subprocess.run(list(map(str, argv)), check=True, capture_output=True, **options)


def complete(client: Client, tasks: int, **options) -> None:
    """With an argument, as from xargs: `true` then loads its locale, and is slower."""
    options.setdefault("output", "none")
    counts = client.submit(["/bin/true", "{index}"], array=f"1-{tasks}", **options).wait().counts
    if counts != {"completed": tasks}:
        sys.exit(f"The array did not complete: {counts}")

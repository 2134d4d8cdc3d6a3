"""How the time and memory of `jobwise why` grow with a log. Usage: log_speed.py [MEGABYTES]

Fails if the whole log takes over twice as long per byte as a quarter of it, or over 200 MB.
"""

import json
import os
import subprocess
import sys
import tempfile
import time

LINES = b"".join(b"step %d residual error 1.%de-7 memory 512 MB\n" % (n, n) for n in range(20_000))
FAILURE = (
    b"\nslurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2024-01-01T00:00:00 DUE TO TIME LIMIT\n"
)


def measure(label: str, filler: bytes, megabytes: int) -> tuple[float, float]:
    with tempfile.NamedTemporaryFile() as log:
        for half in range(2):
            for _ in range(megabytes * 500_000 // len(filler)):
                log.write(filler)
            log.write(b"" if half else FAILURE)
        log.flush()
        start = time.monotonic()
        command = [sys.executable, "-m", "jobwise", "why", "--json", log.name]
        child = subprocess.Popen(command, stdout=subprocess.PIPE)
        cause = json.load(child.stdout)["cause"]
        usage = os.wait4(child.pid, 0)[2]
    cpu, peak = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6
    wall = time.monotonic() - start
    print(
        f"{label:9} {megabytes:5} MB  {wall:5.1f} s  {cpu:5.1f} s of CPU  {peak:4.0f} MB  {cause}"
    )
    if cause != "time-limit" or peak > 200:
        sys.exit("The cause is wrong, or it took too much memory.")
    return cpu, peak


def main() -> None:
    size = int(sys.argv[1]) if sys.argv[1:] else 1000
    measure("one line", LINES.replace(b"\n", b" "), size // 10)
    quarter, whole = (measure("lines", LINES, part)[0] for part in (size // 4, size))
    print(f"Time per byte, against a quarter of the size: {whole / quarter / 4:.2f}")
    if whole > 8 * quarter:
        sys.exit("That is not linear.")


if __name__ == "__main__":
    main()

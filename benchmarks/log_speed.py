"""The time of `jobwise why` on a large log, over that of grep. Usage: log_speed.py [MEGABYTES]

Fails if it takes over five times as long, or over 200 MB.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time

LIMIT, ROUNDS = 5, 3
GREP = ["grep", "-ciE", "error|fatal|fail|abort|killed"]
WHY = [sys.executable, "-m", "jobwise", "why", "--json"]
FORMS = {
    "numbers": b"step %d energy -1.%de+03 temperature 300.1 pressure 1.01\n",
    '"error" in each row': b"step %d residual error 1.%de-7 memory 512 MB\n",
    "one line": b"step %d energy -1.%de+03 ",
}
FAILURE = (
    b"\nslurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2024-01-01T00:00:00 DUE TO TIME LIMIT\n"
)


def timed(command: list[str]) -> tuple[float, float, bytes]:
    """Seconds, megabytes and output."""
    start = time.monotonic()
    child = subprocess.Popen(command, stdout=subprocess.PIPE)
    output = child.stdout.read()
    peak = os.wait4(child.pid, 0)[2].ru_maxrss * 1024 / 1e6
    return time.monotonic() - start, peak, output


def measure(label: str, form: bytes, megabytes: int) -> bool:
    filler = b"".join(form % (n, n) for n in range(20_000))
    with tempfile.NamedTemporaryFile() as log:
        for half in range(2):
            for _ in range(megabytes * 500_000 // len(filler)):
                log.write(filler)
            log.write(b"" if half else FAILURE)
        log.flush()
        rounds = [(timed([*WHY, log.name]), timed([*GREP, log.name])) for _ in range(ROUNDS)]
    ratio = statistics.median(why[0] / grep[0] for why, grep in rounds)
    took, peak, output = rounds[-1][0]
    cause = json.loads(output)["cause"]
    print(f"{label:20} {took:4.1f} s  {ratio:4.1f} times grep  {peak:4.0f} MB  {cause}")
    return cause == "time-limit" and peak <= 200 and ratio <= LIMIT


def main() -> None:
    size = int(sys.argv[1]) if sys.argv[1:] else 300
    if [label for label, form in FORMS.items() if not measure(label, form, size)]:
        sys.exit("A cause is wrong, or it took too much time or memory.")


if __name__ == "__main__":
    main()

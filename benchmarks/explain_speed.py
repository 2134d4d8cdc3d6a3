"""Measures how much longer a huge output or a deep stack takes to explain than a small one.

Exits with 1 if any median ratio is over the limit. It needs 2 GB of room under TMPDIR.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from harness import JOBWISE, pool, summary

LIMIT = 6  # the whole of a failed job's output is searched once, when it ends
# Writes its output, descends, notes the time, and crashes.
PROGRAM = r"""
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
static int descend(long depth, int *cell) {
    if (depth > 1) return descend(depth - 1, cell) + 1;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    FILE *file = fopen("ended", "w");
    fprintf(file, "%ld.%09ld", now.tv_sec, now.tv_nsec);
    fclose(file);
    return *cell;
}
int main(int argc, char **argv) {
    static char block[1000001];
    for (int i = 0; i < 20000; i++) sprintf(block + 50 * i, "step %6d residual %28.9e\n", i, 1.0);
    for (long left = atol(argv[1]); left > 0; left -= 1000000)
        fwrite(block, 1, left < 1000000 ? left : 1000000, stdout);
    fflush(stdout);
    return descend(atol(argv[2]), NULL);
}
"""
# Bytes of output, and frames.
CASES = {"small": (1000, 3), "2 GB of output": (2 * 10**9, 3), "100,000 frames": (1000, 100_000)}


def jobwise(*words: str) -> str:
    return subprocess.run([JOBWISE, *words], capture_output=True, text=True).stdout.strip()


def since_the_end() -> float:
    return time.time() - float(Path("ended").read_text())


def timed_why(target: str) -> float:
    began = time.perf_counter()
    told = json.loads(jobwise("why", target, "--json"))
    took = time.perf_counter() - began
    if (told["cause"], told["frames"][0]["function"]) != ("null-dereference", "descend"):
        sys.exit(f"The explanation is wrong: {told['summary']}")
    return took


def measure(size: int, depth: int) -> dict[str, float]:
    command = ["--", "./crash", str(size), str(depth)]
    job = jobwise("submit", "--output", "out", *command)
    jobwise("wait", job)
    times = {"`why` on the job": timed_why(job), "Job's end to `wait` and `why`": since_the_end()}
    if os.path.getsize("out") != size:
        sys.exit("The job did not write all of its output.")
    os.remove("out")
    with open("out", "wb") as out:
        subprocess.run([JOBWISE, "record", *command], stdout=out, stderr=subprocess.DEVNULL)
        times["Job's end to `record`'s explanation"] = since_the_end()
    os.remove("out")
    times["`why` on the record"] = timed_why(
        str(max(Path().glob("jobwise-record-*"), key=os.path.getmtime))
    )
    return times


def main(rounds: int) -> int:
    with pool():
        Path("crash.c").write_text(PROGRAM)
        subprocess.run(["cc", "-g", "-O0", "crash.c", "-o", "crash"], check=True)
        measure(*CASES["small"])  # fills the caches
        runs = [{name: measure(*case) for name, case in CASES.items()} for _ in range(rounds)]
    worst = 0.0
    for what in runs[0]["small"]:
        print(f"{what}\n  {'small, in ms':<28}", end="")
        print(summary([run["small"][what] * 1000 for run in runs], ".0f"))
        for name in list(CASES)[1:]:
            ratios = [run[name][what] / run["small"][what] for run in runs]
            worst = max(worst, statistics.median(ratios))
            print(f"  {name + ', over small':<28}{summary(ratios, '.2f')}")
    return int(worst > LIMIT)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    sys.exit(main(parser.parse_args().rounds))

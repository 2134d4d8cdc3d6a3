"""The time of `jobwise why` on a tree of many logs, over grep's. Usage: triage_speed.py [JOBS]

Fails unless the eight reasons come out as eight groups, within ten times as long.
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

from log_speed import GREP, WHY, timed

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from support.many_logs import write_logs

LIMIT, ROUNDS = 10, 5
FORMS = {"short logs": 40, "long logs": 400}  # lines, on average


def measure(label: str, jobs: int, steps: int) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        members = write_logs(Path(folder), jobs, steps)
        rounds = [(timed([*WHY, folder]), timed([*GREP, "-r", folder])) for _ in range(ROUNDS)]
    ratio = statistics.median(why[0] / grep[0] for why, grep in rounds)
    took, peak, output = rounds[-1][0]
    groups = [set(group["jobs"]) for group in json.loads(output)["groups"]]
    print(
        f"{label:12} {took:4.1f} s  {ratio:4.1f} times grep  {peak:4.0f} MB  {len(groups)} groups"
    )
    return sorted(map(sorted, groups)) == sorted(map(sorted, members)) and ratio <= LIMIT


def main() -> None:
    jobs = int(sys.argv[1]) if sys.argv[1:] else 10_000
    if [label for label, steps in FORMS.items() if not measure(label, jobs, steps)]:
        sys.exit("The groups are wrong, or it took too long.")


if __name__ == "__main__":
    main()

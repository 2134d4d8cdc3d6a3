"""How near the time left that `show` gives is to the truth, over the middle of real runs."""

import statistics
import sys
import time
from pathlib import Path

from harness import pool

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from support.running import BAR, MELT, TORCH_PYTHON, TRAIN

LIMIT = 0.2
RUNS = {
    "LAMMPS": ["lmp", "-in", "melt", "-var", "steps", "20000"],
    "PyTorch": [TORCH_PYTHON, "train.py", "25"],
    "tqdm": [TORCH_PYTHON, "bar.py", "4000"],
}


def errors_of(job) -> list[float]:
    """Of an estimate each second, from a fifth of the run to four fifths."""
    estimates = []
    while (status := job.status()).ended_at is None:
        estimates.append((time.time(), status.progress and status.progress.remaining))
        time.sleep(1)
    began, ended = status.started_at.timestamp(), status.ended_at.timestamp()
    middle = [(at, left) for at, left in estimates if 0.2 < (at - began) / (ended - began) < 0.8]
    return [abs((left or 0) / (ended - at) - 1) for at, left in middle]


def main() -> None:
    medians = []
    with pool() as client:
        for name, text in {"melt": MELT, "train.py": TRAIN, "bar.py": BAR}.items():
            Path(name).write_text(text)
        for name, command in RUNS.items():
            errors = errors_of(client.submit(command))
            medians.append(statistics.median(errors))
            print(f"{name:8} median {medians[-1]:4.0%}  worst {max(errors):4.0%}  of {len(errors)}")
    if max(medians) > LIMIT:
        sys.exit("An estimate is too far off.")


if __name__ == "__main__":
    main()

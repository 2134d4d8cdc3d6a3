"""Keeps what this version stores, and what it says of it, for every later version to open.

Run it once for each new format: python tests/stored/keep.py NAME
"""

import json
import shutil
import sys
from pathlib import Path

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent))

from support.machine import build  # noqa: E402
from support.pool import Pool  # noqa: E402

CONDOR_FILE = "executable = /bin/true\nrequirements = Cpus > 0\nmax_retries = 1\nqueue 2\n"
QUESTIONS = [
    ["list"],
    ["list", "3"],
    ["show", "1"],
    ["show", "3.2"],
    ["why", "1"],
    ["why", "3"],
    ["why", "4"],
    ["why", "record"],
    ["why", "bundle.zip"],
    ["usage", "--since", "2020-01-01"],
    ["site", "list"],
]


def fill(pool):
    heat = build(pool.folder, "heat.c", (HERE.parent.parent / "examples/heat.c").read_text())
    (pool.folder / "items").write_text("a b\nc\n")
    (pool.folder / "true.sub").write_text(CONDOR_FILE)
    (pool.folder / "job.sh").write_text("#!/bin/sh\n#SBATCH -t 5 -H -D / -o /dev/null\ntrue\n")
    pool.start(2)
    shutil.copy(HERE.parent.parent / "examples/pool.toml", pool.home)
    pool.finish("--", heat)
    pool.finish("true.sub")
    pool.finish("--each-line", "items", "--retries", 1, "--", "test", "{item}", "=", "c")
    pool.finish("--time", "0.2s", "--", "sleep", 10)
    pool.submit("job.sh")
    pool.submit("--after", 5, "--cwd", "/", "--output", "none", "--each", "n=1,2", "--", "true")
    pool("site", "add", "big", "--dialect", "slurm", "--queue", "long", status=0)
    pool("record", "--dir", "record", "--", heat)
    pool("why", 1, "--bundle", "bundle.zip", status=0)


if __name__ == "__main__":
    kept, pool = HERE / sys.argv[1], Pool()
    kept.mkdir()
    pool.env |= {"PATH": "/usr/bin:/bin", "TZ": "UTC"}
    try:
        fill(pool)
        answers = [{"words": words, "answer": pool.json(*words)} for words in QUESTIONS]
        (kept / "answers.json").write_text(json.dumps(answers, indent=1) + "\n")
        pool("server", "stop", status=0)
        for name in ("pool.db", "pool.toml"):
            shutil.copy(pool.home / name, kept)
        shutil.copytree(pool.folder / "record", kept / "record")
        shutil.copy(pool.folder / "bundle.zip", kept)
    finally:
        pool.close()

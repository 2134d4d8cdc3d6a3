"""Scores `jobwise why` on jobs that run Debian's programs. Usage: score.py [NAME...]

A NAME is a program of failures.toml, or `healthy`. docs/performance.md says what is counted.
"""

import argparse
import itertools
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
# The script, and any other files. @ stands for the command, and % for its words as a Python list.
WRAPPERS = {
    "alone": {"job.sh": "@"},
    "closing echo": {"job.sh": 'echo "Starting on $(hostname)"\n@\necho "Finished at $(date)"'},
    "redirected": {"job.sh": "@ > run.out 2>&1"},
    "tee": {"job.sh": "@ 2>&1 | tee run.out"},
    "subshell": {"job.sh": "mkdir logs2\n(\n  cd .\n  @ > logs2/1.out 2> logs2/1.err\n)\nls | wc"},
    "make": {"job.sh": "make", "Makefile": "result:\n\t@ > step.log 2>&1\n\ttouch result\n"},
    "subprocess.run": {
        "job.sh": "python3 driver.py",
        "driver.py": "import subprocess\n\nsubprocess.run(%)\nprint('All done')\n",
    },
    "check=True": {
        "job.sh": "python3 driver.py",
        "driver.py": "import subprocess\n\nwith open('step.txt', 'w') as log:\n"
        "    subprocess.run(%, stdout=log, stderr=log, check=True)\n",
    },
    "Snakemake": {
        "job.sh": "snakemake -c 2",
        "Snakefile": "rule step:\n    output: touch('result')\n    log: 'logs3/step.log'\n"
        "    shell: '@ > {log} 2>&1'\n",
    },
    "later command": {"job.sh": "@ > run.out 2>&1\ncp result.dat final.dat"},
    "function": {"job.sh": "step() {\n  time @ > $1.log 2>&1\n}\nstep first\nrm first.log"},
    "inner script": {"job.sh": "sh inner.sh\nseq 500", "inner.sh": "@\necho step finished\n"},
    "much later": {"job.sh": '@\nfor n in $(seq 5000); do echo "frame $n written"; done'},
}


def prepare(folder, files, edit=""):
    shutil.copytree(HERE / "inputs", folder)
    shutil.copy("/usr/share/gromacs/top/spc216.gro", folder)
    edit = f"python3 make_reads.py; {edit}"
    subprocess.run(["bash", "-ec", edit], cwd=folder, check=True, capture_output=True)
    for name, text in files.items():
        (folder / name).write_text(("#!/bin/bash\n" if name == "job.sh" else "") + text + "\n")


def explained(jobwise, folder):
    def call(*words):
        return subprocess.run([jobwise, *words], cwd=folder, capture_output=True, text=True).stdout

    job = call("submit", "--ranks", "2", "--time", "5m", "job.sh").strip()
    call("wait", job)
    return json.loads(call("why", "--json", job)), call("why", job)


def try_failure(options, name, case, wrapper):
    fill = {"@": case["command"], "%": str(shlex.split(case["command"]))}
    files = {n: re.sub("[@%]", lambda x: fill[x[0]], text) for n, text in WRAPPERS[wrapper].items()}
    prepare(folder := options.folder / name, files, case.get("edit", ""))
    if options.bare:
        done = subprocess.run(
            f"{case['command']} &> said", shell=True, executable="bash", cwd=folder
        )
        new = (x for x in folder.rglob("*") if x.is_file() and x.name not in files)
        screen = "\n".join(path.read_text(errors="replace") for path in new)
        is_right = re.search(case["words"], screen)
        return is_right, name, f"{done.returncode}\n{(folder / 'said').read_text()[-700:]}"
    _, screen = explained(options.jobwise, folder)
    answer = screen.partition("These lines may matter too")[0]
    is_right = re.search(case["words"], answer)
    return is_right, f"{name} ({wrapper})", screen


def try_healthy(options, name, script):
    prepare(folder := options.folder / name, {"job.sh": script})
    found, screen = explained(options.jobwise, folder)
    return found["cause"] == "ok" and not found["evidence"], name, screen


def trials():
    wrappers = itertools.cycle(WRAPPERS)
    for program, cases in tomllib.loads((HERE / "failures.toml").read_text()).items():
        for number, case in enumerate(cases, 1):
            yield program, try_failure, (f"{program}-{number}", case, next(wrappers))
    for name, script in tomllib.loads((HERE / "healthy.toml").read_text())["scripts"].items():
        yield "healthy", try_healthy, (f"healthy-{name}", script)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--jobwise", default=Path(sys.executable).with_name("jobwise"))
    parser.add_argument("--bare", action="store_true", help="only check each failure's words")
    parser.add_argument("--all", action="store_true", help="show right answers too")
    options = parser.parse_args()
    chosen = [x for x in trials() if not options.names or {x[0], x[2][0]} & {*options.names}]
    with tempfile.TemporaryDirectory() as folder:
        options.folder = Path(folder)
        os.environ.update(
            JOBWISE_HOME=f"{folder}/pool",
            OMPI_ALLOW_RUN_AS_ROOT="1",
            OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1",
            PYTHON=sys.executable,
            CHECKOUT=str(HERE.parents[1]),
        )
        subprocess.run([options.jobwise, "server", "start", "--cpus", "4"], check=True)
        try:
            with ThreadPoolExecutor(3) as threads:
                results = list(threads.map(lambda x: x[1](options, *x[2]), chosen))
        finally:
            subprocess.run([options.jobwise, "server", "stop", "--cancel-jobs"])
    counts = {}
    for (group, _, _), (is_right, name, screen) in zip(chosen, results, strict=True):
        counts.setdefault(group, []).append(bool(is_right))
        if options.all or not is_right:
            print(f"== {name}{'' if is_right else ': MISSED'}\n{screen}")
    for group, marks in counts.items():
        print(f"{group:12} {sum(marks):3} of {len(marks)}")


if __name__ == "__main__":
    main()

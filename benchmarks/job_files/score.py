"""Scores `jobwise check` on real job files. Usage: score.py FOLDER PART [--list]

labels.jsonl gives each file's repository, commit, path and checksum, and FOLDER holds that
repository's tree as OWNER+NAME. docs/performance.md says what is counted.
"""

import argparse
import hashlib
import json
import os
import re
import sys
from collections import Counter
from pathlib import Path

from jobwise.client.fitting import problems_in, trial_on
from jobwise.dialects.read import read_file
from jobwise.investigate.check import check, this_shell
from jobwise.model.errors import InvalidRequest
from jobwise.model.job.jobfile import Problem
from jobwise.model.pool.settings import NodeOffer

NODE = NodeOffer("node", 8, 32 << 30, disk=1 << 40, architecture="x86_64")
# Obstacles of the whole file are known by their message, and the others by their line.
OF_THE_WHOLE = {"never": "can never start|no features", "tasks": "nothing in it|Was -c meant"}
# Warnings of the kinds that are labelled. Any other is counted apart.
LABELLED = re.compile(
    r"module|environment|^The (?:folder|sourced file|script|program|input|executable) (?!has)"
    r"|no features|standard input|shell cannot read|\bunit\b|Did you mean|typographic"
    r"|never start|nothing in it"
)


def problems_of(path):
    """What is said of the file, and the errors that its text alone causes."""
    os.chdir(path.parent)
    try:
        file = read_file(path.name, this_shell())
    except InvalidRequest as error:
        refusal = getattr(error, "problem", Problem("error", str(error)))
        return [refusal], [refusal]
    more = () if file.errors and file.spec.condor else problems_in(trial_on(NODE, file.spec), file)
    return [x for x in (*check(file).problems, *more) if x.severity != "note"], file.errors


def is_about(problem, obstacle):
    if pattern := OF_THE_WHOLE.get(obstacle["kind"]):
        return bool(re.search(pattern, problem.message))
    return problem.line in obstacle["lines"]


def findings(label, path):
    """Each measure that the file counts towards, with the lines or the message behind it."""
    if hashlib.sha256(path.read_bytes()).hexdigest() != label["sha256"]:
        sys.exit(f"{path} is not the file that was labelled.")
    said, errors = problems_of(path)
    for obstacle in label["obstacles"]:
        is_found = any(is_about(problem, obstacle) for problem in said)
        yield f"obstacles {'warned of' if is_found else 'missed'}", obstacle
    known = label["obstacles"] + label.get("arguable", [])
    lines = {line for obstacle in known for line in obstacle["lines"]}
    rest = [
        x
        for x in said
        if x not in errors and x.line not in lines and not any(is_about(x, o) for o in known)
    ]
    # The labels leave out what depends on a macro that only a DAG or the command line would set.
    undefined = {x.line for x in said if "is not defined" in x.message}
    if false := [x for x in rest if LABELLED.search(x.message) and x.line not in undefined]:
        yield "files with a false warning", list(map(str, false))
    if other := [x for x in rest if x not in false]:
        yield "files with a warning of a kind that is not labelled", list(map(str, other))
    if label["real_takes"] and errors:
        yield "files refused for their text", str(errors[0])
    elif label["real_takes"] and any(x.severity == "error" for x in said):
        yield "files refused for a missing file or folder", ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=lambda text: Path(text).absolute())
    parser.add_argument("part", choices=("dev", "unseen"))
    parser.add_argument("--list", action="store_true", help="show what is behind each figure")
    options, totals = parser.parse_args(), Counter()
    rows = Path(__file__).with_name("labels.jsonl").read_text().splitlines()
    for label in (x for x in map(json.loads, rows) if x["part"] == options.part):
        path = options.folder / label["repo"].replace("/", "+") / label["path"]
        totals["files"] += 1
        for measure, detail in findings(label, path):
            totals[measure] += 1
            if options.list and detail and measure != "obstacles warned of":
                print(f"{measure}\t{path}\t{json.dumps(detail)}")
    for measure, count in sorted(totals.items()):
        print(f"{count:4} {measure}")


if __name__ == "__main__":
    main()

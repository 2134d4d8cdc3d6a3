"""Scores `jobwise why` on real logs. Usage: score.py FOLDER PART [--list]

PART is `dev`, `test`, or the `part` of some labels.
labels.jsonl gives each log's repository, commit, path and checksum, and
FOLDER holds it as OWNER+NAME/PATH. docs/performance.md says what is counted.
"""

import argparse
import hashlib
import json
import re
import sys
from collections import defaultdict
from pathlib import Path

from jobwise.diagnosis.readers.output import Knowledge
from jobwise.diagnosis.signatures.library import Library, built_in
from jobwise.investigate.explain import explanation, load
from jobwise.render.explanation import explanation_text

GREP = re.compile("error|fatal|fail|abort|killed", re.IGNORECASE)
MARKUP = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|<a href=[^>]*>|</a>")


def part_of(label):
    is_odd = int(hashlib.sha256(label["repo"].lower().encode()).hexdigest(), 16) % 2
    return label.get("part", "test" if is_odd else "dev")


def words(line):
    return re.findall(r"[^\W\d_]{2,}", MARKUP.sub("", line))


def shows(screen, decisive):
    """One line of the screen has a decisive line's first 20 words, or all but a prefix of them."""
    shown = [" ".join(words(line)) for line in screen]
    for line in decisive:
        said = words(line.rstrip("\r").rpartition("\r")[2])[:20]
        wanted = " ".join(said[len(said) // 4 :])
        if wanted and any(wanted in text for text in shown):
            return True
    return False


def answer(path, library):
    knowledge = Knowledge(library)
    found = explanation(load([str(path)], None, knowledge), knowledge)
    return found, explanation_text(found).splitlines()


def judge(label, path):
    """Each measure that applies to this log, with whether it holds."""
    data = path.read_bytes()
    if hashlib.sha256(data).hexdigest() != label["sha256"]:
        sys.exit(f"{path} is not the file that was labelled.")
    lines = data.decode("utf-16" if data[:2] == b"\xff\xfe" else "utf-8", "replace").split("\n")
    decisive = [lines[number - 1] for number in label["lines"]]
    found, screen = answer(path, built_in())
    marks = {"all: fits 24 lines": len(screen) <= 24}
    if label["kind"] == "healthy":
        marks["healthy: not blamed"] = found.cause in ("ok", "unknown")
        marks["healthy: called ok"] = found.cause == "ok"
    elif label["kind"] == "tool":
        marks["tool: line shown"] = shows(screen, decisive)
    else:
        is_right = found.cause in label["accept"]
        tail = "\n".join(lines).rstrip().split("\n")[-10:]
        marks |= {
            "failure: line shown": shows(screen, decisive),
            "failure: line shown, no signatures": shows(answer(path, Library([]))[1], decisive),
            "failure: by tail -10": shows(tail, decisive),
            "failure: by grep | tail -10": shows(list(filter(GREP.search, lines))[-10:], decisive),
            "failure: cause right": is_right,
            "failure: no wrong cause as likely": is_right or found.confidence == "possible",
            "failure: not called ok": found.cause != "ok",
        }
    return found, marks


def main():
    rows = Path(__file__).with_name("labels.jsonl").read_text().splitlines()
    labels = list(map(json.loads, rows))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("part", choices=sorted(set(map(part_of, labels))))
    parser.add_argument("--list", action="store_true", help="name each log that misses")
    options = parser.parse_args()
    totals = defaultdict(list)
    for label in labels:
        if part_of(label) != options.part:
            continue
        path = options.folder / label["repo"].replace("/", "+") / label["path"]
        found, marks = judge(label, path)
        for name, holds in marks.items():
            totals[name].append(holds)
        missed = [name for name, holds in marks.items() if not holds and " by " not in name]
        if options.list and missed:
            print(label["sha256"][:5], label["program"], found.cause, found.confidence, missed)
    for name, results in sorted(totals.items()):
        print(f"{name:38} {sum(results):4} of {len(results):<4} {sum(results) / len(results):6.1%}")


if __name__ == "__main__":
    main()

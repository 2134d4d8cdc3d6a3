"""`condor_wait`, which reads an event log and needs no pool."""

import math
import re
import time

from jobwise.dialects.values import whole
from jobwise.shims.call import Call, Exit, table
from jobwise.shims.htcondor import arguments

_OPTIONS = table("words", "-wait= -num= -status -echo", "-debug -allevents")
PAUSE = 0.05
_EVENT = re.compile(r"^([0-9]{3}) \(([0-9]+)\.([0-9]+)\.[0-9]+\) (.*)", re.MULTILINE)
_NEWS = {"000": "submitted", "001": "executing on host {}", "005": "completed", "009": "aborted"}


def condor_wait(call: Call) -> int:
    flags = arguments.parse(call, _OPTIONS)
    if not 1 <= len(flags.operands) <= 2 or arguments.restriction(flags.operands[1:]).users:
        raise Exit(1, "Use: condor_wait [options] <log-file> [job-number]")
    path, *job = flags.operands
    wanted = tuple(int(part) for word in job for part in word.split(".") if part)
    deadline = time.monotonic() + (whole(flags.last("-wait")) if "-wait" in flags else math.inf)
    enough = whole(flags.last("-num")) if "-num" in flags else math.inf
    try:
        log = open(path, errors="replace")  # noqa: SIM115 - for the life of the process
    except OSError as error:
        raise Exit(1, f"Couldn't open {path}: {error.strerror}") from error
    unfinished: set[tuple[int, int]] = set()
    held, ended = "", 0
    while True:
        *events, held = (held + log.read()).split("...\n")
        for event in events:
            match = _EVENT.search(event)
            if not match or (task := (int(match[2]), int(match[3])))[: len(wanted)] != wanted:
                continue
            if "-echo" in flags:
                print(f"{event}...", flush=True)
            if "-status" in flags and match[1] in _NEWS:
                news = _NEWS[match[1]].format(match[4].rpartition(" ")[2])
                print(f"{task[0]}.{task[1]}.0 {news}", flush=True)
            if match[1] == "000":
                unfinished.add(task)
            elif match[1] in ("005", "009") and task in unfinished:
                unfinished.remove(task)
                ended += 1
        if not unfinished or ended >= enough:
            print("Specified number of jobs done." if unfinished else "All jobs done.")
            return 0
        if time.monotonic() >= deadline:
            print("Time expired.")
            return 1
        time.sleep(PAUSE)

"""Starts a command on every node of a job: `every_node.py AGENT HOST,HOST... COMMAND...`.

It runs on the first node, under `python -IS`. Its status is that of the first copy to fail.
"""

import os
import shlex
import signal
import sys
import time

# For the others to notice a failure and say what they saw. What is left, the keeper stops.
GRACE = 3.0


def main(agent: str, others: str, *command: str) -> int:
    with open("/proc/self/environ", "rb") as file:  # os.environ has Python's own additions
        entries = [entry.partition(b"=") for entry in file.read().split(b"\0")]
    env = {name: value for name, _, value in entries if name}
    afresh = (signal.SIGPIPE, signal.SIGXFSZ)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        running = {os.posix_spawnp(command[0], command, env, setsigdef=afresh)}
    except OSError as error:
        print(f"jobwise: {command[0]}: {error.strerror}", file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 126
    no_input = [(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)]
    for host in others.split(","):
        words = [agent, host, f"exec {shlex.join(command)}"]
        running.add(os.posix_spawn(agent, words, env, file_actions=no_input, setsigdef=afresh))

    failure, deadline = 0, float("inf")
    while running and time.monotonic() < deadline:
        pid, status = os.waitpid(-1, os.WNOHANG if failure else 0)
        running.discard(pid)
        if not pid:
            time.sleep(0.02)
        elif (code := os.waitstatus_to_exitcode(status)) and not failure:
            failure, deadline = code if code > 0 else 128 - code, time.monotonic() + GRACE
    return failure


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

"""Short tasks through a pilot, beside the same scheduler running them itself."""

import argparse

from harness import SLOTS, timed
from natives import DIALECTS, await_empty_queue, login_node, run_natively


def compare(dialect: str, tasks: int, native_tasks: int) -> None:
    with login_node(dialect) as login:
        theirs = native_tasks / timed(lambda: run_natively(login, native_tasks))
        login.start(0)
        size = "--pilots", 1, "--cpus", SLOTS, "--idle-time", "1s", "--listen", "127.0.0.1"
        login("site", "add", dialect, *size, status=0)
        array = "--array", f"1-{tasks}", "--output", "none", "--", "/bin/true"
        ours = tasks / timed(lambda: login("wait", login.submit(*array), status=0))
        given_back = timed(lambda: await_empty_queue(login))
    print(
        f"{dialect}, {SLOTS} slots: {native_tasks} tasks by itself at {theirs:.1f} a second, and"
        f" {tasks} through a pilot at {ours:.0f}, its queueing included: {ours / theirs:.0f} times."
        f" Given back {given_back:.1f} s later.",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dialects", nargs="*", default=DIALECTS)
    parser.add_argument("--tasks", type=int, default=2000)
    parser.add_argument("--native-tasks", type=int, default=200, help="2000 takes half an hour")
    arguments = parser.parse_args()
    for name in arguments.dialects:
        compare(name, arguments.tasks, arguments.native_tasks)

"""Notes the programs that a job starts, each once, for `jobwise diff`."""

import contextlib
import os

from jobwise.model.failure.trace import Executed
from jobwise.model.job.inventory import CHOOSING_SOFTWARE

MOST_PROGRAMS, MOST_WORDS, _LONGEST_WORD = 16, 40, 1024
# Nearly every script runs these, and they are seldom what has changed.
_EVERYDAY = frozenset(
    b"awk basename cat chmod cp cut date dirname echo env expr find grep head hostname id ln ls"
    b" mkdir mktemp mv readlink realpath rm sed seq sleep sort tail tee touch tr true false uname"
    b" wc which xargs".split()
)


class Programs:
    def __init__(self) -> None:
        self.seen: set[tuple[bytes, ...]] = set()

    def first_sight(self, pid: int, command: bytes, environment: bytes) -> Executed | None:
        name, _, rest = command.partition(b"\0")
        if len(self.seen) >= MOST_PROGRAMS or name.rpartition(b"/")[2] in _EVERYDAY:
            return None
        # An interpreter counts once for each script.
        if (key := (name, rest.partition(b"\0")[0].rstrip(b"0123456789"))) in self.seen:
            return None
        self.seen.add(key)
        pairs = (setting.partition(b"=") for setting in environment.split(b"\0"))
        env = {variable: value for variable, _, value in pairs if variable in CHOOSING_SOFTWARE}
        words = (word[:_LONGEST_WORD] for word in command.split(b"\0")[:-1][:MOST_WORDS])
        with contextlib.suppress(OSError):
            return Executed(tuple(words), os.readlink(b"/proc/%d/cwd" % pid), env)
        return None

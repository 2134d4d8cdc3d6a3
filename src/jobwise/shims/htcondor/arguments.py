"""HTCondor's command lines: a flag may be cut short, and may have two dashes."""

import re
from typing import NamedTuple

from jobwise.dialects.options import Table
from jobwise.shims.call import Call, Flags
from jobwise.shims.rows import Target

VERSION = "$CondorVersion: 25.0.0 $"
FORMATS = "-autoformat= -format== -long -json -attributes= -constraint="
_APART = "\0"  # joins the words of a flag that takes any number


def parse(call: Call, options: Table) -> Flags:
    """Parses flags. A word that could be the start of several means the first in the table."""
    words, rest = [], call.words[::-1]
    while rest:
        word = rest.pop()
        name, _, letters = re.sub("^--", "-", word).partition(":")
        name = "-autoformat" if name == "-af" else name.lower()
        full = next((known for known in options.options if known.startswith(name)), None)
        full = name if name in options.options else full
        if not (full and word.startswith("-") and len(name) > 1) or name == "-h":
            words.append(word)
        elif full == "-autoformat":
            values = [letters]
            while rest and not rest[-1].startswith("-"):
                values.append(rest.pop())
            words += [full, _APART.join(values)]
        else:
            count = min(options.options[full].values, len(rest))
            words += [full, *(rest.pop() for _ in range(count))]
    call.words = words
    return call.parse(options, version=VERSION)


def autoformat(flags: Flags) -> tuple[str, list[str]]:
    """The letters after -af:, and its expressions."""
    given = [value.split(_APART) for value in flags.all("-autoformat")]
    return "".join(one[0] for one in given), [word for one in given for word in one[1:]]


class Restriction(NamedTuple):
    targets: list[Target]
    users: list[str]


def restriction(operands: list[str]) -> Restriction:
    """The jobs that the words choose. Each is a cluster, a cluster.process or a user."""
    found = Restriction([], [])
    for word in operands:
        if match := re.fullmatch(r"([0-9]{1,18})(?:\.([0-9]{1,18})?)?", word):
            index = int(match[2]) if match[2] else None
            found.targets.append(Target.of(int(match[1]), index, word))
        else:
            found.users.append(word.partition("@")[0])
    return found

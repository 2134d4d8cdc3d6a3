"""Finds the variables and commands in a script that only its own scheduler provides."""

import re
from collections.abc import Iterator

from jobwise.dialects.description import describe
from jobwise.model.spec import Dialect


def needing_attention(script: str, source: Dialect, target: Dialect, ranks: int) -> Iterator[str]:
    """A sentence for each name, with the lines that use it and what the target has instead."""
    uses: dict[str, list[str]] = {}
    for number, line in enumerate(script.split("\n"), 1):
        if not line.lstrip().startswith("#"):
            for name in dict.fromkeys(re.findall(rf"\b(?:{describe(source).only_here})\b", line)):
                uses.setdefault(name, []).append(str(number))
    for name, lines in uses.items():
        where = f"{name} (line {', '.join(lines[:5])}{', ...' if len(lines) > 5 else ''})"
        meanings = [meaning for meaning, names in _names(source).items() if name in names.split()]
        # A count of slots means ranks in a job that has several, and otherwise threads.
        meaning = meanings[0 if ranks > 1 else -1] if meanings else ""
        instead = _names(target).get(meaning, "").split()
        if name.islower():
            yield f"{where} is a command of {describe(source).title}."
        elif instead:
            shape = ", which has another format" if meaning == "node_list" else ""
            yield f"{where}: use {instead[0]}{shape}."
        else:
            yield f"{where} is not set by {describe(target).title}."


def _names(dialect: Dialect) -> dict[str, str]:
    rules = describe(dialect).script
    return rules.names._asdict() if rules else {}

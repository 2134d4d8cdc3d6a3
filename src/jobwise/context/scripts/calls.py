"""The commands that a script's text names, and which of them a process can have been."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from posixpath import basename

ANYTHING = "\0"  # in a word: what only the run decides, such as a variable's value
_PLAIN = re.compile(r"[\w.+-]+")


@dataclass
class ScriptCall:
    """One command in a script. Its words are without quotes."""

    line: int
    start: int  # in the text
    words: list[str]
    is_checked: bool = False  # the script acts on its failure

    def likeness(self, argv: Sequence[str], outputs: Sequence[str]) -> int | None:
        """How well it fits a process whose streams go to `outputs`; None if not at all."""
        # The kernel puts a script's interpreter, and its option, first.
        names = [basename(word) for word in argv[:3]]
        program = basename(self.words[0])
        if not any(_fits(program, name) for name in names):
            return None
        given = [*argv, *names, *map(basename, outputs)]
        words = [program, *self.words[1:]]
        fitting = (word for word in words if any(_fits(word, each) for each in given))
        found = sum(len(word.replace(ANYTHING, "")) for word in fitting)
        absent = [word for word in words if _PLAIN.fullmatch(word) and word not in given]
        if program == ANYTHING and absent and not found:
            return None
        return 2 * found - len(absent)


def _fits(word: str, given: str) -> bool:
    first, *others = word.split(ANYTHING)
    if not others:
        return word == given
    return (
        given.startswith(first) and given.endswith(others[-1]) and all(x in given for x in others)
    )


def best_calls(
    calls: Sequence[ScriptCall], argv: Sequence[str], outputs: Sequence[str]
) -> list[ScriptCall]:
    """The calls that fit a process best: several, if the script repeats the command."""
    scores = [
        (score, call) for call in calls if (score := call.likeness(argv, outputs)) is not None
    ]
    best = max((score for score, _ in scores), default=0)
    return [call for score, call in scores if score == best]

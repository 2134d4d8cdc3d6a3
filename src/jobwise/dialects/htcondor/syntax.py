"""The small languages inside a submit file's values: arguments, environments, lists and remaps."""

import re
from collections.abc import Iterable

from jobwise.model.errors import InvalidRequest

_NEW_WORD = re.compile(r"(?:'(?:[^']|'')*+'|[^ \t'])++|'")


def parse_arguments(text: str) -> list[str]:
    if text.startswith('"'):
        return _new_syntax(text)
    if re.search(r'(?<!\\)"', text):
        raise InvalidRequest(
            "A double quote in these arguments is not escaped.",
            """Put all of them in double quotes, and group with single ones: "-n 'two words'".""",
        )
    return re.findall(r"[^ \t]+", text.replace('\\"', '"'))


def parse_environment(text: str) -> dict[str, str]:
    items = _new_syntax(text) if text.startswith('"') else [i.lstrip() for i in text.split(";")]
    env = {}
    for item in filter(None, items):
        name, equals, value = item.partition("=")
        if not name or not equals:
            raise InvalidRequest(f"{item!r} in the environment is not NAME=VALUE.")
        env[name] = value
    return env


def _new_syntax(text: str) -> list[str]:
    if not re.fullmatch(r'"(?:[^"]|"")*+"', text):
        raise InvalidRequest(
            "A value that starts with a double quote must end with it.",
            "Inside, write a double quote twice. A comment needs a line of its own.",
        )
    words = _NEW_WORD.findall(text[1:-1].replace('""', '"'))
    if "'" in words:
        raise InvalidRequest("A single quote is never closed.", "For a literal one, write ''''.")
    return [
        re.sub(r"'((?:[^']|'')*+)'", lambda group: group[1].replace("''", "'"), word)
        for word in words
    ]


def format_words(words: Iterable[str]) -> str:
    """Arguments, or NAME=VALUE items, in the new syntax."""
    grouped = (
        word if re.fullmatch(r"[^\s']+", word) else "'" + word.replace("'", "''") + "'"
        for word in words
    )
    return '"' + " ".join(grouped).replace('"', '""') + '"'


def unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] == '"' else text


def parse_list(text: str) -> list[str]:
    return [item.strip() for item in unquoted(text).split(",") if item.strip()]


def parse_remaps(text: str) -> dict[str, str]:
    remaps = {}
    for item in re.split(r"(?<!\\);", unquoted(text)):
        sides = [
            re.sub(r"\\([;=])", r"\1", s.strip()) for s in re.split(r"(?<!\\)=", item, maxsplit=1)
        ]
        if len(sides) == 2 and all(sides):
            remaps[sides[0]] = sides[1]
        elif item.strip():
            raise InvalidRequest(f"The remap {item.strip()!r} is not NAME = PATH.")
    return remaps


def split_row(row: str, count: int) -> list[str]:
    """An item's values for `count` variables, the last of which takes the rest of the line."""
    if count == 1:
        return [row.strip()]
    if "\x1f" in row:
        fields = [field.strip() for field in row.split("\x1f")][:count]
    else:
        fields = re.split(r"[ \t]*,[ \t]*|[ \t]+", row.strip(), maxsplit=count - 1)
    return fields + [""] * (count - len(fields))


def boolean(text: str) -> bool:
    word = text.lower()
    if word not in ("true", "t", "yes", "y", "1", "false", "f", "no", "n", "0"):
        raise InvalidRequest(f"{text!r} is neither true nor false.")
    return word[0] in "ty1"

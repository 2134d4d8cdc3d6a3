"""Whether a value is a secret, by the name that it goes under and by its looks."""

import re
from enum import IntEnum
from functools import lru_cache


class Grade(IntEnum):
    """How strongly a name suggests a secret."""

    NONE = 0
    WEAK = 1  # `key`: far more often something else
    LIKELY = 2  # `token`: a secret as an option or in the environment, but a parser has them too
    SURE = 3  # `password`, `api_key`


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SURE_ENDINGS = (
    *("password", "passwd", "passphrase", "secret", "apikey", "accesskey", "secretkey"),
    *("authtoken", "apitoken", "accesstoken", "sshpass", "dbpass"),
)
_LIKELY = _words("credential credentials authorization bearer jwt webhook secrets passwords")
_WEAK = _words("key keys pass pw pwd pat tok auth cookie cookies creds dsn")
# These say what a key, a token or a "pass" is for.
_SERVICES = _words(
    "api access secret private auth oauth bearer refresh session security account license licence"
    " encryption signing subscription app admin user db pg sql mysql redis smtp mail ftp ssh proxy"
    " hf hub github gitlab gh slack vault wandb openai aws sas"
)
_OF_A_TEXT = _words(
    "eos bos pad unk mask sep cls start end stop special class image placeholder initializer"
    " next last first prev cur current unexpected max min num per n"
)
_OF_A_SWITCH = _words("no use ask with without has is need needs require prompt skip show")
# A name that ends so tells about a secret, and does not hold one.
_ABOUT = _words(
    "file path dir directory sock socket name type id ids url uri endpoint host port user username"
    " len length size count limit mode method format env var stdin command cmd helper error timeout"
)
_NO_VALUE = re.compile(
    r"true|false|yes|no|on|off|none|null|nil|\(null\)|auto|default|unset|empty|[01]|\W*|x{3,}"
    r"|\$[{(].*|(?-i:\$[A-Z_][A-Z0-9_]*|\$\d)(?:/.*)?|`.*"
    r"|(?:%(?:\(\w+\))?s\W?)+|\{[\w.{} ]*\}?|<.*>"
    r"|\[(?:hidden|redacted|masked|filtered).*|redacted",
    re.IGNORECASE,
)
_FILE = re.compile(
    r"(?:/[a-z][a-z0-9_.-]*|/Users|~|\.\.?)(?:/[\w.@+-]+)+/?|/(?:tmp|root|home|work|scratch)?"
    r"|[\w./-]+\.(?:json|ya?ml|toml|txt|pem|key|crt|cfg|conf|ini|env)"
)
_NO_SMALL_WORD = re.compile(r"(?!-?\d*\.\d)(?:\S{8,}|(?=.*\d)\S{4,7})")
_PIECE = re.compile(r"[A-Za-z0-9]+")
_RUN = re.compile(r"[A-Za-z]+|[0-9]+")
_CASE_CHANGE = re.compile(r"[a-z][A-Z]")


@lru_cache(maxsize=4096)
def grade_of(name: str) -> Grade:
    words = [word.lower() for word in _WORD.findall(name)]
    if "webhook" in words and words[-1] in ("url", "uri"):
        return Grade.LIKELY
    if not words or words[-1] in _ABOUT or name in ("PWD", "OLDPWD"):
        return Grade.NONE
    grade = _grade_of_last(words[-1], words[-2] if len(words) > 1 else "")
    if words[0] in _OF_A_SWITCH:
        return min(grade, Grade.WEAK)
    if grade or len(words) == 1:
        return grade
    # As in API_KEY_PROD or PASSWORD_DB.
    inner = max(map(_grade_of_last, words[:-1], ["", *words]))
    return Grade(max(inner - 1, Grade.WEAK)) if inner else Grade.NONE


def _grade_of_last(word: str, before: str) -> Grade:
    if word.endswith(_SURE_ENDINGS):
        return Grade.SURE
    if before in _SERVICES and word in ("key", "token", "pass", "pw", "pwd", "pat"):
        return Grade.SURE
    if word.endswith("token"):
        return Grade.NONE if before in _OF_A_TEXT else Grade.LIKELY
    if word in _LIKELY or (word in ("pass", "pwd") and not before):
        return Grade.LIKELY
    return Grade.WEAK if word in _WEAK else Grade.NONE


def could_be_secret(value: str) -> bool:
    """Whether a value is none of a switch, a placeholder and a file's name."""
    return not (_NO_VALUE.fullmatch(value) or _FILE.fullmatch(value))


def looks_random(value: str) -> bool:
    """Whether a value looks like a generated key, as `resnet50` and `layer1.weight` do not."""
    if len(value) < 8 or not could_be_secret(value):
        return False
    for piece in _PIECE.findall(value):
        runs = len(_RUN.findall(piece))
        if runs >= 4 or (runs >= 2 and len(piece) >= 10):
            return True
        if len(piece) >= 16 and len(_CASE_CHANGE.findall(piece)) * 5 >= len(piece):
            return True
    return False


def is_secret_setting(name: str, value: str) -> bool:
    """Whether an option, a parameter or a variable of the environment is a secret."""
    grade = grade_of(name)
    if grade == Grade.NONE:
        return False
    if grade == Grade.WEAK:  # options such as --key mostly name a column
        return looks_random(value) or bool(
            name.isupper() and _NO_SMALL_WORD.fullmatch(value) and could_be_secret(value)
        )
    is_count = grade == Grade.LIKELY and value.isdigit() and len(value) < 8
    return could_be_secret(value) and not is_count


def is_secret_in_program(name: str, value: str) -> bool:
    """Whether a string that a program's variable holds is a secret."""
    grade = grade_of(name)
    return could_be_secret(value) if grade == Grade.SURE else bool(grade) and looks_random(value)

"""Finds the secrets that a text gives away by itself, in time linear in its length."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from jobwise.model.secrets.names import (
    Grade,
    could_be_secret,
    grade_of,
    is_secret_in_program,
    is_secret_setting,
    looks_random,
)


class Secret(NamedTuple):
    start: int
    end: int
    is_sure: bool = True  # else it may be a word of a sentence, and is hidden only where it stands


# No group is possessive: Python before 3.11.5 matches those wrongly.
# Patterns are tried only on lines that hold one of these.
_HINTS = (
    *(b"pass", b"pw", b"secret", b"tok", b"key", b"auth", b"cred", b"cookie", b"bearer", b"jwt"),
    *(b"://", b"sig", b"hook", b"_pat", b"dsn", b"-u", b" -p", b" -a ", b"login", b"@"),
    *(b"ghp_", b"gho_", b"ghs_", b"ghu_", b"ghr_", b"glpat-", b"hf_", b"sk-", b"sk_", b"xox"),
    *(b"akia", b"asia", b"aiza", b"eyj", b"ya29.", b"pypi-", b"npm_"),
)
_ANY_HINT = re.compile(b"|".join(map(re.escape, _HINTS)))
# The shapes that their issuers give them.
_ISSUED = re.compile(
    r"(?<![A-Za-z0-9])(?:(?:gh[pousr]|hf|npm|sk_live|sk_test)_[A-Za-z0-9]{20,}+"
    r"|(?:github_pat_|glpat-|xox[abeprs]-|AIza|ya29\.|pypi-AgE)[\w-]{16,}+|(?<!-)sk-[\w-]{20,}+"
    r"|A[KS]IA[A-Z0-9]{16}\b|eyJ[\w-]{10,}+(?:\.[\w-]++){0,4})"
)
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,10}-----"
    r"(?:\s|\\n|(?:Proc-Type|DEK-Info): [\w,-]++){0,200}"
    r"((?:[A-Za-z0-9+/=]{16,}+(?:\s|\\n)*)+[\w+/=]*)"
)
_SIGNED = "sig|signature|x-amz-signature|x-amz-credential|x-goog-signature|hmac"
# In each, the one group that matches is the secret.
_PLACES = re.compile(
    r"""://[^/\s:@\["]*+:(?!\d++[/?,])([^/\s"]+|[^\s@:"]{1,128})@(?!sha\d)"""
    rf"""|(?i:(?:[?&;]|, )(?:{_SIGNED}))=([\w%+/=.~-]{{8,}}+)"""
    r"|(?:hooks\.slack\.com/\w{1,20}|/api/webhooks|\.office\.com/webhook\w{0,2})/([\w/@-]++)"
    r"|(?i:<(?:password|secret|api_?key)>)([^<\n]++)"
    r"|api\.telegram\.org/bot([\w:-]++)"
    r"""|(?i:\bcookie)["']?: ["']?([\w.-]++=[^"'\n]++)"""
    r"""|(?i:authorization["']?\]?[ \t]?[:=,][ \t]?b?["']?"""
    r"""(?:bearer|basic|token|negotiate|api-?key)) ([^\s"',;\\]++)"""
)
# The same, for a secret that must also look like one.
_LIKELY_PLACES = re.compile(
    r"://([\w.-]{16,}+)(?::(?:x-oauth-basic)?)?@|\b[Bb]earer ([\w.~+/=-]++)"
    r"|(?<!\S)-u ?[\w.-]++ -p(\S++)|(?<![\w.-])[\w.-]++:([\w.%+~!-]++)@(?!sha\d)\w"
    r"""|(?<![\w-])(?:-u|--user)(?:[ =]|["'], ["'])?[\w.@-]++:([^\s'"]++)"""
)
_WORD = r"""(?:'([^'\n]++)'|"([^"\n]++)"|(?!-)([^\s'";|&]++))"""
_LATER = r"\b[^\n|;&]{0,200}?\s"
# Programs that take a password under a short option, or under none.
_COMMANDS = re.compile(
    rf"\b(?:(?:mysql|mariadb)[a-z-]{{0,10}}{_LATER}-p|sshpass -p ?|redis-cli{_LATER}-a "
    rf"|(?:(?:docker|podman|oras|registry|remote) login|mongo[a-z]{{0,10}}){_LATER}-p "
    r"|wandb login (?:--relogin )?(?=[\w-]{32})"
    rf"""|curl{_LATER}(?:-[a-zA-Z]{{0,4}}[uU]|--user|--proxy-user)[ =]?["']?[\w.@$-]*+:){_WORD}"""
)
_COLOUR = r"(?:\x1b\[[0-9;]{0,20}m){0,3}"
_NAME = re.compile(
    r"(?<![\w-])(?P<setenv>setenv )?"
    r"(?P<name>(?i:(?:api|access|secret|license) (?=key|token))?[\w-]{2,80}+)"
    + _COLOUR
    + r"""(?:(?:\\?["'])?\]?(?P<sign>[ \t]{0,40}(?:=>|:=|<-|=(?!=)|:(?!:))[ \t]{0,40})"""
    r"""|(?P<comma>["'], ?)(?=["'])|(?P<space>[ \t]{1,8}(?:(?:is|was|provided):? )?))""" + _COLOUR
)
_VALUE = re.compile(
    r"""(?:[bru]|\\)?(?!["'](?:[,;:] |\)))"""  # a quote that closes, as in "Password: ", opens none
    r"""(?:"(?P<double>(?:[^"\\\n]|\\[^"\n])*)|'(?P<single>[^'\n]*+))"""
    r"""|(?P<bare>(?:(?![;&,][\w-]{1,30}=|&&|\\n)[^\s"'`\x1b])+)"""
)
_VALUE_IN_URL = re.compile(r"""(?P<bare>[^\s"'`&;#<>)\\]++)""")
_CODE = re.compile(r"[A-Za-z_][\w.]*+[(\[].*|[A-Za-z_]++(?:(?:\.|->)[A-Za-z_]++)+|[(\[{&*$].*")
_PLAIN_WORD = re.compile(r"[A-Za-z_-]+")
# What follows an option's name in a sentence about it.
_PROSE = re.compile(
    r"[A-Z_]+|\[.*|-.*|an?|and|are|argument|as|but|can(?:not)?|flag|for|from|if|in|instead|is|must"
    r"|invalid|missing|not|of|options?|or|parameter|provided|required|requires|should|str|string|the"
    r"|to|was|when|will|with"
)
_EXAMPLE = re.compile(r"pass(?:word)?|token|auth[a-z]*|credentials?", re.IGNORECASE)
_LONGEST_SEARCHED_AGAIN = 100
_SHORT = 500


def find_secrets(text: str) -> Iterator[Secret]:
    """The secrets in a text, in no order. Some may overlap."""
    lines = _hinted_lines(text)
    if lines and "PRIVATE KEY" in text:
        yield from (Secret(*match.span(1)) for match in _PRIVATE_KEY.finditer(text))
    for start, end in lines:
        for match in _ISSUED.finditer(text, start, end):
            if looks_random(match[0]) or match[0].isupper():
                yield Secret(*match.span())
        for pattern, fits in (
            (_PLACES, could_be_secret),
            (_COMMANDS, could_be_secret),
            (_LIKELY_PLACES, looks_random),
        ):
            for match in pattern.finditer(text, start, end):
                group = match.lastindex or 0
                if fits(match[group]) and not _is_expanded(text, match.start(group)):
                    yield Secret(*match.span(group), not _EXAMPLE.fullmatch(match[group]))
        yield from _named(text, start, end)


def _is_expanded(text: str, at: int) -> bool:
    """A shell's variable starts there."""
    return text.startswith("$", at) and not text.endswith("'", 0, at)


def _hinted_lines(text: str) -> list[tuple[int, int]]:
    folded = text.encode("ascii", "replace").lower()  # keeps every character's position
    if len(text) <= _SHORT and not _ANY_HINT.search(folded):  # as for most names and commands
        return []
    lines = set()
    for hint in filter(folded.__contains__, _HINTS):
        end = 0
        while (at := folded.find(hint, end)) >= 0:
            if (end := folded.find(b"\n", at)) < 0:
                end = len(folded)
            lines.add((folded.rfind(b"\n", 0, at) + 1, end))
    return sorted(lines)


def _named(text: str, start: int, end: int) -> Iterator[Secret]:
    """Values that follow a telling name, as in `--token x`, `TOKEN=x` or `"password": "x"`."""
    done = start
    for named in _NAME.finditer(text, start, end):
        if named.end() < done or not grade_of(named["name"]):
            continue
        in_url = named["sign"] == "=" and text.endswith(("?", "&"), start, named.start())
        if not (match := (_VALUE_IN_URL if in_url else _VALUE).match(text, named.end(), end)):
            continue
        kind = match.lastgroup or "bare"
        value = match[kind].rstrip(".,;:&)]}") if kind == "bare" else match[kind]
        at = match.start(kind)
        if _is_expanded(text, at):
            is_secret = False
        elif in_url:
            is_secret = is_secret_setting(named["name"], value)
        else:
            after = text[at + len(value) : min(at + len(value) + 2, end)]
            is_secret = _is_secret(named, value, kind != "bare", after)
        if is_secret:
            is_set = named["sign"] == "=" or kind != "bare" or bool(named["setenv"])
            yield Secret(at, at + len(value), is_set or not _PLAIN_WORD.fullmatch(value))
        if is_secret or len(match[0]) > _LONGEST_SEARCHED_AGAIN:
            done = match.end()


def _is_secret(named: re.Match[str], value: str, is_quoted: bool, after: str) -> bool:
    name, sign = named["name"], named["sign"]
    grade = grade_of(name)
    if name.startswith("-") and (sign == "=" or not sign):
        is_prose = not (sign or is_quoted) and _PROSE.fullmatch(value)
        return not is_prose and is_secret_setting(name, value)
    if named["comma"]:
        return grade > Grade.WEAK and looks_random(value)
    is_code = not is_quoted and _CODE.fullmatch(value)
    if named["setenv"] or (sign == "=" and name.isupper()):
        return not is_code and is_secret_setting(name, value)
    if is_code or (grade == Grade.WEAK and not name.isupper()):
        return False
    if grade < Grade.SURE or not sign:
        return grade > Grade.WEAK and " " not in value and looks_random(value)
    if is_quoted or not _PLAIN_WORD.fullmatch(value):
        return is_secret_in_program(name, value)
    # A bare word: not the start of a sentence, and no variable in a line of source code.
    if grade_of(value) or _PROSE.fullmatch(value) or not could_be_secret(value):
        return False
    if sign == "=":
        return after[:1] not in (",", ")")
    return "_" not in value and after.strip() in ("", "'", '"')

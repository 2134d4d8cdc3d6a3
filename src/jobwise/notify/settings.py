"""Whom to tell, and the way to send mail: `notify.toml`, or else the machine's `sendmail`."""

import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from jobwise.model.errors import InvalidRequest
from jobwise.model.pool.settings import Home

FILE = "notify.toml"
ME = "me"
_ADDRESS = re.compile(r"\w[\w.+=%'-]*(?:@\w[\w.-]*)?", re.ASCII)
_LARGEST = 1 << 16


class NotifySettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    to: str | None = None  # what `me` stands for
    smtp: str | None = None  # smtp://host:587 or smtps://host
    user: str | None = None
    password: str | None = None
    sender: str | None = msgspec.field(default=None, name="from")
    domain: str | None = None  # of an address that has none


def load_settings(env: Mapping[str, str]) -> NotifySettings:
    """The user's own file, or else the pool's."""
    own = env.get("XDG_CONFIG_HOME") or f"{env.get('HOME') or Path.home()}/.config"
    paths = f"{own}/jobwise/{FILE}", f"{Home.locate(env.get('JOBWISE_HOME')).path}/{FILE}"
    if (path := next(filter(os.path.isfile, paths), None)) is None:
        return NotifySettings()
    try:
        with open(path, encoding="utf-8-sig") as file:
            settings = msgspec.toml.decode(file.read(_LARGEST), type=NotifySettings)
    except (OSError, UnicodeError, msgspec.MsgspecError) as error:
        raise InvalidRequest(f"Cannot read {path}: {error}.") from error
    if settings.smtp and not re.fullmatch(
        r"smtps?://(?:[\w.-]+|\[[\w:]+\])(?::\d{1,5})?/?", settings.smtp
    ):
        raise InvalidRequest(f"{path}: write `smtp` like smtp://mail.example.org:587.")
    if settings.password and os.stat(path).st_mode & 0o077:
        raise InvalidRequest(
            f"{path} holds a password, and others can read it.", "Run chmod 600 on it."
        )
    return settings


def find_sendmail(env: Mapping[str, str]) -> str | None:
    return shutil.which("sendmail", path=f"{env.get('PATH', '')}:/usr/sbin:/usr/lib".lstrip(":"))


def can_mail(env: Mapping[str, str]) -> bool:
    return bool(load_settings(env).smtp or find_sendmail(env))


def is_webhook(recipient: str) -> bool:
    return recipient.startswith(("https://", "http://"))


def resolve(recipient: str, env: Mapping[str, str]) -> str:
    """A webhook's URL or a mail address, to which there is a way to send."""
    settings, recipient = load_settings(env), recipient.strip().removeprefix("mailto:")
    if recipient == ME:
        recipient = settings.to or env.get("USER") or env.get("LOGNAME") or _own_name()
    if is_webhook(recipient):
        if not (
            recipient.isascii()
            and recipient.isprintable()
            and " " not in recipient
            and _host_of(recipient)
        ):
            raise InvalidRequest("The webhook's URL has no host, or has a space in it.")
        return recipient
    if not _ADDRESS.fullmatch(recipient):
        raise InvalidRequest(
            f"{recipient[:60]!r} is neither a mail address nor a webhook.",
            "Write you@example.org, `me`, or the https:// URL that your chat gave you.",
        )
    if not can_mail(env):
        raise InvalidRequest(
            "There is no way to send mail here: no sendmail, and no server is set.",
            f'Put smtp = "smtp://HOST:587" in ~/.config/jobwise/{FILE}, or use a webhook.',
        )
    return (
        f"{recipient}@{settings.domain}" if settings.domain and "@" not in recipient else recipient
    )


def _host_of(url: str) -> str | None:
    try:
        return urlsplit(url).hostname
    except ValueError:
        return None


def _own_name() -> str:
    import getpass

    return getpass.getuser()

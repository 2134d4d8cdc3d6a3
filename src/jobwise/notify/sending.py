"""Sends a text whose first line says it all. Whatever is in it arrives as text."""

import http.client
import json
import re
import smtplib
import socket
import ssl
import subprocess
import time
import urllib.error
import urllib.request
from collections.abc import Mapping
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from urllib.parse import urlsplit

from jobwise.model.errors import JobwiseError
from jobwise.model.text import as_text, one_line
from jobwise.notify.settings import (
    NotifySettings,
    find_sendmail,
    is_webhook,
    load_settings,
    resolve,
)

PATIENCE = 15.0
_PAUSES = (1, 4)  # before another try, if the server is away or busy
_LONGEST_SUBJECT, _LONGEST_POST, _LONGEST_AT_DISCORD = 200, 3900, 1900
_ON_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")


class NotSent(JobwiseError):
    def __init__(self, message: str, *, may_pass: bool = False) -> None:
        super().__init__(message)
        self.may_pass = may_pass


def send(recipient: str, text: str, env: Mapping[str, str]) -> None:
    to = resolve(recipient, env)
    for pause in (*_PAUSES, None):
        try:
            (_post if is_webhook(to) else _mail)(to, text, env)
            return
        except NotSent as error:
            if pause is None or not error.may_pass:
                raise
            time.sleep(pause)


def _mail(to: str, text: str, env: Mapping[str, str]) -> None:
    settings, message = load_settings(env), EmailMessage()
    subject = " ".join(one_line(text.partition("\n")[0]).split())[:_LONGEST_SUBJECT]
    # A mail reader would decode =?...?= into other words.
    message["Subject"] = "[jobwise] " + subject.replace("=?", "= ?")
    message["To"], message["Date"] = to, formatdate(localtime=True)
    message["Message-ID"] = make_msgid(domain=socket.gethostname())
    message["Auto-Submitted"] = "auto-generated"
    if settings.sender or settings.smtp:
        message["From"] = settings.sender or to
    message.set_content(text, cte="quoted-printable")
    if settings.smtp:
        _by_smtp(settings, to, message)
        return
    command = [find_sendmail(env) or "sendmail", "-i", "--", to]
    try:
        done = subprocess.run(
            command, input=bytes(message), env=env, capture_output=True, timeout=PATIENCE
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise NotSent(f"Could not mail {to}: {error}.") from error
    if done.returncode:
        said = one_line(as_text(done.stderr).strip())[:200]
        raise NotSent(f"Could not mail {to}: sendmail exited with {done.returncode}: {said}")


def _by_smtp(settings: NotifySettings, to: str, message: EmailMessage) -> None:
    url, context = urlsplit(settings.smtp or ""), ssl.create_default_context()
    host, is_secure = url.hostname or "", url.scheme == "smtps"
    try:
        server = (
            smtplib.SMTP_SSL(
                host, url.port or 0, socket.gethostname(), timeout=PATIENCE, context=context
            )
            if is_secure
            else smtplib.SMTP(host, url.port or 0, socket.gethostname(), timeout=PATIENCE)
        )
        with server:
            server.ehlo()
            if not is_secure and host not in _ON_THIS_MACHINE and server.has_extn("starttls"):
                is_secure = bool(server.starttls(context=context))
            if settings.user and not (is_secure or host in _ON_THIS_MACHINE):
                raise NotSent(f"{host} offers no encryption, so the password was not sent.")
            if settings.user:
                server.login(settings.user, settings.password or "")
            server.send_message(message, to_addrs=[to])
    except (OSError, OverflowError, ValueError) as error:
        may_pass = (
            isinstance(error, ConnectionRefusedError) or 400 <= getattr(error, "smtp_code", 0) < 500
        )
        raise NotSent(f"Could not mail {to} through {host}: {error}.", may_pass=may_pass) from error


def chat_message(host: str, text: str) -> dict[str, object]:
    """A block of code, which nothing in it can close, and in which nothing calls anybody."""
    text = re.sub("``+", lambda ticks: "'" * len(ticks[0]), text)
    if host.endswith(("discord.com", "discordapp.com")):
        return {
            "content": f"```\n{text[:_LONGEST_AT_DISCORD]}\n```",
            "allowed_mentions": {"parse": []},
        }
    # Slack and Google Chat read <...> even in code, and others read @.
    text = re.sub(r"<(?=[!@#]|\w+[:/])", "&lt;", text[:_LONGEST_POST])
    return {"text": "```\n" + re.sub(r"(?<!\w)@", "@\u200b", text) + "\n```"}


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def _post(url: str, text: str, env: Mapping[str, str]) -> None:
    """The URL is a secret, so an error names only its host."""
    parts = urlsplit(url)
    host = parts.hostname or ""
    settings = {name.lower(): value for name, value in env.items()}
    bypassed = (one.strip().lstrip(".") for one in settings.get("no_proxy", "").split(","))
    is_direct = host in _ON_THIS_MACHINE or any(f".{host}".endswith(f".{one}") for one in bypassed)
    proxy = None if is_direct else settings.get(f"{parts.scheme}_proxy")
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({parts.scheme: proxy} if proxy else {}), _NoRedirects
    )
    headers = {"Content-Type": "application/json", "User-Agent": "jobwise"}
    request = urllib.request.Request(url, json.dumps(chat_message(host, text)).encode(), headers)
    try:
        opener.open(request, timeout=PATIENCE).close()
    except urllib.error.HTTPError as error:
        is_busy = error.code == 429 or error.code >= 500
        raise NotSent(f"The webhook at {host} answered {error.code}.", may_pass=is_busy) from None
    except (OSError, ValueError, http.client.HTTPException) as error:
        reason = getattr(error, "reason", None)
        said = reason if isinstance(reason, OSError) else type(error).__name__
        may_pass = isinstance(reason, ConnectionRefusedError | socket.gaierror)
        raise NotSent(
            f"Could not reach the webhook at {host}: {said}.", may_pass=may_pass
        ) from None

"""`--notify` and the dialects' mail directives, against servers on loopback."""

import pytest
from support.inboxes import inbox, parsed
from support.machine import eventually

from jobwise.notify.settings import find_sendmail

HOSTILE = "x\r\nBcc: eve@example.org\n.\n=?utf-8?q?hi?= ``` <!channel> @everyone $(touch made)"


@pytest.fixture
def mail(pool):
    with inbox("smtp") as server:
        settings(pool, f'smtp = "{server.url}"\nto = "ada@example.org"')
        yield server


def settings(pool, text):
    (folder := pool.root / ".config/jobwise").mkdir(parents=True, exist_ok=True)
    (folder / "notify.toml").write_text(text)


def test_a_sweep_is_told_of_once_and_a_hostile_name_stays_text(pool, mail):
    with inbox("http") as hook:
        hook.statuses = [503]
        told = "--notify", "me", "--notify", f"{hook.url}/T0/secret"
        script = 'echo "error: no data for $API_TOKEN <@U1>"; exit 1'
        words = "--name", HOSTILE, "--array", "1-5", "--", "sh", "-c", script
        pool.finish(*told, *words, env={"API_TOKEN": "hunter2-secret"})
    ((recipients, message),), (post,) = mail.got, hook.got
    assert (recipients, message["Bcc"]) == (["ada@example.org"], None)
    assert "5 of 5 failed" in message["Subject"]
    assert "\\r\\nBcc: eve" in message["Subject"]
    assert "error: no data for [hidden]" in message.get_content()
    assert post["text"].count("```") == 2
    assert "5 of 5 failed" in post["text"]
    assert not any(word in post["text"] for word in ("<!", "<@", "@everyone", "hunter2"))
    assert not (pool.folder / "made").exists()


def test_a_webhook_that_refuses_is_named_without_its_secret(pool):
    pool.finish("--", "false")
    with inbox("http") as hook:
        hook.statuses = [404, 302]
        said = pool("why", 1, "--notify", f"{hook.url}/T0/secret", status=2).stderr
        pool.finish("--notify", f"{hook.url}/T0/secret", "--on-end", "touch ran", "--", "true")
    assert "answered 404" in said
    log = eventually(
        lambda: "answered 302" in (text := (pool.home / "server.log").read_text()) and text
    )
    assert "secret" not in said + log
    assert (pool.folder / "ran").exists()


def test_sendmail_is_used_and_only_for_the_events_asked_for(pool):
    (sendmail := pool.folder / "sendmail").write_text('#!/bin/sh\necho "$@" >> $0.to; cat > $0.in')
    sendmail.chmod(0o755)
    pool.env["PATH"] += f":{pool.folder}"
    for command in ("true", "false"):
        pool.finish("--notify", "ada@example.org", "--notify-on", "failure", "--", command)
    assert (pool.folder / "sendmail.to").read_text() == "-i -- ada@example.org\n"
    assert "Job 2 (false) failed" in parsed((pool.folder / "sendmail.in").read_bytes())["Subject"]


@pytest.mark.parametrize(
    ("text", "events"),
    [
        ("#SBATCH --mail-type=BEGIN,END --mail-user=bo@example.org\ntrue", 2),
        ("#SBATCH --mail-type=FAIL --mail-user=bo@example.org\ntrue", 0),
        ("#PBS -m ae -M bo@example.org\nfalse", 1),
        ("#$ -m beas -M bo@example.org\ntrue", 2),
        ("#BSUB -N -u bo@example.org\ntrue", 1),
        ("executable = /bin/false\nnotification = Error\nnotify_user = bo@example.org\nqueue", 1),
    ],
)
def test_a_files_directives_send_mail(pool, mail, text, events):
    (pool.folder / "job").write_text(text + "\n")
    assert "goes to bo@example.org" in pool("submit", "job", status=0).stderr
    pool("wait", 1)
    assert [recipients for recipients, _ in mail.got] == [["bo@example.org"]] * events
    assert ["has started" in message["Subject"] for _, message in mail.got] == [True, False][
        2 - events :
    ]


def test_what_cannot_be_sent_is_refused_at_submit(pool):
    def refusal(to):
        return pool("submit", f"--notify={to}", "--", "true", status=2).stderr

    assert "neither a mail address" in refusal("-oQ/tmp")
    assert "neither a mail address" in refusal("a@b\nBcc: c@d")
    assert "no host" in refusal("https://")
    assert find_sendmail(pool.env) or "no way to send mail" in refusal("ada@example.org")
    settings(pool, 'smpt = "smtp://x"')
    assert "unknown field `smpt`" in refusal("me")
    settings(pool, 'smtp = "smtp://x"\npassword = "p"')
    assert "chmod 600" in refusal("me")

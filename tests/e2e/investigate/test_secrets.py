"""Real jobs, with every kind of secret, against every way out. Every secret here is made up."""

import base64
import re
import subprocess
import zipfile

import pytest
from support.machine import build, eventually

from jobwise import Client

# Each secret names its kind, so that a failure says which one got out.
SECRET = re.compile(r"[A-Z]{2,}7q4z")
ENV = {
    "API_TOKEN": "ENV7q4z1x8",
    "SMTP_PW": "SHORTNAME7q4z1x8",
    "DATABASE_URL": "postgres://u:URLINENV7q4z1x8@db/x",
}
ARGUMENTS = (
    *("--password", "OPTION7q4z it's", "--token=JOINED7q4z1x8", "token=SETTING7q4z1x8"),
    *("postgres://u:URL7q4z1x8@db/x", "https://example.org/a?X-Amz-Signature=SIGNED7q4z1x8"),
    *("-uroot", "-pMYSQL7q4z1x8", "-u", "bob:CURL7q4z1x8"),
    *("-H", "Authorization: Bearer HEADER7q4z1x8", "ENV7q4z1x8"),
)
# No environment of the job's has the first two, and no command line has any.
SCRIPT = """#!/bin/sh
export FETCHED_TOKEN="$(cat fetched)"
DB_PASSWORD=SCRIPT7q4z1x8
exec ./login "$@" $DB_PASSWORD
"""
PROGRAM = r"""
#include <stdio.h>
#include <stdlib.h>
int login(const char *password, const char *plain, const char *api_key, int max_tokens, int *p) {
    return *p + max_tokens;
}
int main(int argc, char **argv) {
    char held[40], printed[40];
    fscanf(fopen("keys", "r"), "%39s %39s", held, printed);
    printf("> X-Api-Key: %s\nmax_tokens=512 error: refused", printed);
    printf(" %s %s %s %s", printed, held, getenv("FETCHED_TOKEN"), getenv("SMTP_PW"));
    printf(" %s %s %s\n", getenv("DATABASE_URL"), argv[2], argv[argc - 1]);
    fflush(stdout);
    return login(argv[2], getenv("FETCHED_TOKEN"), held, 512, NULL);
}
"""
PRINTED = (
    "> X-Api-Key: OUTPUT7q4z1x8\nmax_tokens=512 error: refused OUTPUT7q4z1x8 VARIABLE7q4z1x8 "
    "FETCHED7q4z1x8 SHORTNAME7q4z1x8 postgres://u:URLINENV7q4z1x8@db/x OPTION7q4z it's "
    "SCRIPT7q4z1x8\n"
)


@pytest.fixture
def ready(pool):
    build(pool.folder, "login.c", PROGRAM)
    (pool.folder / "keys").write_text("VARIABLE7q4z1x8 OUTPUT7q4z1x8\n")
    (pool.folder / "fetched").write_text("FETCHED7q4z1x8\n")
    (pool.folder / "job.sh").write_text(SCRIPT)
    (pool.folder / "job.sh").chmod(0o755)
    return pool


def said(pool, *commands):
    runs = {command: pool(*command.split()) for command in commands}
    assert not {command: run for command, run in runs.items() if run.returncode > 1}
    return {command: run.stdout + run.stderr for command, run in runs.items()}


def explained(pool, target):
    texts = said(pool, f"why {target} -v --html p.html --bundle b.zip", f"why {target} --json")
    with zipfile.ZipFile(pool.folder / "b.zip") as bundle:
        texts |= {name: bundle.read(name).decode() for name in bundle.namelist()}
    words = re.findall(r'"((?:[\w+/]{4})+(?:[\w+/]{2}==|[\w+/]{3}=)?)"', texts["evidence.json"])
    texts["base64"] = repr([base64.b64decode(word) for word in words if "_" not in word])
    texts["page"] = (pool.folder / "p.html").read_text()
    assert "max_tokens=512 error: refused [hidden]" in texts["page"]
    assert "./job.sh" in texts["base64"]
    return texts


def leaks(texts):
    return {way: found for way, text in texts.items() if (found := set(SECRET.findall(text)))}


def test_nothing_that_is_said_of_a_job_holds_a_secret(ready):
    hook = '{ echo "$JOBWISE_JOB_NAME"; cat; } >part; mv part hook; echo "$API_TOKEN"; exit 1'
    options = "--name", "as ENV7q4z1x8", "--on-end", hook, "--output", "out"
    job = ready.finish(*options, "--", "./job.sh", *ARGUMENTS, env=ENV)
    texts = explained(ready, job)
    texts |= said(ready, f"show {job}", f"show {job} --json", f"wait {job}", "top --json")
    texts |= said(ready, "list", "list --json", "list --csv", f"bisect --yes {job}")
    with Client(ready.home) as client:
        texts["Python"] = repr([client.job(job).why(), client.job(job).status(), client.jobs()])
    eventually(lambda: "--on-end" in (ready.home / "server.log").read_text())
    texts["server.log"] = (ready.home / "server.log").read_text()
    texts["hook"] = (ready.folder / "hook").read_text()
    ready("shims", "shims", "--dialect", "slurm", status=0)
    show = [ready.folder / "shims/scontrol", "show", "job", job]
    texts["scontrol"] = subprocess.check_output(show, env=ready.env, text=True)
    assert leaks(texts) == {}
    assert "null pointer" in texts["hook"]
    assert "max_tokens = 512" in texts["page"]
    assert "--token=[hidden] token=[hidden]" in texts[f"show {job}"].replace("'", "")
    assert (ready.folder / "out").read_text() == ready("logs", job).stdout == PRINTED


def test_nor_of_a_sweep_whose_values_are_secret(ready):
    each = "--each", "p=FIRST7q4z1x8,SECOND7q4z1x8", "--each", "mesh=coarse"
    job = ready.finish(*each, "--", "./job.sh", "--password", "{p}", "{mesh}", env=ENV)
    texts = explained(ready, job)
    texts |= said(ready, f"show {job}", f"show {job}.1 --json", f"list {job} --csv")
    assert leaks(texts) == {}
    assert "coarse" in texts[f"list {job} --csv"]


def test_nor_of_a_record_though_the_jobs_own_stream_is_untouched(ready):
    words = "record", "--dir", "record", "--", "./job.sh", *ARGUMENTS
    run = ready(*words, env=ENV, shell="exec >out")
    assert (ready.folder / "out").read_text() == PRINTED
    assert "null pointer" in run.stderr
    assert leaks(explained(ready, "record") | {"record": run.stderr}) == {}


def test_nor_of_a_log_or_a_job_file(pool):
    (pool.folder / "log").write_text(
        "+ export HF_TOKEN=TRACED7q4z1x8\n"
        + "step done\n" * 500
        + 'Traceback (most recent call last):\n  File "a.py", line 3, in <module>\n'
        '    get("https://example.org/a?sig=SIGNED7q4z1x8")\n'
        "ValueError: the server refused TRACED7q4z1x8\n"
    )
    (pool.folder / "job.sub").write_text(
        "executable = /bin/echo\narguments = --password FILE7q4z1x8\nqueue\n"
    )
    (pool.folder / "bad.sh").write_text("#!/bin/sh\n#SBATCH --time=ENV7q4z1x8\n")
    pool.env |= ENV
    texts = said(pool, "why log -v --html p.html", "why log --json", "check job.sub")
    texts |= said(pool, "check bad.sh --json", "convert bad.sh --to pbs")
    texts["page"] = (pool.folder / "p.html").read_text()
    pool("site", "add", "slurm", "--site-flags=--export=MY_TOKEN=FLAG7q4z1x8", status=0)
    texts |= said(pool, "site list", "site list --json")
    texts["submit"] = pool("submit", "bad.sh", status=2).stderr
    assert leaks(texts) == {}
    assert all("[hidden]" in text for text in texts.values())

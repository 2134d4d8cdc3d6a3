"""From a real job to all that can be shown or sent: secrets stay put, and text stays text."""

import base64
import json
import re
import zipfile

import pytest
from support.machine import build

TOKEN = "ghp_4f9a1c7e2b8d4036a5c1e0b7"
HOSTILE = "<script>alert(1)</script>\x1b]0;title\x07\x1b[2J"
LEAKY = """
#include <stdio.h>
#include <stdlib.h>
static void upload(const char *token, const char *patient, int *sent) {
    *sent = token[0] + patient[0];
}
int main(int argc, char **argv) {
    char patient[] = {74, 97, 110, 101, 32, 82, 111, 101, 0};
    fprintf(stderr, "using %s %s\\n", getenv("API_TOKEN"), getenv("GREETING"));
    upload(argv[1], patient, getenv("MESH_DIR") ? &argc : NULL);
    return 0;
}
"""


def unpacked(path):
    """Every file of a bundle, and whatever its JSON holds as base64."""
    with zipfile.ZipFile(path) as archive:
        texts = {name: archive.read(name).decode() for name in archive.namelist()}
    encoded = re.findall(
        r'"((?:[A-Za-z0-9+/]{4})+(?:[A-Za-z0-9+/]{2,3}={1,2})?)"', texts["evidence.json"]
    )
    return texts | {"decoded": repr([base64.b64decode(word) for word in encoded])}


@pytest.mark.parametrize("way", ["submit", "array", "record"])
def test_a_token_appears_nowhere_and_markup_stays_text(shell, way):
    pool, env = shell.pool, {"API_TOKEN": TOKEN, "GREETING": HOSTILE}
    build(pool.folder, "leaky.c", LEAKY)
    if way == "record":
        target = shell.record
        shell.recorded("./leaky", TOKEN, HOSTILE, env=env)
    else:
        array = ["--array", "1-2"] if way == "array" else []
        target = pool.finish(*array, "--name", HOSTILE, "--", "./leaky", TOKEN, HOSTILE, env=env)
    runs = [
        pool("why", target, "--verbose", "--html", "page.html", "--bundle", "b.zip", status=0),
        pool("why", target, "--json", status=0),
        pool("why", "b.zip", "--verbose", "--html", "again.html", status=0),
        # A shell with another token, which is therefore one of the differences.
        pool("bisect", "--yes", target, env={"MESH_DIR": "/m", "API_TOKEN": "x"}, status=0),
    ]
    pages = [(pool.folder / name).read_text() for name in ("page.html", "again.html")]
    bundle = unpacked(pool.folder / "b.zip")
    for text in (*(run.stdout + run.stderr for run in runs), *pages, *bundle.values()):
        assert not any(TOKEN[at : at + 8] in text for at in range(len(TOKEN) - 7))
        assert not re.search("[\x07\x1b]", text)
    for page in pages:
        assert "<script" not in page
        assert "using [hidden] &lt;script&gt;alert(1)&lt;/script&gt;\\x1b]0;" in page
    assert re.search(r"token = .*\[hidden\]", pages[0])
    assert "./leaky" in bundle["decoded"]
    assert "Jane Roe" in pages[0]
    assert "Jane" not in repr(bundle)


def test_a_bundle_explains_its_job_where_nothing_else_is_left(shell, tmp_path):
    program = build(shell.folder, "leaky.c", LEAKY)
    env = {"API_TOKEN": TOKEN, "GREETING": "hello", "MESH_DIR": "/m"}
    job = shell.pool.finish("--clean-env", "--", "./leaky", "x", env=env)
    here = json.loads(shell("why", job, "--json", "--bundle", tmp_path / "b.zip").stdout)
    program.unlink()
    program.with_suffix(".c").unlink()
    elsewhere = {"cwd": tmp_path, "env": {"JOBWISE_HOME": str(tmp_path / "none")}}
    there = shell.pool.json("why", "b.zip", **elsewhere)
    assert here["cause"] == "null-dereference"
    assert "MESH_DIR" in "".join(here["differences"][:3])
    for key in ("cause", "summary", "differences"):
        assert there[key] == here[key]
    assert there["frames"] == [frame | {"variables": {}} for frame in here["frames"]]
    assert "never runs" in shell("bisect", "--yes", "b.zip", status=2, **elsewhere).stderr
    assert "no core file" in shell("debug", "b.zip", status=2, **elsewhere).stderr
    assert not (tmp_path / "none").exists()

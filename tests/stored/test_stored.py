"""What each release stored opens, whole, in this one. See keep.py."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from jobwise.store.schema import MIGRATIONS

KEPT = sorted(path.parent for path in Path(__file__).parent.glob("*/answers.json"))
# Wording may improve, and differences are from the present shell. All else must keep its value.
PROSE = {"differences", "summary", "evidence", "advice", "notes", "suggestions", "text"}


def assert_holds(now, then, where):
    if isinstance(then, dict):
        assert now.keys() >= then.keys(), where
        for key in then.keys() - PROSE:
            assert_holds(now[key], then[key], f"{where}: {key}")
    elif isinstance(then, list):
        assert len(now) == len(then), where
        for one, old in zip(now, then, strict=True):
            assert_holds(one, old, where)
    else:
        assert now == then, where


@pytest.mark.parametrize("kept", KEPT, ids=lambda path: path.name)
def test_it_says_the_same_and_its_queue_goes_on(pool, kept):
    shutil.copytree(kept, pool.folder, dirs_exist_ok=True)
    pool.home.mkdir()
    for name in ("pool.db", "pool.toml"):
        shutil.copy(kept / name, pool.home)
    for asked in json.loads((kept / "answers.json").read_text()):
        now = pool.json(*asked["words"], env={"TZ": "UTC"})
        assert_holds(now, asked["answer"], " ".join(asked["words"]))
    (pool.home / "pool.toml").unlink()  # its limits and reservations are for another machine
    pool("server", "reload", status=0)
    pool("release", 5, status=0)
    pool("wait", 5, 6, status=0)
    assert pool.submit("--", "true") == "7"


def test_the_present_format_has_been_kept():
    versions = set()
    for kept in KEPT:
        with closing(sqlite3.connect(f"file:{kept}/pool.db?immutable=1", uri=True)) as database:
            versions.add(database.execute("PRAGMA user_version").fetchone()[0])
    assert len(MIGRATIONS) in versions

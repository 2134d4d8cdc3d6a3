import json

import pytest


class Shell:
    """Records a command and bisects it, with a TMPDIR in which to look for leftovers."""

    def __init__(self, pool):
        self.pool = pool
        self.folder = pool.folder
        self.record = pool.root / "record"
        self.tmp = pool.root / "tmp"
        self.tmp.mkdir()
        pool.env["TMPDIR"] = str(self.tmp)

    def __call__(self, *words, **options):
        return self.pool(*words, **options)

    def recorded(self, *command, **options):
        return self("record", "--dir", self.record, "--", *command, **options)

    def bisected(self, *words, job=None, **options):
        done = self("bisect", "--yes", "--json", job or self.record, *words, **options)
        assert done.stdout, done.stderr
        result = json.loads(done.stdout)
        assert done.returncode == (0 if result["differences"] else 1)
        return result | {"found": [(d["kind"], d["name"]) for d in result["differences"]]}


@pytest.fixture
def shell(pool):
    return Shell(pool)

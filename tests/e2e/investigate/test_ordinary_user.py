"""`bisect` and `debug` need no privilege."""

import pytest
from support.machine import build, line_of, need

SOURCE = """
#include <stdio.h>
#include <stdlib.h>
int main(void) {
    char *basis = getenv("BASIS_DIR");
    fclose(fopen("result", "w"));
    return *basis != '/'; /* here */
}
"""


@pytest.mark.parametrize("way", ["run", "record"])
def test_a_crash_is_bisected_in_a_copy_and_opened_in_gdb(anyones_pool, way):
    need("gdb")
    pool = anyones_pool
    build(pool.folder, "scf.c", SOURCE)
    job = "1" if way == "run" else str(pool.root / "record")
    options = ["--dir", job] if way == "record" else []
    pool(way, *options, "--", "./scf", env={"NOISE": "1"}, shell="ulimit -Sc 0", status=139)
    (pool.folder / "result").write_text("precious")

    found = pool.json("bisect", "--yes", "--scratch", job, env={"BASIS_DIR": "/basis"})
    assert [(d["kind"], d["name"]) for d in found["differences"]] == [("variable", "BASIS_DIR")]
    assert (pool.folder / "result").read_text() == "precious"

    shown = pool("debug", job, "-batch", "-ex", "bt full", status=0).stdout
    assert f"main () at scf.c:{line_of(SOURCE, 'here')}" in shown
    assert "basis = 0x0" in shown

"""Programs that state their reason and exit, recorded and as logs."""

import pytest
from support.machine import need

from jobwise import explain
from jobwise.model.failure.frames import location, own_frame

NOISE = "ERROR: plugin 7 could not be opened"
RUN = f"""echo '{NOISE}'
if [ -e ok.$1 ]; then echo 'total 12'; else echo 'the basin has emptied'; exit 3; fi"""


def test_dd_to_a_full_disk_has_one_cause_recorded_and_as_a_log(why, tmp_path):
    told = why("dd", "if=/dev/zero", "of=/dev/full", "count=1", output="dd.log")
    assert told["cause"] == explain(tmp_path / "dd.log").cause == "disk-full"


def test_a_reason_far_above_the_end_is_found_with_its_file_and_line(why):
    reason = "convergence NOT achieved after 100 iterations: stopping"
    told = why("sh", "-c", f"seq 50000; echo '{reason}'; seq 300000; exit 2", output="pw.out")
    assert (told["cause"], told["signature"]) == ("not-converged", "qe-scf")
    assert f"> pw.out:50001: {reason}" in told.text


def test_what_a_sibling_task_printed_too_is_not_the_reason(pool):
    (pool.folder / "ok.1").touch()
    alone = pool.finish("--", "sh", "-c", RUN, "sh", 2)
    assert NOISE in pool.json("why", alone)["summary"]
    job = pool.finish("--array", "1-2", "--", "sh", "-c", RUN, "sh", "{index}")
    shown = pool("why", f"{job}.2").stdout
    assert "the basin has emptied" in shown
    assert NOISE not in shown.partition("\n\n")[0]


@pytest.mark.parametrize("output", [(), ("--each", "n=1", "--output", "run-{n}.log")])
def test_nor_is_what_the_last_good_run_printed(pool, output):
    (pool.folder / "ok.1").touch()
    pool.finish(*output, "--", "sh", "-c", RUN, "sh", 1)
    (pool.folder / "ok.1").unlink()
    job = pool.finish(*output, "--", "sh", "-c", RUN, "sh", 1)
    told = pool.json("why", f"{job}.1" if output else job)
    assert (told["cause"], NOISE in told["summary"]) == ("nonzero-exit", False)


def test_a_good_runs_file_that_the_failed_run_overwrote_is_no_baseline(pool):
    script = "test -e ok && exit; echo 'FATAL: the mesh is folded'; exit 3"
    (pool.folder / "ok").touch()
    pool.finish("--output", "log", "--", "sh", "-c", script)
    (pool.folder / "ok").unlink()
    job = pool.finish("--output", "log", "--", "sh", "-c", script)
    assert "the mesh is folded" in pool.json("why", job)["summary"]


def test_a_baseline_log_discounts_its_lines_whatever_their_numbers(pool):
    (pool.folder / "good.log").write_text("ERROR: plugin 3 could not be opened\ntotal 12\n")
    (pool.folder / "bad.log").write_text(f"{NOISE}\nthe basin has emptied\n")
    assert NOISE in pool.json("why", "bad.log")["summary"]
    shown = pool("why", "bad.log", "--baseline", "good.log").stdout
    assert "bad.log:2: the basin has emptied" in shown
    assert NOISE not in shown.partition("\n\n")[0]


def test_a_packaged_programs_crash_gets_no_advice_to_rebuild_with_a_sanitizer(why):
    need("perl")
    told = why("perl", "-e", 'unpack "p", pack "J", 4096 * 4096')
    assert told["cause"] == "invalid-memory-access"
    assert "sanitize" not in told.text.lower()


STACKS = {
    "java": (
        """Exception in thread "main" java.lang.NumberFormatException: For input string: "x"
\tat java.base/java.lang.Integer.parseInt(Integer.java:668)
\tat lab.Mesh.refine(Mesh.java:12)
\tat lab.Mesh.main(Mesh.java:4)""",
        ("lab.Mesh.refine", "Mesh.java:12"),
    ),
    "node": (
        """TypeError: Cannot read properties of undefined (reading 'size')
    at refine (/lab/mesh.js:12:7)
    at Module._compile (node:internal/modules/cjs/loader:1356:14)""",
        ("refine", "mesh.js:12"),
    ),
    "julia": (
        """ERROR: LoadError: BoundsError: attempt to access 3-element Vector{Int64} at index [4]
Stacktrace:
 [1] getindex(A::Vector{Int64}, i1::Int64)
   @ Base ./essentials.jl:13
 [2] refine(cells::Vector{Int64})
   @ Main /lab/mesh.jl:12
in expression starting at /lab/mesh.jl:20""",
        ("refine", "mesh.jl:12"),
    ),
    "go": (
        """panic: runtime error: index out of range [4] with length 3

goroutine 1 [running]:
main.(*Mesh).refine(0xc000012345)
\t/lab/mesh.go:12 +0x1d
main.main()
\t/lab/mesh.go:20 +0x25
exit status 2""",
        ("main.(*Mesh).refine", "mesh.go:12"),
    ),
    "rust": (
        """thread 'main' panicked at src/mesh.rs:12:5:
index out of bounds: the len is 3 but the index is 4""",
        (None, "mesh.rs:12"),
    ),
    "matlab": (
        """{Index exceeds the number of array elements (3).

Error in refine (line 12)
y = cells(4);

Error in mesh (line 20)
}""",
        ("refine", "refine.m:12"),
    ),
    "r": (
        """Error in cells[[4]] : subscript out of bounds
Calls: main -> refine
Execution halted""",
        ("refine", None),
    ),
}


@pytest.mark.parametrize("language", STACKS)
def test_a_languages_error_has_its_place(tmp_path, language):
    text, place = STACKS[language]
    (tmp_path / "log").write_text(f"reading the mesh\n{text}\n")
    found = explain(tmp_path / "log")
    frame = own_frame(found.frames)
    assert (found.cause, found.rank) == ("uncaught-exception", None)
    assert (frame.function, location(frame)) == place

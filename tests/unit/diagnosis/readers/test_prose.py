"""People's own words beside a log, and the rarer wordings of each tool."""

import re
from pathlib import Path

import pytest

from jobwise.diagnosis.engine import diagnose
from jobwise.diagnosis.readers.logs import read_logs
from jobwise.diagnosis.readers.page import Page
from jobwise.diagnosis.signatures.library import built_in

REPORTS = re.findall(
    r"(?ms)^@@ ([^\n]*)\n(.*?)(?=^@@ |\Z)", Path(__file__).with_name("reports.txt").read_text()
)


def told(text):
    return diagnose(read_logs([("log", Page.of(text))], built_in()))


@pytest.mark.parametrize("mark", ["", "> "])
@pytest.mark.parametrize(("label", "text"), REPORTS, ids=[label for label, _ in REPORTS])
def test_a_report(label, text, mark):
    causes, *wanted = label.split()
    found = told("".join(mark + line for line in text.splitlines(keepends=True)))
    assert found.cause in causes.split("|")
    function = next((frame.function for frame in found.frames if frame.function), None)
    for fact, value in zip(wanted, (found.signal, function, found.rank), strict=True):
        assert fact in ("-", str(value))


def test_a_fatal_error_in_a_programs_own_words_is_not_called_no_failure():
    found = told("step 4\nFATAL ERROR: Atoms moving too fast")
    assert found.cause == "numerical-instability"
    assert found.summary.startswith("The job failed")


def test_an_errno_above_a_fatal_error_is_only_a_possible_cause():
    found = told("Unable to open the log. Permission denied\nFATAL: the image could not be mounted")
    assert (found.cause, found.confidence) == ("permission-denied", "possible")
    assert told("FATAL: cannot write out.nc: Permission denied").confidence == "certain"


def test_the_word_before_an_errno_is_not_always_a_file():
    assert "find failed" not in told("open of the mesh failed: No such file or directory").summary
    assert "mesh.h5" in told("mesh.h5: No such file or directory").summary


def test_an_exception_is_only_possible_beside_an_error_that_names_a_cause():
    traceback = (
        'Traceback (most recent call last):\n  File "a.py", line 3, in <module>\nKeyError: 7\n'
    )
    before = "cp: cannot stat 'mesh.h5': No such file or directory\n" + "reading\n" * 9
    assert (told(traceback).cause, told(traceback).confidence) == ("uncaught-exception", "certain")
    assert told(before + traceback).confidence == "possible"


def test_a_damaged_heap_in_a_daemon_is_not_the_jobs_fault():
    found = told("double free or corruption (out)\npbs_server(job_free+0x4a)[0x41b2ea]")
    assert found.cause == "heap-corruption"
    assert any("scheduler's own daemon" in note for note in found.notes)


def test_the_exception_that_carries_a_gpu_error_is_no_second_finding():
    found = told(
        "[Rank 1] Watchdog caught collective operation timeout\n"
        "terminate called after throwing an instance of 'c10::DistBackendError'"
    )
    assert (found.cause, found.also) == ("hang", ())


def test_a_script_that_died_twice_in_different_ways_has_no_sure_cause():
    died = 'Traceback (most recent call last):\n  File "a.py", line 3, in <module>\n{}\n'.format
    twice = died("ModuleNotFoundError: No module named 'h5py'") + died("KeyError: 7")
    assert told(twice).confidence == "possible"


def test_a_probes_fatal_error_is_no_cause_after_much_work():
    probe = "/tmp/try.c:4:19: fatal error: cudnn.h: No such file or directory\n"
    work = "".join(f"Epoch {number} took 3 s\n" for number in range(100))
    assert (told(probe).cause, told(probe + work).cause) == ("missing-file", "unknown")

"""Commands that fail inside scripts, and the files in which they say why."""

import subprocess
import sys
import zipfile

import pytest
from support.machine import build, eventually, need

# tide WHERE [STATUS]: states its reason on stderr (-), in tide.txt (=) or in the file named.
TIDE = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
int main(int count, char **words) {
    char *name = strcmp(words[1], "=") ? words[1] : "tide.txt";
    FILE *log = strcmp(name, "-") ? fopen(name, "w") : stderr;
    if (log) fprintf(log, "step 1\nERROR: the mesh has a hole in cell 17\n"), fclose(log);
    return count > 2 ? atoi(words[2]) : 3;
}
"""
REASON = "the mesh has a hole in cell 17"


@pytest.fixture(scope="module")
def tide(tmp_path_factory):
    return build(tmp_path_factory.mktemp("tide"), "tide.c", TIDE)


@pytest.fixture
def script(why, tide, tmp_path):
    (tmp_path / "tide").symlink_to(tide)

    def run(text, shell="bash"):
        (tmp_path / "job.sh").write_text(f"#!/bin/{shell}\n{text}\n")
        return why(shell, "job.sh", name=str(tmp_path))  # or it is compared with other tests' jobs

    return run


@pytest.mark.parametrize("shell", ["bash", "dash"])
@pytest.mark.parametrize(
    "text",
    [
        "./tide -\necho done",
        './tide -\necho "status $?"',
        "./tide - 2>&1 | tee copy",
        "./tide - 2>&1 | cat\nseq 20000",
        "./tide - > run.out 2>&1\nrm run.out",
        "(cd .; ./tide - 2> run.err)\nseq 500",
        "./tide - && echo worked\necho done",
        "step() { ./tide -; }\nstep\necho done",
        "P=./tide; $P - 2> run.err\necho done",
        "./tide = > /dev/null 2>&1\necho cleared > tide.txt",
        "mkdir -p a/b/c; ./tide a/b/c/x.dat\necho done",
    ],
)
def test_a_failure_that_a_script_hid_is_named_with_its_words_and_line(script, text, shell):
    told = script(text, shell)
    assert told["cause"] == "application-error"
    assert "completed" in told["summary"]
    assert f'tide stopped with an error: "ERROR: {REASON}' in told["summary"]
    assert "line 2 of job.sh" in told.text


@pytest.mark.parametrize(
    "text",
    [
        "./tide - || true",
        "./tide -; true",
        "./tide - || ./tide - 0 2>/dev/null",
        "if ./tide -; then echo yes; fi",
        "! ./tide -",
        "for s in 1 0; do ./tide = $s && break; done",
        "./tide -\nif [ $? != 0 ]; then echo next; fi",
        "./tide -\nstatus=$?\n[ $status = 3 ]",
        "( ./tide -; ) || echo next",
        "probe() { ./tide -; }\nprobe || echo next",
        'refuses() { if "$@"; then exit 1; fi; }\nrefuses ./tide -',
        "grep absent job.sh -v -c; cmp job.sh tide; which absent; rm absent; mkdir .; echo done",
        "module load absent; nvidia-smi --absent; echo done",
        f"{sys.executable} -c 'for n in range(10**6): print(n)' | head -1",
    ],
)
def test_a_failure_that_the_script_expected_is_not_blamed(script, text):
    assert script(text)["cause"] == "ok"


@pytest.mark.parametrize(
    "text",
    [
        "./tide - > run.out 2>&1",
        "./tide = || exit 1",
        "./tide - 2> run.err; status=$?; seq 500; exit $status",
        "./tide - 2> run.err; cp result.dat final.dat",
        "./tide - 2> run.err; grep energy run.err",
        "printf 'all:\\n\\t./tide - 2> run.err\\n' > Makefile; make",
    ],
)
def test_a_job_that_failed_gets_the_words_of_the_command_behind_that(script, text):
    need("make")
    told = script(text)
    assert "failed" in told["summary"]
    assert f'tide stopped with an error: "ERROR: {REASON}' in told["summary"]


@pytest.mark.parametrize(
    ("call", "is_blamed"),
    [
        ("subprocess.run(['./tide', '-'])", True),
        ("os.system('./tide - 2> run.err')", True),
        ("subprocess.run(command, stderr=open('run.err', 'w'), check=True)", True),
        ("subprocess.run(['./tide', '='], check=True)", True),
        ("print(subprocess.run(command).returncode)", False),
        ("with contextlib.suppress(Exception): subprocess.check_call(command)", False),
    ],
)
def test_python_hides_a_failure_when_it_throws_the_status_away(script, tmp_path, call, is_blamed):
    lines = ["import contextlib, os, subprocess", "command = ['./tide', '-']", call]
    (tmp_path / "driver.py").write_text("\n".join(lines))
    told = script(f"{sys.executable} driver.py")
    assert (told["cause"] != "ok", "line 3 of driver.py" in told.text) == (is_blamed, is_blamed)
    assert not is_blamed or REASON in told["summary"]


def test_a_later_failure_with_a_reason_of_its_own_comes_first(script):
    told = script(f"./tide - 2> run.err\n{sys.executable} -c 'import absent_package'")
    assert [told["cause"], told["also"][0]["cause"]] == ["missing-module", "application-error"]


def test_a_silent_failure_under_set_e_has_its_line(script):
    told = script("set -e\ngrep -q '^energy' job.sh\necho done")
    assert "grep exited with status 1" in told["summary"]
    assert "line 3 of job.sh" in told.text


def test_a_command_that_bash_did_not_find(script):
    told = script("tyde mesh.h5\necho done")
    assert (told["cause"], "line 2 of job.sh" in told.text) == ("command-not-found", True)


def test_of_two_like_lines_bash_tells_which(script):
    told = script("s=0\n./tide = $s\ns=3\n./tide = $s\necho done")
    assert "line 5 of job.sh" in told.text


def test_a_log_that_another_program_is_writing_is_not_taken(script, tmp_path):
    with (tmp_path / "other.log").open("w") as log:
        writer = "while echo 'ERROR: the other task has failed'; do sleep 0.01; done"
        with subprocess.Popen(["sh", "-c", writer], stdout=log) as other:
            wait = "n=$(wc -c < other.log); until [ $(wc -c < other.log) -gt $n ]; do :; done"
            code = f"import os; os.system('{wait}'); print('step 1'); raise SystemExit(3)"
            (tmp_path / "a.py").write_text(code)
            told = script(f"{sys.executable} a.py")
            other.kill()
    assert told["cause"] == "nonzero-exit"


@pytest.mark.parametrize(("task", "cause"), [(1, "nonzero-exit"), (2, "application-error")])
def test_of_numbered_logs_only_the_commands_own_is_taken(why, tmp_path, task, cause):
    (tmp_path / "run700001.log").touch()
    (tmp_path / ".next").write_text(f"ERROR: {REASON}\n")
    # It never has the log open, for a log that is seen open is its own whatever the number.
    (tmp_path / "a.py").write_text(
        "import os\nos.rename('.next', 'run700002.log')\nos.utime('run700002.log')\n"
        "with open(os.devnull, 'w') as sink: sink.write(999 * 'x')\nexit(3)"
    )
    assert why(sys.executable, "a.py", 700000 + task)["cause"] == cause


def test_a_log_in_a_far_folder_is_known_from_having_been_open(script, tmp_path_factory, tmp_path):
    far = tmp_path_factory.mktemp("far") / "notes"
    (tmp_path / "a.py").write_text(
        f"import time\nwith open('{far}', 'w') as log:\n    time.sleep(3)\n"
        f"    print('ERROR: {REASON}', file=log)\nraise SystemExit(3)"
    )
    assert f"{far}:1: ERROR: {REASON}" in script(f"{sys.executable} a.py").text


def test_run_wait_list_and_record_all_tell_of_a_hidden_failure(pool, tide):
    (pool.folder / "job.sh").write_text(f"#!/bin/sh\n{tide} -\necho done\n")
    for words in (["run", "job.sh"], ["record", "--", "sh", "job.sh"]):
        assert "completed in" in (said := pool(*words, status=0).stderr)
        assert f'but tide stopped with an error: "ERROR: {REASON}' in said
    assert "hid a failure" in pool("wait", "1", status=0).stderr
    assert "hid a failure: application-error" in pool("list").stdout


def test_a_data_file_is_not_kept_in_the_record(pool):
    code = (
        "f = open('people.csv', 'w'); print('Ada,1815', file=f, flush=True); import os; os._exit(3)"
    )
    pool("record", "--dir", "record", "--", sys.executable, "-c", code.replace("Ada", "A' 'da"))
    assert (pool.folder / "people.csv").read_text() == "Ada,1815\n"
    (record,) = (pool.folder / "record").glob("*.json")
    assert "Ada" not in record.read_text()


def test_a_bundle_has_only_the_quoted_lines_of_a_redirected_stream(pool, tide):
    (pool.folder / "people.csv").write_text("Ada,1815\n")
    (pool.folder / "step.sh").write_text(f"cat people.csv; seq 9; exec {tide} -\n")
    job = pool.finish("--", "sh", "-c", "sh step.sh > run.out 2>&1; echo done")
    pool("why", job, "--bundle", "job.zip", status=0)
    with zipfile.ZipFile(pool.folder / "job.zip") as bundle:
        assert not any(b"Ada" in bundle.read(name) for name in bundle.namelist())
    assert REASON in pool.why("job.zip")["summary"]


@pytest.mark.parametrize(
    ("output", "related"),
    [
        ("0 1.5 2.5\\n10 1.4 2.6\\n20 -nan inf\\nLoop time 3 s", ["numerical-instability"]),
        ("convergence NOT achieved after 100 iterations: stopping\\nJOB DONE.", ["not-converged"]),
        ("Fatal error: the mesh is torn", ["application-error"]),
        ("*ERROR: cannot open file beam.inp", ["missing-file"]),
        ("0 nan\\n10 1.4\\n20 1.3", []),
        ("0 1.5\\n10 nan\\n20 1.3", []),
    ],
)
def test_why_notes_what_a_job_that_exited_0_says_against_itself(why, output, related):
    told = why("printf", output)
    assert (told["cause"], [each["cause"] for each in told["also"]]) == ("ok", related)


WORKERS = """
import concurrent.futures, multiprocessing, os, sys
def work(number):
    if number == 2:
        os.kill(os.getpid(), 9)
if sys.argv[1] == "pool":
    multiprocessing.Pool(2).map(work, range(4))
list(concurrent.futures.ProcessPoolExecutor(2).map(work, range(4)))
"""


def test_a_killed_worker_is_the_cause_of_a_broken_pool(why):
    told = why(sys.executable, "-c", WORKERS, "executor")
    assert (told["cause"], told["signal"]) == ("killed", 9)
    assert "a worker of python" in told["summary"]


def test_and_of_a_pool_that_waits_for_it_for_ever(pool):
    job = pool.submit("--", sys.executable, "-c", WORKERS, "pool")
    eventually(lambda: pool.why(job)["cause"] == "killed")
    pool("update", job, "--time", "1s", status=0)
    pool("wait", job, status=1)
    told = pool.why(job)
    assert (told["cause"], told["signal"]) == ("killed", 9)
    assert not any("longer" in advice for advice in told["advice"])


def test_a_run_that_hid_a_failure_is_no_healthy_run_to_compare_with(script):
    script("./tide -\necho done")
    assert REASON in script("./tide -")["summary"]


def test_a_sibling_tasks_output_is_not_taken(why, tmp_path):
    (tmp_path / ".next").write_text(f"ERROR: {REASON}\n")
    (tmp_path / "a.py").write_text(
        "import os\nos.rename('.next', 'jobwise-1.2.out')\nos.utime('jobwise-1.2.out')\n"
        "with open(os.devnull, 'w') as sink: sink.write(999 * 'x')\nexit(3)"
    )
    assert why(sys.executable, "a.py", 1, 2)["cause"] == "nonzero-exit"

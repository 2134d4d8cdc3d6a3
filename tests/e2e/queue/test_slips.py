"""What newcomers type by mistake."""

import shutil

import pytest


@pytest.mark.parametrize(
    ("line", "answer"),
    [
        ("sumbit", "Did you mean `jobwise submit`?"),
        ("status", "Did you mean `jobwise list`?"),
        ("fit.py", "Did you mean `jobwise submit fit.py`?"),
        ("cancel sweep", "Did you mean --name sweep?"),
        ("why 1 slurm:2", "but no mix"),
        ("submit .", "directory"),
        ("submit fit.py 0.1", "Write `-- python3 fit.py`."),
        ("submit fit.sh", "There is no job file or command 'fit.sh'."),
        ("submit --each seed=1 seed=2 -- echo {seed}", "'seed=2' comes before `--`"),
        ("submit --each-line fit.py b.dat -- echo {item}", "'b.dat' comes before `--`"),
    ],
)
def test_a_slip_is_named_and_nothing_is_queued(pool, line, answer):
    for name in ("fit.py", "b.dat"):
        (pool.folder / name).write_text("import sys\n")
    done = pool(*line.split(), status=2)
    assert answer in done.stderr
    assert not pool.home.exists()


def test_help_is_also_a_word(pool):
    assert pool("help", "submit", status=0).stdout == pool("submit", "--help").stdout


def test_an_option_after_the_file_is_the_scripts_and_is_pointed_out(pool):
    (pool.folder / "job.sh").write_text('echo "$@"\n')
    done = pool("run", "job.sh", "--time=1h", "--own", status=0)
    assert done.stdout == "--time=1h --own\n"
    assert "job.sh gets --time, and jobwise does not" in done.stderr
    assert pool("run", "--", "echo", "--time", status=0).stderr == ""


def test_a_program_in_this_folder_is_found_like_a_job_file(pool):
    shutil.copy("/bin/echo", pool.folder / "solver")
    assert pool("run", "solver", "ran", status=0).stdout == "ran\n"


def test_a_line_meant_for_a_shell_is_pointed_out(pool):
    assert "Leave out the quotes" in pool("run", "--", "echo hi", status=127).stderr
    assert "--env A=VALUE" in pool("run", "--", "A=1", "env", status=127).stderr

"""`check` and `convert`, on real files."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner
from support.machine import build

from jobwise.cli.job_files.check import check, convert
from jobwise.model.errors import InvalidRequest


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JOBWISE_HOME", str(tmp_path / "no pool"))
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)


def invoke(module, text, *arguments):
    Path("job").write_text(text)
    return CliRunner().invoke(module, ["job", *arguments], catch_exceptions=False)


def checked(text):
    done = invoke(check, text, "--json")
    result = json.loads(done.stdout)
    assert done.exit_code == bool(result["errors"])
    return result


def test_a_sound_file_has_nothing_to_report():
    text = "#!/bin/bash\n#SBATCH -J fit -c 2 -t 90\nset -e\nmake\n./built < made\nspack load x\ny\n"
    assert checked(text.replace("make", "cp /bin/true built"))["problems"] == []
    shown = invoke(check, text).stdout
    assert "1 h 30 min" in shown
    assert "slurm-<job>.out" in shown


@pytest.mark.parametrize(
    ("text", "kind", "line", "words"),
    [
        ("executable = gone\nqueue", "errors", 1, "gone does not exist"),
        ("executable = job\nqueue", "errors", 1, "not executable"),
        ("executable = /bin/cat\ninput = $(f)\nqueue f in job gone", "errors", 2, "gone does not"),
        ("executable = /bin/cat\ntransfer_input_files = gone\nqueue", "errors", 2, "gone does not"),
        ("executable = /bin/cat\nlog = logs/a\nqueue", "errors", 2, "logs does not exist"),
        ("executable = /bin/cat\nrequirements = HasX\nqueue", "warnings", 2, "no node meets"),
        ("#SBATCH -o logs/%j\ndate", "warnings", 1, "logs does not exist"),
        ("#SBATCH -o logs/%j -d 3\ndate", "warnings", 1, "logs does not exist"),
        ("#SBATCH -D gone\ndate", "errors", 1, "gone does not exist"),
        ("#SBATCH -a 1-2 -o out\ndate", "warnings", 1, "same output file"),
        ("#SBATCH -n 2\nmpirun -np 2 ./gone", "warnings", 2, "./gone was not found"),
        ("#SBATCH -c 1\nsort < gone", "warnings", 2, "gone does not exist"),
        ("#PBS -d /usr\n./job", "warnings", 2, "the job runs it in /usr"),
        ("#!/bin/gone\n#SBATCH -n 2\ndate", "warnings", 1, "/bin/gone does not exist"),
    ],
)
def test_check_finds_what_would_fail(text, kind, line, words):
    result = checked(text)
    assert len(result["problems"]) == 1
    assert result[kind][0].startswith(f"line {line}: ")
    assert words in result[kind][0]


def test_check_finds_a_library_that_the_job_will_not_find(tmp_path, monkeypatch):
    (lib := tmp_path / "lib").mkdir()
    build(lib, "mesh.c", "int mesh(void) { return 0; }", "-shared").rename(lib / "libmesh.so")
    build(tmp_path, "solve.c", "int mesh(void); int main() { return mesh(); }", "-Llib", "-lmesh")
    files = ("executable = solve\nqueue", "#PBS -N a\ncd $PBS_O_WORKDIR\n./solve")
    for text in files:
        assert "libmesh.so, which was not found" in checked(text)["warnings"][0]
    monkeypatch.setenv("LD_LIBRARY_PATH", str(lib))
    for text, cure in zip(
        files, ("getenv = LD_LIBRARY_PATH", "#PBS -v LD_LIBRARY_PATH"), strict=True
    ):
        (warning,) = checked(text)["warnings"]
        assert str(lib) in warning
        assert cure in warning
        assert checked(f"{cure}\n{text}")["warnings"] == []


def test_neither_command_runs_anything():
    text = "executable = /bin/true\ninclude : touch ran |\nqueue x from touch ran |\n"
    assert (checked(text)["tasks"], checked(text)["errors"]) == (None, [])
    with pytest.raises(InvalidRequest, match="come from a command"):
        invoke(convert, text, "--to", "slurm")
    assert not Path("ran").exists()


def test_control_characters_do_not_reach_the_terminal():
    assert "\x1b" not in invoke(check, "#SBATCH -J \x1b[2J -p \x1b[2J\ndate").stdout


def test_convert_lists_losses_and_variables():
    text = "#SBATCH -p long --mail-type=END --signal=HUP -a 0-3\nsrun -n1 a $SLURM_PROCID\n"
    done = invoke(convert, text, "--to", "gridengine")
    assert "#$ -t 1-4\n" in done.stdout
    assert "#SBATCH" not in done.stdout
    for words in ("queue long", "--mail-type", "SIGHUP", "indices 0-3", "SLURM_PROCID", "srun"):
        assert words in done.stderr


def test_convert_refuses_a_file_with_errors():
    done = invoke(convert, "#SBATCH --tmie=3\ndate", "--to", "lsf")
    assert (done.exit_code, done.stdout) == (1, "")
    assert "line 1" in done.stderr

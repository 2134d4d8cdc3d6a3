"""Real bubblewrap and Apptainer, with an image made here from the machine's own C library."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support.machine import build, line_of, need, need_root
from support.pool import Pool

APPTAINER = "/opt/jobwise-apptainer/bin"  # see .ci/install-containers
INSIDE = "/opt/only-in-the-image"
CRASHES = """\
int main(void) {
    int *cell = 0;
    *cell = 1;  // here
}
"""


@pytest.fixture
def pool():
    """An ordinary user's, as on a cluster."""
    made = Pool(as_nobody=os.geteuid() == 0)
    made.env["PATH"] += f":{APPTAINER}"
    yield made
    made.close()


@pytest.fixture
def image(pool):
    root = pool.root / "image"
    for name in (INSIDE[1:], "bin", "etc", "tmp", "proc", "dev", "sys", "var/tmp"):
        (root / name).mkdir(parents=True)
    for name in ("passwd", "group"):
        (root / "etc" / name).touch()
    folder = root / INSIDE[1:]
    build(folder, "solver.c", CRASHES, f"-fdebug-prefix-map={folder}={INSIDE}")
    shutil.copy("/bin/dash", root / "bin/sh")
    for library in re.findall(r"/\S+", subprocess.check_output(["ldd", "/bin/dash"], text=True)):
        (root / library[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(library, root / library[1:])
    return root


def need_apptainer(pool):
    if not shutil.which("apptainer", path=pool.env["PATH"]):
        pytest.skip("needs apptainer")


def assert_has_its_line(why):
    frame = why["frames"][0]
    assert not Path(INSIDE).exists()
    assert why["cause"] == "null-dereference"
    assert (frame["file"], frame["line"]) == (f"{INSIDE}/solver.c", line_of(CRASHES, "here"))
    assert frame["source"] == "*cell = 1;  // here"


@pytest.mark.parametrize("isolation", [(), ("--unshare-all",)])
def test_a_crash_under_bubblewrap_has_its_file_and_line(pool, image, isolation):
    need("bwrap")
    job = pool.finish("--", "bwrap", *isolation, "--ro-bind", image, "/", f"{INSIDE}/solver")
    assert_has_its_line(pool.why(job))


def test_a_crash_under_apptainer_has_its_file_and_line(pool, image):
    need_apptainer(pool)
    pool("run", "--container", "../image", "--", f"{INSIDE}/solver", status=139)
    assert_has_its_line(pool.why(1))
    assert pool.show(1)["container"] == str(image)


def test_a_container_gets_the_jobs_directory_variables_and_arguments(pool, image):
    need_apptainer(pool)
    folder = pool.folder / 'a,b:"c'
    folder.mkdir()
    script = f'test -d {INSIDE} && : >"$TMPDIR/x" && echo "$PWD|$JOBWISE_JOB_ID|$1"'
    command = "sh", "-c", script, "sh", "$(id) 'x'"
    done = pool("run", "--container", image, "--cwd", folder, "--", *command, status=0)
    assert done.stdout == f"{folder}|1|$(id) 'x'\n"


def test_htcondors_container_image_runs_through_apptainer(pool, image):
    need_apptainer(pool)
    (pool.folder / "job.sub").write_text(
        f"container_image = {image}\nexecutable = {INSIDE}/solver\n"
        "transfer_executable = false\nqueue\n"
    )
    assert_has_its_line(pool.why(pool.finish("job.sub")))


def test_with_mpi_each_rank_has_its_own_container(pool, image):
    need_apptainer(pool)
    need("mpirun")
    pool.start(2)
    script = f"test -d {INSIDE} && echo $OMPI_COMM_WORLD_RANK$PMI_RANK"
    done = pool("run", "--container", image, "--ranks", 2, "--mpi", "--", "sh", "-c", script)
    assert sorted(done.stdout.split()) == ["0", "1"], done


def test_a_missing_image_or_runtime_is_named(pool, image):
    refused = pool("submit", "--container", "none.sif", "--", "true", status=2)
    assert f"There is no image at {pool.folder}/none.sif" in refused.stderr
    done = pool("run", "--container", image, "--", "true", shell="PATH=/none", status=127)
    assert "A container needs Apptainer" in done.stderr


def test_why_says_how_to_get_round_a_setuid_runtime(pool, image):
    """A setuid program of the same name stands in for Apptainer's starter."""
    need_root()
    source = (
        "#include <unistd.h>\nint main(int n, char **v) { setuid(getuid()); execv(v[1], v + 1); }"
    )
    starter = build(pool.folder, "starter-suid.c", source)
    starter.chmod(0o4755)
    why = pool.why(pool.finish("--", starter, image / INSIDE[1:] / "solver"))
    assert any("starter-suid ran untraced because it is setuid" in fact for fact in why["evidence"])
    assert any("--userns" in advice for advice in why["advice"])

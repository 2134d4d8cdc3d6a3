"""Logs that real programs leave, and files as they arrive."""

import gzip
import json
import subprocess
import sys
from email.message import EmailMessage

import pytest
from support.machine import build, line_of, need

from jobwise import InvalidRequest, explain

KILLED = "step 1\n=>> PBS: job killed: walltime 3620 exceeded limit 3600\n"
MPI = """
#include <mpi.h>
#include <stdlib.h>
void update(int *cell) { *cell = 1; } // here
int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == 1) update(NULL);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
}
"""


def logged(folder, *command):
    need(command[0])
    with open(folder / "job.log", "wb") as log:
        subprocess.run(command, cwd=folder, stdout=log, stderr=log, stdin=subprocess.DEVNULL)
    return explain(folder / "job.log")


def why(*words, **options):
    command = [sys.executable, "-m", "jobwise", "why", "--json", *words]
    return json.loads(subprocess.run(command, capture_output=True, check=True, **options).stdout)


@pytest.mark.parametrize("flags", [(), ("-no-pie",), ("-rdynamic",)])
def test_open_mpis_addresses_become_lines(tmp_path, flags):
    build(tmp_path, "halo.c", MPI, *flags, compiler="mpicc.openmpi")
    options = ("--allow-run-as-root", "--oversubscribe", "-n", "2")
    found = logged(tmp_path, "mpirun.openmpi", *options, "./halo")
    assert (found.cause, found.rank, found.signal) == ("null-dereference", 1, 11)
    assert (found.frames[0].function, found.frames[0].line) == ("update", line_of(MPI, "// here"))
    with open(tmp_path / "job.log") as log:
        assert why("-", stdin=log, cwd=tmp_path)["frames"][0]["line"] == found.frames[0].line
    piped = why("-", input=(tmp_path / "job.log").read_bytes(), cwd=tmp_path)
    assert not any(frame["line"] for frame in piped["frames"])

    build(tmp_path, "halo.c", "\n\n" + MPI, *flags, compiler="mpicc.openmpi")
    found = explain(tmp_path / "job.log")
    assert not any(frame.line for frame in found.frames)
    assert any("was rebuilt after the log" in note for note in found.notes)


def test_mpich(tmp_path):
    build(tmp_path, "halo.c", MPI, compiler="mpicc.mpich")
    found = logged(tmp_path, "mpirun.mpich", "-n", "2", "./halo")
    assert found.signal == 11
    assert found.cause in ("null-dereference", "invalid-memory-access")  # only UCX gives an address


@pytest.mark.parametrize("commands", [("-ex", "run"), ("-ex", "run", "-ex", "bt")])
def test_gdb(tmp_path, commands):
    build(tmp_path, "a.c", "int share(int n) { return 7 / n; }\nint main() { return share(0); }")
    found = logged(tmp_path, "gdb", "-batch", "-nx", *commands, "./a")
    assert (found.cause, found.frames[0].function, found.place) == (
        "arithmetic-error",
        "share",
        "a.c:1",
    )


@pytest.mark.parametrize(
    ("name", "source", "flags", "cause"),
    [
        ("a.c", "#include <assert.h>\nint main() { assert(1 > 2); }", (), "assertion-failed"),
        ("a.cpp", "int main() { throw 1; }", (), "uncaught-exception"),
        (
            "a.c",
            "#include <stdlib.h>\nint main() { char *p = malloc(1); return p[9]; }",
            ("-fsanitize=address",),
            "invalid-memory-access",
        ),
        ("a.f90", "open(9, file='none', status='old')\nend", (), "missing-file"),
        ("a.f90", "integer, pointer :: p => null()\np = 1\nend", (), "invalid-memory-access"),
    ],
)
def test_compiled_programs(tmp_path, name, source, flags, cause):
    build(tmp_path, name, source, *flags)
    assert logged(tmp_path, "bash", "-c", "./a; echo").cause == cause


def as_mail(text, encoding):
    mail = EmailMessage()
    mail["Subject"] = "help"
    mail.set_content(text, cte=encoding)
    return mail.as_bytes()


@pytest.mark.parametrize(
    "data",
    [
        gzip.compress(KILLED.encode()),
        KILLED.encode("utf-16"),
        KILLED.replace("\n", "\r\n").encode("utf-8-sig"),
        b"caf\xe9\n" + bytes(5000) + KILLED.encode(),
        as_mail(KILLED, "base64"),
        as_mail(KILLED, "quoted-printable"),
    ],
    ids=["gzip", "utf-16", "windows", "latin-1-and-zeros", "base64", "quoted-printable"],
)
def test_a_log_however_it_was_saved(tmp_path, data):
    (tmp_path / "log").write_bytes(data)
    assert explain(tmp_path / "log").cause == "time-limit"


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "is empty"),
        (bytes(range(256)) * 9, "is not text"),
        (gzip.compress(KILLED.encode())[:-9], "cut short"),
        (None, "No such file"),
    ],
    ids=["empty", "binary", "cut", "missing"],
)
def test_what_is_no_log_is_refused(tmp_path, data, words):
    if data is not None:
        (tmp_path / "log").write_bytes(data)
    with pytest.raises(InvalidRequest, match=words):
        explain(tmp_path / "log")


def test_files_of_one_job_make_one_explanation(tmp_path):
    (tmp_path / "heat.o7").write_text("PBS Job Id: 7.head\nExit_status=1\n")
    (tmp_path / "heat.e7").write_text("step 1\nforrtl: severe (41): insufficient virtual memory\n")
    (tmp_path / "heat.po7").touch()
    (tmp_path / "heat.sh").write_text("grep 'Segmentation fault' old.log\n")
    for words in (["."], ["heat.o7", "heat.e7", "heat.po7"]):
        found = why(*words, cwd=tmp_path)
        assert (found["cause"], found["summary"][:12]) == ("out-of-memory", "Job 7 failed")
        assert "heat.e7:2: forrtl" in found["evidence"][0]


def test_pasted_text():
    assert why("-", input=KILLED.encode())["evidence"][0].startswith("stdin:2: ")


def test_a_failure_in_the_middle_of_a_large_log_keeps_its_line(tmp_path):
    filler = ("x" * 999 + "\n") * 4000
    (tmp_path / "log").write_text(filler + KILLED + filler)
    found = explain(tmp_path / "log")
    assert (found.cause, found.quotes[0].split(":")[1]) == ("time-limit", "4002")


def test_reading_logs_loads_nothing_that_needs_linux(tmp_path):
    (tmp_path / "log").write_text(KILLED)
    script = (
        "import sys, jobwise.cli.failures.why; jobwise.explain('log');"
        "print([m for m in sys.modules if m.startswith(('drgn', 'pystack', 'jobwise.recorder',"
        " 'jobwise.system.libc', 'jobwise.execution', 'jobwise.client'))])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path) == b"[]\n"


def test_a_page_does_not_replace_another_file(tmp_path):
    (tmp_path / "log").write_text(KILLED)
    with pytest.raises(subprocess.CalledProcessError):
        why("log", "--html", "log", cwd=tmp_path)
    assert (tmp_path / "log").read_text() == KILLED
    why("log", "--html", "page.html", cwd=tmp_path)
    assert "time limit" in (tmp_path / "page.html").read_text()

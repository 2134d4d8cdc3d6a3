import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobwise.diagnosis.differences import differences, summarise
from jobwise.model.job.context import UNLIMITED, Context, LibraryFolder, Program, SharedLibrary
from jobwise.model.secrets.hiding import hidden
from jobwise.model.units import KIB, MIB

TOKEN = "ghp_4f9a1c7e2b8d4036a5c1"


def context(env=(), **fields):
    return Context(env={k.encode(): v.encode() for k, v in dict(env).items()}, **fields)


def texts(shell, job):
    return [difference.text for difference in differences(shell, job)]


def test_the_session_and_what_jobwise_sets_are_not_differences():
    session = dict.fromkeys(["TERM", "PS1", "SHLVL", "SSH_TTY", "OLDPWD", "LS_COLORS", "_"], "x")
    ours = ["JOBWISE_JOB_ID", "TMPDIR", "OMPI_MCA_orte_default_hostfile", "HYDRA_HOST_FILE"]
    ours += ["PRTE_MCA_hwloc_default_binding_policy", "I_MPI_PIN"]
    shell, job = context(session, cpus=(0, 1, 2, 3)), context(dict.fromkeys(ours, "1"), cpus=(2,))
    assert texts(shell, job) == []


def test_a_users_own_mpi_setting_is_one():
    assert texts(context({"OMPI_MCA_btl": "self"}), context()) == [
        "Set in your shell but not in the job: OMPI_MCA_btl"
    ]


def test_the_most_relevant_come_first():
    def side(path, env, stack):
        library = SharedLibrary("libmesh.so", path, path and "LD_LIBRARY_PATH")
        command = Program("./heat", "/w/heat", libraries=(library,))
        return context(env, command=command, limits={"stack": stack})

    env = {"LANG": "C", "MESH_DIR": "/m", "LD_LIBRARY_PATH": "/opt/mesh:/opt/x"}
    shell = side("/opt/mesh/libmesh.so", env, UNLIMITED)
    job = side(None, {"LD_LIBRARY_PATH": "/opt/x:/opt/y"}, 8 * MIB)
    assert summarise(differences(shell, job)) == [
        "libmesh.so is /opt/mesh/libmesh.so in your shell, not found in the job",
        "The job's LD_LIBRARY_PATH lacks /opt/mesh; it adds /opt/y",
        "The limit on stack size (ulimit -s) is unlimited in your shell, 8 MiB in the job",
        "Set in your shell but not in the job: MESH_DIR, LANG",
    ]


@pytest.mark.parametrize(
    ("name", "shell", "job", "expected"),
    [
        ("PATH", "/a:/b", "/b:/a", "The job's PATH has /b before /a"),
        ("N", "4", "", 'N is "4" in your shell, "" in the job'),
        ("N", "a\x1b[2J\n", "b", 'N is "a\\x1b[2J\\n" in your shell, "b" in the job'),
        ("API_TOKEN", TOKEN, "abc", "API_TOKEN has another value in the job"),
        ("DB", "pg://me:pw@one/db", "pg://two/db", "DB has another value in the job"),
    ],
)
def test_a_changed_value(name, shell, job, expected):
    assert texts(context({name: shell}), context({name: job})) == [expected]


def test_long_values_are_cut_down_to_where_they_part():
    (text,) = texts(*(context({"FLAGS": "x" * 900 + w + "y" * 900}) for w in ("-O2", "-O3")))
    assert "-O2" in text
    assert "-O3" in text
    assert len(text) < 250


@pytest.mark.parametrize(
    ("name", "shell", "job", "matters"),
    [
        ("memlock", UNLIMITED, 64 * KIB, True),
        ("memlock", 64 * KIB, UNLIMITED, False),
        ("stack", 8 * MIB, UNLIMITED, True),
        ("nofile", 4096, 1024, True),
        ("nproc", 2_000_000, 1_000_000, False),
        ("core", UNLIMITED, 0, False),
    ],
)
def test_which_limits_matter(name, shell, job, matters):
    assert bool(texts(context(limits={name: shell}), context(limits={name: job}))) == matters


def test_another_machine():
    shell = context(glibc="2.36", kernel="6.1.0-9", cpu_flags=("avx2", "avx512f", "vmx"))
    job = context(glibc="2.17", kernel="6.1.0-3", cpu_flags=("avx2",), cpu_model="Old")
    assert texts(shell, job) == [
        "glibc is 2.36 in your shell, 2.17 in the job",
        "The job's CPU (Old) lacks avx512f, which your shell's has",
    ]


def test_what_one_side_does_not_know_is_no_difference():
    known = context(cwd=b"/w", user="ann", glibc="2.36", cpu_flags=("avx2",), groups=(5,))
    assert texts(known, context()) == texts(context(), known) == []


def test_another_interpreter_but_not_another_name_for_the_same():
    def side(path):
        return context(command=Program("./fit.py", "/w/fit.py", "python3", path))

    assert texts(side("/usr/bin/python3"), side("/bin/python3")) == []
    assert texts(side("/conda/bin/python3"), side("/bin/python3")) == [
        "The script's interpreter, python3, is /conda/bin/python3 in your shell, "
        "/bin/python3 in the job"
    ]


def test_a_library_that_the_program_pins_is_not_blamed_on_the_shell():
    shell = context(library_folders=(LibraryFolder("/conda/lib", ("libz.so.1",)),))
    pinned = Program(
        "heat", "/w/heat", libraries=(SharedLibrary("libz.so.1", "/w/libz.so.1", "RPATH"),)
    )
    assert texts(shell, context(programs=(pinned,))) == []


@given(st.text(max_size=120), st.text(max_size=120), st.sampled_from(["ARGS", "MY_PATH"]))
def test_a_secret_inside_another_value_never_shows(before, after, name):
    shell = context({"API_TOKEN": TOKEN, name: before + TOKEN + after}, cwd=TOKEN.encode())
    found = hidden(differences(shell, context({name: before + ":"}, cwd=b"/")), shell)
    assert len(found) == 3
    assert not any(TOKEN[at : at + 8] in repr(found) for at in range(len(TOKEN) - 7))

"""Real MPIs across machines."""

import os

import pytest
from support.machine import build, eventually, is_running, line_of
from support.pool import kill

PROGRAM = r"""
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
static int tidy(MPI_Comm comm, int key, void *value, void *extra) {
    *(int *)value = 1; /* crash */
    return MPI_SUCCESS;
}
static const char *variable(const char *name) { return getenv(name) ? getenv(name) : "-"; }
/* A rank spins while it waits. Linux shares a CPU among sessions first, and then within each. */
static void step_back(void) {
    FILE *session = fopen("/proc/self/autogroup", "w");
    if (session) fputs("10", session), fclose(session);
    nice(10);
}
int main(int argc, char **argv) {
    int rank, size, key;
    char host[64], *what = argc > 1 ? argv[1] : "";
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    gethostname(host, sizeof host);
    /* MPICH's mpiexec fails if the ranks have gone before it has passed on the end of stdin. */
    if (argc == 1 && *variable("PMI_RANK") == '0') getchar();
    printf("rank %d %d %s %s %s %s %d\n", rank, size, host, variable("JOBWISE_NODE"),
           variable("CUDA_VISIBLE_DEVICES"), variable("EXPORTED"),
           access(variable("TMPDIR"), W_OK));
    fflush(stdout);
    MPI_Barrier(MPI_COMM_WORLD);
    if (*what && (rank < size - 1 || !strcmp(what, "hang"))) step_back();
    if (rank == size - 1) {
        if (!strcmp(what, "crash")) tidy(MPI_COMM_SELF, 0, NULL, NULL);
        if (!strcmp(what, "exit")) exit(3);
        if (!strcmp(what, "leave")) exit(0);
        if (!strcmp(what, "abort")) MPI_Abort(MPI_COMM_WORLD, 7);
        if (!strcmp(what, "hang"))
            MPI_Recv(&key, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (!strcmp(what, "eat")) for (;;) memset(malloc(1 << 20), 1, 1 << 20), usleep(1000);
        if (!strcmp(what, "finalize")) {
            MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, tidy, &key, NULL);
            MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
        }
    }
    MPI_Barrier(MPI_COMM_WORLD); /* second */
    MPI_Finalize();
    if (rank == 0 && !strcmp(what, "linger")) sleep(14); /* longer than the grace period */
}
"""

each_mpi = pytest.mark.parametrize("mpi", ["openmpi", "mpich"])


def ranks_in(text):
    return sorted(line.split()[1:] for line in text.splitlines() if line.startswith("rank "))


def three_nodes(cluster, mpi):
    cluster.listen()
    cluster.add("n1", "n2", "n3")
    return build(cluster.folder, "solver.c", PROGRAM, compiler=f"mpicc.{mpi}")


@each_mpi
def test_an_unmodified_mpirun_uses_the_jobs_nodes_and_cards(cluster, mpi):
    cluster.listen()
    for number, name in enumerate(("n1", "n2", "n3")):
        cluster.add(name, options=["--gpus", number])
    build(cluster.folder, "solver.c", PROGRAM, compiler=f"mpicc.{mpi}")
    script = f"export EXPORTED=yes; mpirun.{mpi} ./solver"
    done = cluster("run", "--ranks", 5, "--gpus", 1, "--", "sh", "-c", script, status=0)
    places = [("n1", 0), ("n1", 0), ("n2", 1), ("n2", 1), ("n3", 2)]
    assert ranks_in(done.stdout) == [
        [str(rank), "5", node, node, str(card), "yes", "0"]
        for rank, (node, card) in enumerate(places)
    ]
    assert (cluster.why(1)["cause"], cluster.show(1)["nodes"]) == ("ok", ["n1", "n2", "n3"])
    eventually(
        lambda: not [left for name in ("n1", "n2", "n3") for left in cluster.leftovers(name)]
    )

    done = cluster("run", "--nodes", 3, "--mpi", "--", "./solver", status=0)
    assert [row[2] for row in ranks_in(done.stdout)] == ["n1", "n2", "n3"]


@each_mpi
@pytest.mark.parametrize(
    ("what", "cause"),
    [
        ("crash", "null-dereference"),
        ("finalize", "null-dereference"),
        ("exit", "nonzero-exit"),
        ("leave", "mpi-no-finalize"),
        ("abort", "mpi-abort"),
        ("eat", "out-of-memory"),
    ],
)
def test_a_remote_ranks_failure_is_the_cause(cluster, mpi, what, cause):
    solver = three_nodes(cluster, mpi)
    job = cluster.finish("--nodes", 3, "--memory", "400M", "--", f"mpirun.{mpi}", solver, what)
    why, text = cluster.why(job), cluster("why", job).stdout
    if what == "abort" and "MPI_ABORT" not in cluster("logs", job).stdout.upper():
        # The launcher dropped the message, so the rank is known only if it got to exit.
        assert (why["cause"], why["rank"]) in [(cause, None), ("nonzero-exit", 2)], text
    else:
        assert (why["cause"], why["node"]) == (cause, "n3"), text
        assert why["rank"] == 2 or what == "eat"
    if cause == "null-dereference":
        top = why["frames"][0]
        assert (os.path.basename(top["file"]), top["line"]) == (
            "solver.c",
            line_of(PROGRAM, "/* crash */"),
        )
        assert ("had reached its end" in " ".join(text.split())) == (what == "finalize")
    eventually(
        lambda: not [left for name in ("n1", "n2", "n3") for left in cluster.leftovers(name)]
    )


def test_a_rank_that_works_on_after_the_others_have_ended_is_left_alone(cluster):
    solver = three_nodes(cluster, "mpich")
    cluster("run", "--nodes", 3, "--", "mpirun.mpich", solver, "linger", status=0)
    assert cluster.why(1)["cause"] == "ok"


@each_mpi
def test_a_hang_merges_the_stacks_of_all_nodes(cluster, mpi):
    solver = three_nodes(cluster, mpi)
    expected = {
        "ranks 0-1": f"in MPI_Barrier at solver.c:{line_of(PROGRAM, '/* second */')}",
        "rank 2": f"in MPI_Recv at solver.c:{line_of(PROGRAM, 'MPI_Recv')}",
    }

    def stacks(job):
        return {group["who"]: group["where"] for group in cluster.why(job)["stacks"]}

    job = cluster.submit("--nodes", 3, "--", f"mpirun.{mpi}", solver, "hang")
    eventually(lambda: len(ranks_in(cluster("logs", job).stdout)) == 3)
    eventually(lambda: stacks(job) == expected)
    cluster("cancel", job, status=0)
    limited = cluster.finish("--nodes", 3, "--time", "8s", "--", f"mpirun.{mpi}", solver, "hang")
    assert (stacks(limited), cluster.show(limited)["cause"]) == (expected, "hang")


@each_mpi
def test_the_wrong_launcher_is_named_although_it_exits_with_zero(pool, mpi):
    other = "mpich" if mpi == "openmpi" else "openmpi"
    solver = build(pool.folder, "solver.c", PROGRAM, compiler=f"mpicc.{mpi}")
    pool.start(2)
    assert "--mpi" in pool("run", "--ranks", 2, "--", f"mpirun.{other}", solver).stderr
    assert pool.why(1)["cause"] == pool.show(1)["cause"] == "mpi-mismatch"
    done = pool("run", "--ranks", 2, "--mpi", "--", solver, status=0)
    assert [row[:2] for row in ranks_in(done.stdout)] == [["0", "2"], ["1", "2"]]


def test_too_many_ranks_for_the_job(pool):
    solver = build(pool.folder, "solver.c", PROGRAM, compiler="mpicc.openmpi")
    pool.start(2)
    assert (
        pool.why(pool.finish("--ranks", 2, "--", "mpirun.openmpi", "-np", 5, solver))["cause"]
        == "mpi-slots"
    )


@pytest.mark.parametrize(
    ("header", "shows", "expected"),
    [
        ("#SBATCH -N 2 --ntasks-per-node=2", "echo $SLURM_JOB_NODELIST $SLURM_NTASKS", "n1,n2 4"),
        ("#PBS -l nodes=2:ppn=2\n#PBS -V", "echo $(cat $PBS_NODEFILE)", "n1 n1 n2 n2"),
        ("#$ -pe mpi 4 -V", "echo $(cut -d' ' -f1,2 $PE_HOSTFILE)", "n1 2 n2 2"),
        ('#BSUB -n 4 -R "span[ptile=2]"', "echo $LSB_HOSTS", "n1 n1 n2 n2"),
    ],
)
def test_each_dialects_script_sees_its_nodes_and_mpirun_is_not_misled(
    cluster, header, shows, expected
):
    cluster.listen()
    cluster.add("n1", "n2")
    runs = "".join(
        f"mpirun.{mpi} printenv JOBWISE_NODE | sort | xargs\n" for mpi in ("openmpi", "mpich")
    )
    (cluster.folder / "job.sh").write_text(f"#!/bin/sh\n{header}\n{shows}\n{runs}")
    assert cluster("run", "job.sh", status=0).stdout.splitlines() == [
        expected,
        *["n1 n1 n2 n2"] * 2,
    ]


PARALLEL = """universe = parallel
executable = launch.sh
machine_count = 5
Scheduler = "DedicatedScheduler@hub"
log = job.log
output = {output}
error = job.err
getenv = OMPI_*, TMPDIR
should_transfer_files = YES
transfer_input_files = solver, nodes
when_to_transfer_output = ON_EXIT_OR_EVICT
queue
"""


def five_nodes(cluster, script, output, hosts):
    cluster.listen()
    cluster.add("n1", "n2", "n3", "n4", "n5", cpus=1)
    build(cluster.folder, "solver.c", PROGRAM, compiler="mpicc.openmpi")
    (cluster.folder / "nodes").write_text("".join(f"{host}\n" for host in hosts))
    (cluster.folder / "launch.sh").write_text(f"#!/bin/sh\n{script}\n")
    (cluster.folder / "job.sub").write_text(PARALLEL.format(output=output))


def test_five_slots_fit_on_three_nodes_and_the_job_ends_once(cluster):
    cluster.listen()
    cluster.add("n1", "n2", "n3", cpus=2)
    here = cluster.folder
    (here / "launch.sh").write_text(
        f"#!/bin/sh\necho $_CONDOR_PROCNO of $_CONDOR_NPROCS\necho >> {here}/starts\n"
        "[ $_CONDOR_PROCNO = 0 ] || exec sleep 600\n"
        f'until [ "$(wc -l < {here}/starts)" = 5 ]; do sleep .05; done; exit 3\n'
    )
    for name in ("solver", "nodes"):
        (here / name).touch()
    (here / "job.sub").write_text(PARALLEL.format(output="out.$(Node)"))
    assert cluster.show(cluster.finish("job.sub"))["exit_code"] == 3
    assert [(here / f"out.{n}").read_text() for n in range(5)] == [f"{n} of 5\n" for n in range(5)]
    assert (here / "starts").read_text() == "\n" * 5


def test_each_slot_has_its_own_files_whether_or_not_its_node_sees_the_folder(cluster):
    cluster.listen()
    cluster.add("n1", cpus=2, shares_files=False)
    cluster.add("n2", cpus=2)
    here = cluster.folder
    for n in range(4):
        (here / f"in.{n}").write_text(f"{n}\n")
    (here / "job.sub").write_text(
        'universe = parallel\nmachine_count = 4\n+ParallelShutdownPolicy = "WAIT_FOR_ALL"\n'
        "executable = /bin/sh\narguments = \"-c 'cat in.* > result; cat'\"\n"
        "input = in.$(Node)\noutput = out.$(Node)\ntransfer_input_files = in.$(Node)\n"
        'transfer_output_remaps = "result = result.$(Node)"\nqueue\n'
    )
    cluster("wait", cluster.submit("job.sub"), status=0)
    for name in ("out", "result"):
        assert "".join((here / f"{name}.{n}").read_text() for n in range(4)) == "0\n1\n2\n3\n"
    text = (here / "job.sub").read_text().replace("result.$(Node)", "to.$(Node)/result")
    (here / "job.sub").write_text(text)
    (here / "to.3").touch()  # no folder, for a slot on the second node
    shown = cluster.show(cluster.finish("job.sub"))
    assert (shown["state"], shown["cause"]) == ("failed", "transfer-failed")
    (here / "job.sub").write_text(text.replace("cat in.* > result; cat", "cat nothing >&1 2>&1"))
    told = cluster("why", cluster.finish("job.sub")).stdout
    assert ("out.0" in told, "_condor_stdout" in told) == (True, False)


def test_the_parallel_universe_keeps_its_status_when_the_server_dies_as_it_ends(cluster):
    here = cluster.folder
    script = f"""echo $_CONDOR_PROCNO >> {here}/starts
        [ $_CONDOR_PROCNO = 0 ] || exec sleep 600
        mpirun.openmpi ./solver > result
        echo $$ > {here}/pid; until [ -e {here}/go ]; do sleep 0.05; done; exit 6"""
    five_nodes(cluster, script, "job.$(Node).out", [])
    job = cluster.submit("job.sub")
    pid, server = cluster.pid_from("pid"), cluster.status()["pid"]
    (here / "go").touch()
    eventually(lambda: not is_running(pid))
    kill(server)
    cluster("wait", job, status=1)
    found = cluster.show(job)
    assert (found["state"], found["exit_code"], found["attempts"]) == ("failed", 6, 1)
    assert sorted((here / "starts").read_text().split()) == ["0", "1", "2", "3", "4"]
    assert [row[2] for row in ranks_in((here / "result").read_text())] == [
        "n1",
        "n2",
        "n3",
        "n4",
        "n5",
    ]
    assert "(return value 6)" in (here / "job.log").read_text()


@pytest.mark.parametrize("last_host", ["n5", "elsewhere"])
def test_the_parallel_universe_as_people_really_write_it(cluster, last_host):
    script = "mpirun.openmpi --hostfile nodes -np 5 solver"
    five_nodes(cluster, script, "job.out", ["n1", "n2", "n3", "n4", last_host])
    warnings = " ".join(cluster.json("check", "job.sub")["warnings"])
    assert "Every node runs" in warnings
    assert "host file" in warnings
    assert "$(Node)" in warnings
    job = cluster.finish("job.sub")
    if last_host == "n5":
        assert cluster.show(job)["state"] == "completed"
        assert len(ranks_in((cluster.folder / "job.out").read_text())) >= 5
    else:
        assert (cluster.show(job)["state"], cluster.why(job)["cause"]) == (
            "failed",
            "mpi-launch-failed",
        )
        assert "elsewhere" in cluster("why", job).stdout
    assert cluster.show(job)["attempts"] == 1


def test_mpich_is_ended_when_it_hangs_on_a_host_outside_the_job(cluster):
    solver = three_nodes(cluster, "mpich")
    job = cluster.finish("--nodes", 2, "--", "mpirun.mpich", "-hosts", "n1,n3", "-np", 2, solver)
    assert cluster.why(job)["cause"] == "mpi-launch-failed"
    assert "n3 is not one of this job's nodes: n1, n2" in cluster("logs", job).stdout


def test_a_parallel_job_can_wait_for_all_its_nodes(cluster):
    cluster.listen()
    cluster.add("n1", "n2", cpus=1)
    (cluster.folder / "job.sh").write_text("#!/bin/sh\n[ $1 = 0 ] || sleep 2\ntouch done$1\n")
    (cluster.folder / "job.sh").chmod(0o755)
    (cluster.folder / "job.sub").write_text(
        "universe = parallel\nexecutable = job.sh\narguments = $(Node)\nmachine_count = 2\n"
        '+ParallelShutdownPolicy = "WAIT_FOR_ALL"\nqueue\n'
    )
    cluster("wait", cluster.submit("job.sub"), status=0)
    assert sorted(path.name for path in cluster.folder.glob("done*")) == ["done0", "done1"]


def test_a_script_that_outlives_a_failed_mpirun_is_left_alone_whatever_its_name(cluster):
    solver = three_nodes(cluster, "openmpi")
    script = cluster.folder / "mpirun_all.sh"
    script.write_text(f"#!/bin/sh\nmpirun.openmpi {solver} exit\nsleep 13\n")
    script.chmod(0o755)
    cluster("run", "--nodes", 2, "--", script, status=0)


@each_mpi
def test_two_workers_on_one_machine(pool, mpi):
    solver = build(pool.folder, "solver.c", PROGRAM, compiler=f"mpicc.{mpi}")
    pool.start(0)
    for name in ("a", "b"):
        pool("worker", "start", "--name", name, "--cpus", 2, status=0)
    del pool.env["OMPI_MCA_btl"], pool.env["OMPI_MCA_pml"]
    env = {"OMPI_MCA_btl_tcp_if_include": "lo"}
    done = pool("run", "--ranks", 4, "--mpi", "--", solver, env=env, status=0)
    assert [row[3] for row in ranks_in(done.stdout)] == ["a", "a", "b", "b"]

import pytest
from support.cluster import Cluster
from support.gpus import StandIn
from support.machine import build, eventually, line_of
from support.shims import CRASH, Shell

RANKS = r"""
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
int main(int count, char **words) {
  int rank, size;
  MPI_Init(&count, &words);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  printf("%d of %d is %s on %s\n", rank, size, getenv("SLURM_PROCID"), getenv("JOBWISE_NODE"));
  return MPI_Finalize();
}
"""


def job(pool, directives, body):
    """Submitted as a file, by a user who has no folder of shims."""
    (pool.folder / "job.sh").write_text(f"#!/bin/bash\n#SBATCH -o out {directives}\n{body}\n")
    return pool.submit("job.sh")


def output_of(pool, directives, body):
    pool("wait", job(pool, directives, body))
    lines = (pool.folder / "out").read_text().splitlines()
    # Open MPI warns when its child wins a race with it.
    return [line for line in lines if "plm:rsh: Warning: setpgid" not in line]


@pytest.fixture(scope="module")
def cluster():
    made = Cluster()
    try:
        made.listen()
        made.add("n1", "n2")
        yield made
    finally:
        made.close()


@pytest.mark.parametrize("export", ["ALL", "NONE"])
def test_a_job_file_finds_srun_and_scontrol_without_shims(pool, export):
    pool.start(4)
    body = "srun -l printenv SLURM_NTASKS | sort; scontrol show hostnames | wc -l"
    assert output_of(pool, f"-n2 --export={export}", body) == ["0: 2", "1: 2", "1"]
    assert pool.json("check", "job.sh")["warnings"] == []


def test_streams_and_statuses_of_tasks(pool):
    pool.start(4)
    body = """
        echo data | srun cat
        srun -o 'task-%j.%s-%2t' printenv SLURM_PROCID; cat task-1.1-00 task-1.1-01
        srun -n1 --export=ALL,MESH=fine -D /usr sh -c 'echo $MESH $PWD'
        srun sh -c 'exit $((SLURM_PROCID * 3))'; echo $?
        srun -K sh -c '[ $SLURM_PROCID = 0 ] || exec sleep 600; exit 1' 2>/dev/null; echo $?
        srun -n3 true; srun -n1 no-such 2>/dev/null; echo $?
        srun -n1 yes 2>/dev/null | head -1; srun yes 2>/dev/null | head -1
    """
    lines = output_of(pool, "-n2", body)
    assert lines[:5] == ["data", "data", "0", "1", "fine /usr"]
    assert lines[5].endswith(": task 1: Exited with exit code 3")
    refusal = "Unable to create step for job 1: More processors requested than permitted"
    assert lines[6:] == ["3", "143", f"srun: error: {refusal}", "2", "y", "y"]


def test_steps_wait_for_each_others_cpus(pool):
    pool.start(4)
    body = """
        mkfifo started finish
        srun -n2 sh -c '[ $SLURM_PROCID = 1 ] || { echo > started; cat finish; }' &
        cat started > /dev/null
        srun -n1 -I true 2>&1 | grep -o busy
        srun -n1 --overlap echo overlapping
        srun -n1 -Q echo second > later &
        echo first > finish; wait; cat later
    """
    assert output_of(pool, "-n2", body) == ["busy", "overlapping", "first", "second"]


def test_a_signal_reaches_each_task_once_and_spares_the_script(shell):
    slurm = shell("slurm")
    task = "trap 'echo got' USR1; echo ready; until [ -e stop ]; do sleep 0.1 & wait; done"
    (slurm.folder / "task").write_text(task)
    slurm("sbatch -n2 -o out --wrap 'srun bash task; echo done $?'")
    slurm.until("grep -c ready out", "2")
    slurm("scancel --signal USR1 1")
    slurm.until("grep -c got out", "2")
    slurm("touch stop; jobwise wait 1")
    assert slurm("grep -c got out; tail -1 out") == "2\ndone 0\n"


def test_outside_a_job_srun_and_salloc_ask_for_one(shell):
    slurm = shell("slurm")
    assert slurm("srun -n2 -l cat | sort", input="mesh\n") == "0: mesh\n1: mesh\n"
    done = slurm.run("salloc -n2 sh -c 'srun printenv SLURM_JOB_ID; exit 2'", status=2)
    assert done.stdout == "2\n2\n"
    assert done.stderr == (
        "salloc: Granted job allocation 2\nsalloc: Relinquishing job allocation 2\n"
    )
    build(slurm.folder, "crash.c", CRASH)
    assert "task 0: Segmentation fault" in slurm.run("srun crash", status=139).stderr
    assert slurm.pool.why(3)["cause"] == "null-dereference"
    assert "can never start" in slurm.run("srun -c9 true", status=1).stderr


def test_tasks_spread_over_the_nodes(cluster):
    body = """
        scontrol show hostnames
        echo in | srun -n3 -l sh -c 'echo $(hostname) $SLURM_NODEID $SLURM_LOCALID $(cat)' | sort
        srun -n2 -w n2 hostname
        for step in 1 2; do srun -N1 -n2 sh -c 'touch on-$(hostname)
            until [ -e on-n1 -a -e on-n2 ]; do sleep 0.05; done' & done; wait
        srun -K -n2 sh -c '[ $(hostname) = n1 ] || { touch up; exec sleep 600; }
            until [ -e up ]; do sleep 0.05; done; exit 1' 2>&1
    """
    assert output_of(cluster, "-N2 -n4", body) == [
        *("n1", "n2", "0: n1 0 0 in", "1: n1 0 1 in", "2: n2 1 0 in", "n2", "n2"),
        "srun: error: n1: task 0: Exited with exit code 1",
        "srun: error: n2: task 1: Terminated",
    ]


def test_a_crash_on_another_node_is_recorded(cluster):
    build(cluster.folder, "crash.c", CRASH)
    failed = job(cluster, "-N2", "srun sh -c '[ $SLURM_PROCID = 0 ] || exec ./crash'")
    cluster("wait", failed, status=1)
    why = cluster.why(failed)
    assert (why["cause"], why["node"]) == ("null-dereference", "n2")
    assert why["frames"][0]["line"] == line_of(CRASH, "here")


@pytest.mark.parametrize("compiler", ["mpicc.openmpi", "mpicc.mpich"])
def test_mpi_programs_form_one_world(cluster, compiler):
    build(cluster.folder, "ranks.c", RANKS, compiler=compiler)
    body = "srun -l ./ranks | sort; srun -n1 -w n2 env ./ranks; srun -n2 -o r%t ./ranks; cat r1"
    assert output_of(cluster, "-N2 -n4", body) == [
        *(f"{rank}: {rank} of 4 is {rank} on n{1 + rank // 2}" for rank in range(4)),
        "0 of 1 is 0 on n2",
        "1 of 2 is 1 on n2",
    ]


def test_a_crashed_rank_is_named(cluster):
    source = RANKS.replace("return MPI", "if (rank == 3) *(volatile int *)0 = 1;\n  return MPI")
    build(cluster.folder, "faulty.c", source, compiler="mpicc.openmpi")
    failed = job(cluster, "-N2 -n4", "srun ./faulty")
    cluster("wait", failed, status=1)
    why = cluster.why(failed)
    assert (why["cause"], why["rank"], why["node"]) == ("null-dereference", 3, "n2")


@pytest.mark.parametrize("compiler", ["mpicc.openmpi", "mpicc.mpich"])
def test_mpi_on_one_node_from_outside_a_job(shell, compiler):
    slurm = shell("slurm")
    build(slurm.folder, "ranks.c", RANKS, compiler=compiler)
    assert slurm("srun -n2 ./ranks | sort | cut -d' ' -f1-5") == "0 of 2 is 0\n1 of 2 is 1\n"


def test_listings_name_every_node_of_a_running_job(cluster):
    slurm = Shell(cluster, "slurm")
    number = slurm("sbatch --parsable -N2 -n3 --wrap 'sleep 600'").strip()
    eventually(lambda: slurm(f"squeue -h -j {number} -o '%t %N %D %C'") == "R n[1-2] 2 3\n")
    assert slurm("sinfo -h -o '%N %t %C'") == "n2 mix 1/1/0/2\nn1 alloc 2/0/0/2\n"
    slurm(f"scancel {number}")


def test_tasks_and_steps_get_gpus_of_their_own(pool, tmp_path):
    nvml = StandIn(tmp_path / "nvml", cards=2)
    pool.env |= nvml.env
    pool.start(4)
    body = """
        echo $CUDA_VISIBLE_DEVICES
        srun -l --gpus-per-task=1 printenv CUDA_VISIBLE_DEVICES | sort
        for step in 1 2; do srun -n1 --gres=gpu:1 sh -c 'touch card-$CUDA_VISIBLE_DEVICES
            until [ $(ls card-* | wc -l) = 2 ]; do sleep 0.05; done' & done; wait
        srun --gpus-per-task=2 true
    """
    cards, *lines = output_of(pool, "-n2 --gres=gpu:2", body)
    first, second = cards.split(",")
    assert lines[:2] == [f"0: {first}", f"1: {second}"]
    assert lines[2].endswith("Invalid generic resource (gres) specification")


def test_a_signal_reaches_tasks_on_every_node(cluster):
    slurm = Shell(cluster, "slurm")
    task = "trap 'echo got; exit' USR1; echo ready; while :; do sleep 0.1 & wait; done"
    (slurm.folder / "task").write_text(task)
    signalled = slurm("sbatch --parsable -N2 -o sent --wrap 'srun bash task'").strip()
    slurm.until("grep -c ready sent", "2")
    slurm(f"scancel -s USR1 {signalled}; jobwise wait {signalled}")
    assert slurm("sort sent") == "got\ngot\nready\nready\n"


def test_srun_is_not_blamed_for_its_task_and_bisect_can_run_it(pool):
    pool.start(4)
    failed = job(pool, "-n2 --export=ALL,MESH=bad", """srun sh -c '[ "$MESH" != bad ] || exit 3'""")
    pool("wait", failed, status=1)
    assert "python" not in pool.why(failed)["summary"]
    found = pool.json("bisect", "--yes", failed)["differences"]
    assert [difference["name"] for difference in found] == ["MESH"]

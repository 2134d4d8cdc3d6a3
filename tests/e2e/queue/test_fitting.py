"""A cluster's job file, held against a small pool."""

LARGE = """#!/bin/sh
#SBATCH -N 64 --ntasks-per-node 32 --mem 900T --gres gpu:a100:4 -a 5-500 -o logs/%j.out
echo $SLURM_NTASKS $SLURM_NNODES $SLURM_ARRAY_TASK_ID
true || mpirun -np 2048 solver
"""


def test_check_says_what_can_never_start_and_starts_no_pool(pool):
    (pool.folder / "job.sh").write_text("#!/bin/sh\n#SBATCH -c 999\ntrue\n")
    assert "never start here: it asks for 999 CPUs" in pool("check", "job.sh", status=0).stdout
    assert not pool.home.exists()
    pool.start(999)
    assert "never" not in pool("check", "job.sh", status=0).stdout


def test_requirements_that_no_node_meets(pool):
    pool.start(2)
    for requirements, is_met in (("HAS_SOLVER =?= True", False), ("Cpus > 1", True)):
        text = f"executable = /bin/true\nrequirements = {requirements}\nqueue\n"
        (pool.folder / "job.sub").write_text(text)
        for said in (pool("check", "job.sub").stdout, pool("submit", "job.sub").stderr):
            assert ("no node meets its requirements" in said) != is_met


def test_fit_shrinks_a_file_and_says_how(pool):
    pool.start(3)
    (pool.folder / "job.sh").write_text(LARGE)
    done = pool("run", "--fit", "job.sh", status=0)
    assert done.stdout == "3 1 5\n"
    for words in (
        "1 node instead of 64; 3 ranks instead of 2048",
        "0 GPUs instead of 4",
        "only task 5 of 496",
        "stdout here",
        "Line 4 starts 2048 ranks, and the job now has 3",
    ):
        assert words in " ".join(done.stderr.split())
    assert "for a job file" in pool("run", "--fit", "--", "true").stderr

"""What is particular to real Slurm: its two nodes, srun, and dependencies."""

import os
import re

import pytest
from support.machine import build, eventually, line_of, need
from support.sites import CRASH

pytestmark = pytest.mark.xdist_group("slurm")

WAITS = "echo $$ > pid; while [ ! -e go ]; do sleep 0.1; done"
FOLLOWS = """
#include <glob.h>
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>
int main(int argc, char **argv) {
    int rank, *cell = NULL;
    char records[500];
    glob_t found;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 1) *cell = 1;
    // The mark is there while the crash is given its symbols.
    snprintf(records, sizeof records, "%s/{.*.failing.*,*.step,record-*.json}", argv[1]);
    while (glob(records, GLOB_BRACE, NULL, &found)) usleep(1000);
    MPI_Abort(MPI_COMM_WORLD, 5);
}
"""


def sbatch(site, body, *flags):
    """Run a script with no pool, and give its id and output."""
    site.write("job.sh", f"#!/bin/bash\n{body}\n")
    job = site.native("sbatch", "--parsable", *flags, "job.sh").strip()
    eventually(lambda: not site.has_jobs_at_site())
    return job, site.read(f"slurm-{job}.out")


def test_a_crash_in_an_srun_task_on_the_second_node_needs_no_edit(at_slurm):
    at_slurm.crasher()
    at_slurm.write(
        "job.sh",
        "#!/bin/bash -l\n#SBATCH -N 2 --ntasks-per-node=2\n"
        'echo "$SLURM_JOB_ID $SLURM_JOB_NODELIST"\nsrun -K --cpu-bind none -l ./crash 3 wait\n',
    )
    job = at_slurm.hand_over("job.sh")
    assert at_slurm.ended(job)["nodes"] == ["n1", "n2"]
    told = at_slurm.why(job)
    assert (told["cause"], told["rank"], told["node"]) == ("null-dereference", 3, "n2")
    assert told["frames"][0]["line"] == line_of(CRASH, "here")
    assert not told["also"]
    (output,) = at_slurm.folder.glob("slurm-*.out")
    assert output.read_text().startswith(f"{output.stem.removeprefix('slurm-')} n[1-2]\n")
    assert "task 3: Segmentation fault" in at_slurm("logs", job).stdout


def test_tasks_that_srun_stops_after_one_has_failed_are_not_blamed(at_slurm):
    task = """echo $$ >> pid; [ $SLURM_PROCID = 1 ] || exec sleep 600
        until [ $(wc -l < pid) = 3 ]; do sleep 0.1; done; exit 3"""
    job = at_slurm.hand_over("--ranks", "3", "--", "srun", "-K", "sh", "-c", task)
    at_slurm.ended(job)
    told = at_slurm.why(job)
    assert (told["cause"], told["rank"]) == ("nonzero-exit", 1)
    assert "status 3" in told["summary"]


def test_a_crash_is_named_though_a_peers_abort_kills_the_recorders(at_slurm):
    need("mpicc.mpich")
    build(at_slurm.folder, "follow.c", FOLLOWS, compiler="mpicc.mpich")
    srun, records = ("srun", "--mpi=pmi2"), f"{at_slurm.home}/jobs/*/*/*.ranks"
    job = at_slurm.hand_over("--ranks", "2", "--", *srun, "./follow", records)
    at_slurm.ended(job)
    sbatch(at_slurm, "srun --mpi=pmi2 jobwise record --dir kept -- ./follow kept", "-n2")
    for told in map(at_slurm.why, (job, "kept")):
        assert (told["cause"], told["rank"]) == ("null-dereference", 1)


def test_mpirun_under_slurm_is_recorded_on_both_nodes(at_slurm):
    need("mpirun.mpich")
    at_slurm.write("rank.sh", "#!/bin/sh\n[ $PMI_RANK = 0 ] || exec ./crash\n")
    at_slurm.crasher()
    job = at_slurm.hand_over(
        "--nodes", "2", "--", "mpirun.mpich", "-localhost", "127.0.0.1", "./rank.sh"
    )
    at_slurm.ended(job)
    told = at_slurm.why(job)
    assert (told["cause"], told["rank"], told["node"]) == ("null-dereference", 1, "n2")


def test_dependencies_are_slurms_own(at_slurm):
    first = at_slurm.hand_over("--", "sh", "-c", f"{WAITS}; exit 3")
    dropped = at_slurm.hand_over("--after", first, "--", "touch", "ran")
    anyway = at_slurm.hand_over("--after-any", first, "--", "true")
    listing = at_slurm.native("squeue", "--noheader", "--format=%E")
    assert "afterok:" in listing
    assert "afterany:" in listing
    assert eventually(lambda: "Dependency" in at_slurm.why(anyway)["summary"])
    at_slurm.write("go", "")
    states = [at_slurm.ended(job)["state"] for job in (first, dropped, anyway)]
    assert states == ["failed", "cancelled", "completed"]
    assert not (at_slurm.folder / "ran").exists()


def test_a_held_job_is_taken_back_and_a_rerun_has_only_the_failed_tasks(at_slurm):
    body = "echo {index} >> runs; [ {index} = 2 ] || [ -e mended ]"
    job = at_slurm.hand_over("--site-flags=--begin=now+1hour", "--", "true")
    assert eventually(lambda: "BeginTime" in at_slurm.why(job)["summary"])
    at_slurm("hold", job, status=0)
    eventually(lambda: at_slurm.show(job)["state"] == "held" and not at_slurm.has_jobs_at_site())
    array = at_slurm.hand_over("--array", "1-3", "--", "sh", "-c", body)
    assert at_slurm.ended(array)["counts"] == {"completed": 1, "failed": 2}
    at_slurm.write("mended", "")
    at_slurm("rerun", array, "--failed", status=0)
    assert at_slurm.ended(array)["state"] == "completed"
    assert sorted(at_slurm.read("runs").split()) == ["1", "1", "2", "3", "3"]


def test_a_size_that_slurm_refuses_but_still_lists_is_the_submits_error(at_slurm):
    at_slurm.start(0)
    for option, words in (("--memory=900G", "Memory spec"), ("--array=20000", "MaxArraySize")):
        assert words in at_slurm("submit", "--on", "slurm", option, "--", "true", status=2).stderr


def test_scancel_ends_it_as_cancelled(at_slurm):
    job = at_slurm.hand_over("--", "sh", "-c", WAITS)
    at_slurm.pid_from("pid")
    listing = at_slurm.native("squeue", "--noheader", "--format=%A %Z")
    at_slurm.native("scancel", re.search(rf"(\d+) {at_slurm.root}", listing)[1])
    assert at_slurm.ended(job)["state"] == "cancelled"
    assert "cancelled at Slurm" in at_slurm.why(job)["summary"]


def test_record_under_srun_explains_once_and_leaves_nothing_of_a_healthy_step(at_slurm):
    at_slurm.crasher()
    body = (
        "srun jobwise record -- true; jobwise record -- true; ls -d jobwise-* 2>/dev/null\n"
        "srun -K jobwise record -- ./crash 2 wait"
    )
    job, output = sbatch(at_slurm, body, "-N2", "--ntasks-per-node=2")
    assert not output.startswith("jobwise-")
    assert output.count("The job (crash) failed") == 1
    assert "rank 2 on n2 dereferenced a null pointer" in output
    assert [p.name for p in at_slurm.folder.glob("jobwise-*")] == [f"jobwise-record-slurm-{job}"]
    for target in (f"jobwise-record-slurm-{job}", f"slurm:{job}"):
        told = at_slurm.why(target)
        assert (told["rank"], told["frames"][0]["line"]) == (2, line_of(CRASH, "here"))


def test_a_ticket_joins_the_record_with_slurms_verdict(at_slurm):
    at_slurm.write(
        "job.sh", "#!/bin/sh\nsrun jobwise record -- sh -c 'echo $$ >> pid; exec sleep 600'\n"
    )
    job = at_slurm.native("sbatch", "--parsable", "--hold", "-n2", "job.sh").strip()
    assert "is waiting: Slurm says 'JobHeldUser'" in at_slurm.why(f"slurm:{job}")["summary"]
    at_slurm.native("scontrol", "release", job)
    eventually(lambda: len(at_slurm.await_file("pid").split()) == 2)
    running = f"Slurm job {job} (job.sh) is running", f"Slurm job {job} (job.sh) has been running"
    assert at_slurm.why(f"slurm:{job}")["summary"].startswith(running)
    at_slurm.native("scancel", job)
    eventually(lambda: not at_slurm.has_jobs_at_site())
    told = at_slurm.why(f"slurm:{job}")
    assert told["cause"] == "cancelled"
    assert any(f"jobwise-record-slurm-{job}" in fact for fact in told["evidence"])


def test_a_ticket_covers_an_array_and_says_what_it_could_not_read(at_slurm):
    at_slurm.write(
        "job.sh",
        "#!/bin/sh\n[ $SLURM_ARRAY_TASK_ID != 2 ] || exec ./nosuchprogram\n#SBATCH --mem=1G\n",
    )
    job = at_slurm.native("sbatch", "--parsable", "--array=1-3", "job.sh").strip()
    eventually(lambda: not at_slurm.has_jobs_at_site())
    (at_slurm.folder / f"slurm-{job}_3.out").unlink()
    text = " ".join(at_slurm("why", f"slurm:{job}", status=0).stdout.split())
    assert f"1 of 3 jobs failed: 1 command not found ({job}.2)" in text
    assert f"Could not read {at_slurm.folder}/slurm-{job}_3.out (no such file" in text
    is_disabled = "sacct failed: Slurm accounting storage is disabled" in text
    assert is_disabled == ("POOL_ACCOUNTING" not in os.environ)
    assert "Line 3 of its script: #SBATCH --mem=1G is ignored" in text
    assert at_slurm.why(f"slurm:{job}_1")["cause"] == "ok"
    assert at_slurm.why(f"slurm:{job}.2")["cause"] == "command-not-found"


def test_a_hidden_failure_and_an_unmet_expectation_are_seen_on_the_node(at_slurm):
    at_slurm.write("job.sh", "#!/bin/sh\ncp mesh.h5 result.dat 2> cp.err\nrm cp.err\n")
    job = at_slurm.hand_over("--expect-file", "result.dat", "job.sh")
    assert at_slurm.ended(job)["state"] == "failed"
    told = at_slurm.why(job)
    assert [told["cause"], told["also"][0]["cause"]] == ["missing-file", "expectation-unmet"]
    assert told["evidence"][0].startswith("cp.err:1: ")


def test_a_files_wish_for_nodes_can_be_taken_back(at_slurm):
    at_slurm.write("job.sh", "#!/bin/sh\n#SBATCH -w elsewhere -C rare -x n[1-2]\ntrue\n")
    job = at_slurm.hand_over("--nodelist=any", "--constraint=any", "--exclude=any", "job.sh")
    assert at_slurm.ended(job)["state"] == "completed"


def test_check_allows_for_more_nodes_than_a_file_names(at_slurm):
    at_slurm.start(0)
    for asked, status in (("-w n2 -N 2", 0), ("-w n2 -N 3", 1), ("-w elsewhere -N 2", 1)):
        at_slurm.write("job.sh", f"#!/bin/sh\n#SBATCH {asked}\ntrue\n")
        at_slurm("check", "--on", "slurm", "job.sh", status=status)

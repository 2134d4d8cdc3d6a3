"""Each kind of waste, from a real program."""

import sys

from support.gpus import StandIn
from support.machine import build, need
from support.running import MELT, RANKS, TORCH_PYTHON, reading_from_a_silent_server

# Until it has had so much CPU time, so that a busy machine changes nothing.
BUSY = "import time\nx = b'x' * (400 << 20)\nwhile time.process_time() < 3: pass"


def assessed(pool, *words):
    found = pool.json("efficiency", pool.finish(*words))
    return [reason["kind"] for reason in found["reasons"]], found


def test_one_thread_on_many_cpus_ends_with_the_request_for_next_time(pool):
    pool.start(8)
    asked = "--cpus", 8, "--memory", "2G", "--time", "10h"
    kinds, found = assessed(pool, *asked, "--", sys.executable, "-c", BUSY)
    assert kinds == ["one-thread", "spare-memory", "spare-time"]
    assert found["flags"] == "--cpus 1 --memory 500M --time 60s"
    assert pool("efficiency", 1).stdout.endswith(f"Next time: {found['flags']}\n")
    assert [one["job"] for one in pool.json("efficiency", "--since", "1h")] == ["1"]


def test_a_sweeps_request_fits_every_task_and_is_in_its_files_dialect(pool):
    need("xz")
    pool.start(8)
    script = "#!/bin/sh\n#SBATCH -c 4 --mem=2G -a 1,6\n"
    (pool.folder / "pack.sh").write_text(
        script + "timeout 4 xz -T1 -$SLURM_ARRAY_TASK_ID < /dev/urandom > /dev/null || true\n"
    )
    kinds, found = assessed(pool, "pack.sh")
    assert (kinds[0], found["runs"]) == ("one-thread", 2)
    assert found["peak_memory_bytes"] == pool.show("1.6")["peak_memory_bytes"]
    assert all(line.startswith("#SBATCH --") for line in found["directives"])
    assert f"#SBATCH --mem={found['request']['memory_bytes'] >> 20}M" in found["directives"]


def test_ranks_that_wait_for_one_although_every_cpu_is_busy(pool):
    pool.start(2)
    program = build(pool.folder, "ranks.c", RANKS, compiler="mpicc.openmpi")
    kinds, found = assessed(pool, "--ranks", 2, "--", "mpirun.openmpi", program, "computes", 8)
    assert (kinds[0], found["request"]["ranks"]) == ("waiting-ranks", 1)
    assert "waiting for rank 0" in found["reasons"][0]["text"]


def test_lammps_with_all_its_atoms_on_one_rank(pool):
    need("lmp")
    pool.start(2)
    lopsided = MELT.replace(
        "create_box 1 box", "region all block -1 60 0 10 0 10\ncreate_box 1 all"
    )
    lopsided = lopsided.replace("create_atoms 1 box", "create_atoms 1 region box")
    (pool.folder / "melt").write_text(
        lopsided.replace("3.0", "0.1").replace("thermo 10", "timer timeout 10 every 10")
    )
    words = "mpirun.openmpi", "lmp", "-in", "melt", "-var", "steps", 10**8
    kinds, found = assessed(pool, "--ranks", 2, "--", *words)
    # On a busy machine each also waits for the other to be given a CPU.
    assert kinds[0] in ("waiting-ranks", "communication")
    assert found["request"]["ranks"] == 1


def test_too_many_threads(pool):
    need("xz")
    script = "timeout 4 xz -T8 -6 --block-size=1MiB < /dev/urandom > /dev/null || true"
    kinds, found = assessed(pool, "--", "sh", "-c", script)
    assert kinds == ["too-many-threads"]
    assert found["reasons"][0]["text"].startswith("xz ran")


def test_waiting_for_a_file_server(pool):
    """One that does not answer, since a disk may be as fast as memory."""
    kinds, found = assessed(pool, "--", *reading_from_a_silent_server(pool, "timeout -s KILL 4"))
    assert kinds[0] == "io-wait"
    assert found["reasons"][0]["text"].startswith("cat waited")


def test_a_card_that_is_never_used(pool):
    """PyTorch's CPU build, with the stand-in for NVIDIA's library."""
    need(TORCH_PYTHON)
    pool.env |= StandIn(pool.root / "nvml", cards=1).env
    code = "import time, torch\nwhile time.process_time() < 3: torch.rand(99, 99).inverse()"
    kinds, found = assessed(pool, "--gpus", 1, "--", TORCH_PYTHON, "-c", code)
    assert "idle-gpu" in kinds
    assert "--gpus 0" in found["flags"]


def test_a_record_has_no_request_and_a_short_job_no_verdict(pool):
    pool("record", "--dir", "rec", "--", sys.executable, "-c", BUSY, status=0)
    assert pool.json("efficiency", "rec")["flags"] == "--cpus 1 --memory 500M --time 60s"
    assert "too short" in pool("efficiency", pool.finish("--", "true"), status=0).stdout

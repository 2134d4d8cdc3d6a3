"""Progress and the time left, from real programs. benchmarks/progress_quality.py says how well."""

import re

import pytest
from support.machine import eventually, need
from support.running import BAR, MELT, TORCH_PYTHON, TRAIN

PROGRAMS = {
    "LAMMPS": (("sh", "-c", "lmp -in melt -var steps 9000000 > lmp.out"), "step", 9000100),
    "PyTorch": ((TORCH_PYTHON, "train.py", 9000), "epoch", 9000),
    "tqdm": ((TORCH_PYTHON, "bar.py", 900000), "Hashing", 900000),
}


def estimate(pool, job):
    return eventually(lambda: (seen := pool.show(job)["progress"]) and seen["remaining_s"] and seen)


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_job_that_will_not_make_its_limit_is_marked_and_told_what_would_do(pool, name):
    need("lmp", TORCH_PYTHON)
    for file, text in {"melt": MELT, "train.py": TRAIN, "bar.py": BAR}.items():
        (pool.folder / file).write_text(text)
    words, unit, total = PROGRAMS[name]
    job = pool.submit("--time", "5m", "--", *words)
    assert estimate(pool, job).items() >= {"unit": unit, "total": total}.items()
    for command in ("list", "top"):
        assert "left, will not make its time limit" in pool(command).stdout
    assert f"`jobwise update {job} --time " in pool.why(job)["advice"][0]
    pool("update", job, "--time", "1s", status=0)
    pool("wait", job)
    found = pool.why(job)
    assert (found["cause"], found["progress"]["total"]) == ("time-limit", total)
    assert re.fullmatch(r"At that pace `--time \d+[mh]` would do.", found["advice"][0])


def test_a_signature_adds_a_programs_own_counter(pool):
    (folder := pool.root / ".config/jobwise/signatures").mkdir(parents=True)
    (folder / "tide.toml").write_text(
        '[[signature]]\nid = "tide-day"\nrole = "progress"\nsubject = "day"\ntext = "tide at"\n'
        "pattern = 'at (?P<done>\\d+) to (?P<total>\\d+)'\nexample = 'tide at 3 to 365'\n"
    )
    job = pool.submit(
        "--", "sh", "-c", "for n in $(seq 999); do echo tide at $n to 999; sleep .3; done"
    )
    assert estimate(pool, job)["total"] == 999
    assert "Progress: day " in pool("signatures", "--on", f"jobwise-{job}.out", status=0).stdout


def test_a_log_that_timed_out_says_how_far_it_got(pool):
    end = (
        "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-01T00:00:00 DUE TO TIME LIMIT ***"
    )
    (pool.folder / "log").write_text("".join(f"Epoch {n}/100\n" for n in range(1, 41)) + end)
    found = pool.why("log")
    assert found["progress"] == {"done": 40, "total": 100, "unit": "epoch", "remaining_s": None}
    assert found["advice"] == ["At that pace it needs about 2.5 times as long."]

from datetime import datetime

import pytest
from support.jobfiles import read

from jobwise.dialects.placing import parse_begin
from jobwise.model.units import GIB

NOW = datetime(2026, 3, 10, 17, 30).timestamp()


@pytest.mark.parametrize(
    ("text", "then"),
    [
        ("18:00", "2026-03-10T18:00"),
        ("noon", "2026-03-11T12:00"),
        ("6pm", "2026-03-10T18:00"),
        ("tomorrow", "2026-03-11T00:00"),
        ("now+2hours", "2026-03-10T19:30"),
        ("now+60", "2026-03-10T17:31"),
        ("+90m", "2026-03-10T19:00"),
        ("04/01/26", "2026-04-01T00:00"),
    ],
)
def test_a_time_to_begin(text, then):
    assert parse_begin(text, NOW) == datetime.fromisoformat(then).timestamp()


@pytest.mark.parametrize(
    "directive",
    [
        "#SBATCH --begin=2026-04-01T08:05",
        "#PBS -a 202604010805",
        "#$ -a 202604010805",
        "#BSUB -b 2026:4:1:8:05",
    ],
)
def test_every_dialect_can_defer(directive):
    spec = read(f"#!/bin/sh\n{directive}\ntrue\n").accepted()
    assert spec.begins_at == datetime(2026, 4, 1, 8, 5).timestamp()


@pytest.mark.parametrize(
    ("directive", "asked"),
    [
        ("#SBATCH -w n[1-2] -x n3", {"only_on": ("n1", "n2"), "never_on": ("n3",)}),
        ("#SBATCH -w n[1-3]", {"nodes": 3}),
        ("#SBATCH -w n[1-3] -N 1", {"nodes": 1}),
        ("#SBATCH -C 'a&(B|c)'", {"features": (("a",), ("B", "c"))}),
        ("#SBATCH --gres=gpu:a100:2", {"gpus": 2, "gpu_type": "a100"}),
        ("#PBS -l nodes=1:ppn=2:fast", {"features": (("fast",),)}),
        ("#$ -l h=n1", {"only_on": ("n1",)}),
        ("#BSUB -m 'n1 n2'", {"only_on": ("n1", "n2")}),
        ("#BSUB -gpu num=1:gmem=10G", {"gpu_memory": 10 * GIB}),
    ],
)
def test_every_dialect_can_say_where(directive, asked):
    wanted = read(f"#!/bin/sh\n{directive}\ntrue\n").accepted().resources
    assert {name: getattr(wanted, name) for name in asked} == asked

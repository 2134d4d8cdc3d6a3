import re
from datetime import datetime

import classad2
import pytest
from support.jobfiles import read

from jobwise.dialects.placing import parse_begin
from jobwise.dialects.write import convert
from jobwise.model.errors import InvalidRequest
from jobwise.model.job.gpu import is_of_type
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
        ("040126", "2026-04-01T00:00"),
        ("03/01", "2027-03-01T00:00"),
        ("04/01/26-10:00", "2026-04-01T10:00"),
        ("noon tomorrow", "2026-03-11T12:00"),
        ("tomorrowT18:00", "2026-03-11T18:00"),
        ("2026-04-01T4:00", "2026-04-01T04:00"),
        ("now + 1 hour", "2026-03-10T18:30"),
    ],
)
def test_a_time_to_begin(text, then):
    assert parse_begin(text, NOW) == datetime.fromisoformat(then).timestamp()


@pytest.mark.parametrize("text", ["25pm", "14am"])
def test_an_hour_that_no_clock_has_is_refused(text):
    with pytest.raises(InvalidRequest, match="is not a time"):
        parse_begin(text, NOW)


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
        ("#SBATCH -w n1 -N 2", {"only_on": (), "including": ("n1",), "nodes": 2}),
        ("#SBATCH -w n1,n2 -N 1-3", {"only_on": ("n1", "n2"), "nodes": 2}),
        ("#SBATCH -w n1 -N 2 -n 1", {"only_on": ("n1",), "including": (), "nodes": 1}),
        ("#SBATCH -w n1,n2 -n 9", {"including": ("n1", "n2"), "nodes": None}),
        ("#SBATCH -w n1,n2 -n 4 --gpus 4", {"nodes": 2, "gpus": 2}),
        ("#SBATCH -w n1 -n 8 --ntasks-per-node 4", {"including": ("n1",), "nodes": 2}),
        ("#SBATCH -w n1,n2 -n 8 --mincpus 2", {"nodes": 2}),
        ("#SBATCH -w n1 --gpus 4 --gpus-per-node 2", {"including": ("n1",), "nodes": 2}),
        ("#SBATCH -w n1,n2 -n 4 --gpus 2 --gpus-per-node 2", {"nodes": 2}),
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


@pytest.mark.parametrize(
    ("line", "field", "value"),
    [
        ("#PBS -l host=n1", "only_on", ("n1",)),
        ("#PBS -l feature=fast:a|b", "features", (("fast",), ("a", "b"))),
        ("#PBS -l select=1:ngpus=1:gpu_model=t4", "gpu_type", "t4"),
        ("#$ -q all.q@n1,all.q@n2", "only_on", ("n1", "n2")),
        ("#$ -q all.q@@gpus", "only_on", ()),
        ("#BSUB -R \"select[hname!='n2' && mem>9]\"", "never_on", ("n2",)),
        ("#BSUB -R 'select[fast && model == Gold6226]'", "features", (("fast",), ("Gold6226",))),
        ("#$ -l fast", "features", (("fast",),)),
        ("#$ -soft -q all.q@n1", "only_on", ()),
        ("#$ -l h=!n1&!(n2|n3)", "never_on", ("n1", "n2", "n3")),
        ("#BSUB -R 'select[((hname!=a) && (hname!=b)) && (mem>9 || x)]'", "never_on", ("a", "b")),
        ("#BSUB -R 'select[hname==a || hname==b]'", "only_on", ("a", "b")),
        ("#BSUB -R 'select[(a || b) && c]'", "features", (("a", "b"), ("c",))),
        ("#BSUB -R 'select[a || b && c]'", "features", ()),
        ("#BSUB -R 'select[!(a && b)]'", "features", ()),
        ("#SBATCH -w n1,n1", "only_on", ("n1",)),
    ],
)
def test_other_ways_to_say_where(line, field, value):
    assert getattr(read(f"{line}\ndate\n").accepted().resources, field) == value


def test_slurm_takes_lists_of_nodes_from_files(tmp_path):
    (hosts := tmp_path / "hosts").write_text("# slow\nn[1-2] slots=2\nn1*2,big\nn2:4\n")
    for flag, field in (("-x", "never_on"), ("-w", "only_on"), ("-F", "only_on")):
        wanted = read(f"#SBATCH {flag} {hosts}\ndate\n").accepted().resources
        assert getattr(wanted, field) == ("n1", "n2", "big")
    hosts.write_text("# none\n")
    empty = read(f"#SBATCH -F {hosts}\ndate\n")
    assert "is empty" in empty.submitted_with({}).errors[0].message
    assert "is empty" in empty.submitted_with({"on": "slurm"}).warnings[0].message
    assert not read(f"#SBATCH -x {hosts}\ndate\n").problems


@pytest.mark.parametrize(
    ("flags", "only_on", "never_on", "errors"),
    [
        ("-F gone -w n1", ("n1",), (), 0),
        ("-x ./gone -x n2", (), ("n2",), 0),
        ("-w n1 -F gone", (), (), 1),
        ("-x ./gone -w n1", ("n1",), (), 1),
    ],
)
def test_only_the_last_list_of_nodes_has_to_be_there(flags, only_on, never_on, errors):
    file = read(f"#SBATCH {flags}\ndate\n").submitted_with({})
    wanted = file.spec.resources
    assert (wanted.only_on, wanted.never_on, len(file.errors)) == (only_on, never_on, errors)


def test_a_type_of_gpu_may_have_lost_its_spaces_but_is_not_mixed():
    assert is_of_type("Tesla T4", "TeslaT4")
    assert is_of_type("NVIDIA A100-SXM4-40GB", "NVIDIAA100_SXM4_40GB")
    assert not is_of_type("NVIDIA A100-SXM4-40GB", "NVIDIAA10")
    assert "several types" in read("#SBATCH --gres=gpu:t4:1,gpu:a100:1\ndate").errors[0].message


def test_convert_says_what_becomes_of_a_kind_of_gpu_and_a_place():
    script = read("#!/bin/sh\n#SBATCH --gres=gpu:a100:2 -w n1 -x n2 -C big --begin=noon\ndate\n")
    losses = " ".join(convert(script, "htcondor").losses)
    for lost in ("--nodelist", "--exclude", "--constraint", "--begin"):
        assert losses.count(f"HTCondor cannot express {lost}.") == 1
    named = 'shell = date\nrequest_gpus = 1\nrequire_gpus = DeviceName == "Tesla T4"\nqueue\n'
    assert "keeps its name" in " ".join(convert(read(named, path="j.sub"), "slurm").losses)


@pytest.mark.parametrize(
    "kind",
    ["a10", "a100", "rtx3090", "a100_80gb", "TeslaT4", "rtxa6000", "NVIDIAA100_SXM4_80GB", "h200"],
)
def test_htcondor_is_asked_for_the_cards_that_a_pool_would_give(kind):
    script = read(f"#!/bin/sh\n#BSUB -gpu num=1:gmodel={kind}:gmem=10G\ndate\n")
    text = convert(script, "htcondor").text.decode()
    (wanted,) = re.findall("require_gpus = (.*)", text)
    again = read(text, path="j.sub").accepted().resources
    assert again.gpu_memory == 10 * GIB
    names = "NVIDIA A10", "NVIDIA A100-SXM4-80GB", "GeForce RTX 3090", "Tesla T4"
    for name in (*names, "NVIDIA RTX A6000", "NVIDIA H200", "NVIDIA GH200 480GB"):
        for size in (8000, 16000):
            card = classad2.ClassAd({"DeviceName": name, "GlobalMemoryMb": size})
            assert classad2.ExprTree(wanted).eval(card) == (is_of_type(name, kind) and size > 10240)
        assert is_of_type(name, again.gpu_type) == is_of_type(name, kind)

import re

import msgspec
import pytest
from support.jobfiles import CASES, EXPECTED, read

from jobwise.dialects.write import convert
from jobwise.model.job.jobfile import DIALECTS
from jobwise.render.check import check_json

each_case = pytest.mark.parametrize("case", EXPECTED, ids=lambda case: case["file"])
SAVED_AS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "tabs": lambda text: re.sub(r"(?m)^(#SBATCH|#PBS|#BSUB|#\$|\w+ +=) ", "\\1\t", text),
    "upper-case units": lambda text: re.sub(r"(?<=\d)(gb|mb|g)\b", lambda m: m[0].upper(), text),
    "accents": lambda text: text.replace("\n", "\n# Größe, café, \udce9t\udce9\n", 1),
    "no final newline": str.rstrip,
    "trailing spaces": lambda text: re.sub(r"(?<!\\)\n", "  \n", text),
}


def text_of(case):
    return (CASES / case["file"]).read_text().lstrip("\ufeff")


@each_case
def test_a_sample_reads_as_labelled(case):
    result = check_json(read((CASES / case["file"]).read_bytes()))
    assert result["errors"] == []
    assert {key: result[key] for key in case if key != "file"} | {"file": case["file"]} == case


@each_case
def test_the_way_a_file_is_saved_does_not_change_the_job(case):
    def job(text):
        spec = read(text).accepted()
        condor = spec.condor and msgspec.structs.replace(spec.condor, batches=())
        interpreter = spec.script and spec.script.interpreter
        assert not spec.script or not re.search(b"\r|^\xef", spec.script.text)
        return msgspec.structs.replace(spec, script=None, condor=condor), interpreter

    clean = job(text_of(case))
    for name, change in SAVED_AS.items():
        assert job(change(text_of(case))) == clean, name


@each_case
@pytest.mark.parametrize("target", DIALECTS)
def test_a_converted_sample_asks_for_the_same(case, target):
    original = read(text_of(case))
    written = convert(original, target)
    before, after = check_json(original), check_json(read(written.text))
    assert (after["dialect"], after["errors"]) == (target, [])
    for key in ("tasks", "total_cpus", "time_limit_s", "gpus_per_node"):
        assert after[key] == before[key], key
    if before["memory_mib_per_node"] and after["nodes"]:
        assert (
            0 <= after["memory_mib_per_node"] - before["memory_mib_per_node"] < after["total_cpus"]
        )


def test_a_header_that_asks_for_nothing_gives_way():
    assert read("#!/bin/sh\n#$ -S /bin/bash\n#SBATCH --mem=2G\ndate\n").spec.dialect == "slurm"

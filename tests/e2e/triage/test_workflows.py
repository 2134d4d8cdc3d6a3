"""Real runs of Snakemake, submitit, Hydra and Cromwell, each with a failing step."""

import json
import subprocess
from pathlib import Path

import pytest
from support import CHECKOUT
from support.machine import need, need_root

CLIENTS, CROMWELL = Path("/opt/jobwise-clients/bin"), Path("/opt/jobwise-cromwell/bin")
SNAKEFILE = """
rule all:
    input: expand("{sample}.bam", sample=["liver", "kidney", "lung"]), "plot.png", "table.csv"
rule align:
    output: "{sample}.bam"
    log: "logs/{sample}.log"
    shell: "sh align.sh {wildcards.sample} > {log} 2>&1 && touch {output}"
rule plot:
    output: "plot.png"
    shell: "plotter > {output}"
rule table:
    output: "table.csv"
    shell: "true"
"""
ALIGN = '[ $1 = liver -o -e mended ] || { echo "[E::hts_open] truncated file $1.fq"; exit 1; }'
SUBMITIT = """
import os, submitit
def fit(name, lr):
    if name == "kidney": raise ValueError(f"no reads in {name}")
    if name == "lung": open("/nowhere/lung.csv")
executor = submitit.LocalExecutor("logs/%j")
for job in [executor.submit(fit, name, lr=0.5) for name in ("liver", "kidney", "lung")]:
    job.exception()
"""
HYDRA = """
import hydra, logging
@hydra.main(version_base=None)
def main(config):
    logging.info("starting")
    if config.lr > 1: raise FloatingPointError("the loss is too large")
    logging.info("trained")
main()
"""
WDL = """version 1.0
task align {
  input { File reads  File genome }
  command <<< sh ~{genome} $(basename ~{reads} .fq) >&2 >>>
}
workflow variants {
  input { Array[File] samples  File genome }
  scatter (one in samples) { call align { input: reads = one, genome = genome } }
}
"""


def run(pool, line, **files):
    """With no network but loopback."""
    need(CLIENTS / "snakemake", "unshare", "ip")
    need_root()
    for name, text in files.items():
        (pool.folder / name.replace("_", ".")).write_text(text)
    env = pool.env | {"PATH": f"{CLIENTS}:{CROMWELL}:{pool.env['PATH']}:/usr/sbin"}
    command = [CHECKOUT / "tests/pools/isolated", "sh", "-c", line]
    return subprocess.run(command, cwd=pool.folder, env=env, capture_output=True, text=True)


def test_snakemake(pool):
    run(
        pool, "snakemake -c1 -k --latency-wait 0 > screen 2>&1", Snakefile=SNAKEFILE, align_sh=ALIGN
    )
    for target in (".", *pool.folder.glob(".snakemake/log/*"), "screen"):
        groups = {group["jobs"][0].split()[0]: group for group in pool.why(target)["groups"]}
        assert {name: group["cause"] for name, group in groups.items()} == {
            "align": "corrupt-file",
            "plot": "command-not-found",
            "table": "missing-file",
        }
        assert sorted(groups["align"]["jobs"]) == ["align (sample=kidney)", "align (sample=lung)"]
        assert groups["align"]["evidence"][0].startswith("logs/")
    assert "plotter" in groups["plot"]["summary"]
    assert "has no `log:`" in pool("why", ".").stdout
    assert run(pool, groups["align"]["rerun"], mended="").returncode == 0
    assert pool.why(".")["summary"] == "Snakemake: all 2 tasks completed."


def test_submitit(pool):
    run(pool, "python go.py", go_py=SUBMITIT)
    found = pool.why("logs")
    assert found["summary"].startswith("submitit: 2 of 3 tasks failed")
    summaries = {group["cause"]: group["summary"] for group in found["groups"]}
    assert "fit(kidney, lr=0.5)" in summaries["uncaught-exception"]
    assert "fit(lung, lr=0.5)" in summaries["missing-file"]


def test_hydra_whose_failure_submitit_logs_as_a_success(pool):
    sweep = "python train.py -m +lr=0.1,5 hydra.sweep.dir="
    run(pool, f"{sweep}a hydra/launcher=submitit_local; {sweep}b", train_py=HYDRA)
    (group,) = pool.why("a")["groups"]
    assert group["summary"].startswith("Run 1 (+lr=5) failed")
    assert group["evidence"][0].endswith("FloatingPointError: the loss is too large")
    assert group["rerun"] == "python train.py +lr=5"
    assert "where others go on: Run 1 (+lr=5)." in pool.why("b")["evidence"][0]


@pytest.mark.timeout(400)
def test_cromwell(pool):
    need(CROMWELL / "cromwell")
    inputs = {"variants.samples": ["liver.fq", "kidney.fq"], "variants.genome": "align.sh"}
    files = {"w_wdl": WDL, "in_json": json.dumps(inputs), "liver_fq": "", "kidney_fq": ""}
    run(pool, "cromwell run w.wdl -i in.json > run.log", align_sh=ALIGN, **files)
    for target in (".", "run.log", "cromwell-executions/variants"):
        (group,) = pool.why(target)["groups"]
        assert group["summary"].startswith("Call align (shard 1, kidney.fq) failed")
        assert "shard-1/execution/stderr:1: [E::hts_open] truncated" in group["evidence"][0]

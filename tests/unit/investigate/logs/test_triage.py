"""Trees of logs."""

import gzip
import os

import pytest
from support.many_logs import REASONS, write_logs

from jobwise import explain
from jobwise.investigate.logs import sorting
from jobwise.render.explanation import explanation_text

DONE, LOST = "Finished successfully\n", "ERROR: Lost atoms: original 9 current 2\n"
RAISED = 'Traceback (most recent call last):\n  File "a.py", line 3, in <module>\nKeyError: 1\n'


@pytest.fixture
def tree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def explained(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return explain(".")

    return explained


@pytest.mark.parametrize("jobs", [40, 800])
def test_eight_reasons_are_eight_groups_on_one_screen(tmp_path, jobs):
    members = write_logs(tmp_path, jobs, failing=1 if jobs < 100 else 0.5)
    found = explain(tmp_path)
    expected = {(cause, frozenset(ids)) for (cause, _), ids in zip(REASONS, members, strict=True)}
    assert {(group.cause, frozenset(group.jobs)) for group in found.groups} == expected
    assert f" of {jobs} jobs failed, for 8 reasons" in found.summary
    assert len(explanation_text(found).splitlines()) <= 24


@pytest.mark.parametrize(
    "pair",
    [
        ("{}.out", "{}.err"),
        ("out/{}.out", "err/{}.err"),
        ("{}_stdout.txt", "{}_stderr.txt"),
        ("{}/stdout", "{}/stderr"),
        ("{}/run.log", "{}/job.err"),
    ],
)
def test_a_jobs_two_streams_are_one_job(tree, pair):
    files = {pair[0].format(name): "step 1\n" for name in ("liver", "lung", "skin")}
    found = tree(files | {pair[1].format("lung"): RAISED, pair[1].format("skin"): ""})
    assert found.summary.startswith("1 of 3 jobs failed")


def test_a_folder_of_one_job_is_read_as_one_with_the_programs_own_files(tree):
    found = tree({"slurm-12.out": "starting\n", "OUTPUT": LOST, "em.log": "ok\n", "job.sh": RAISED})
    assert found.summary.startswith("Job 12 failed: it became numerically unstable")


def test_a_schedulers_log_of_many_jobs_is_joined_with_their_outputs(tree):
    ended = "005 (7.{0:03}.000) 01/02 03:04:05 Job terminated.\n"
    ended += "\t(1) Normal termination (return value {0})\n...\n"
    found = tree(
        {"all.log": ended.format(0) + ended.format(1), "j.7.0.out": "a\n", "j.7.1.err": RAISED}
    )
    assert found.summary == "1 of 2 jobs failed: 1 uncaught exception (7.1)."


def test_environments_and_hidden_folders_are_no_jobs(tree):
    files = {"env/pyvenv.cfg": "", "env/a.log": LOST, ".cache/b.log": LOST, "data/x.dat": LOST}
    found = tree(files | {"a.log": DONE, "b.log": DONE})
    assert (found.cause, found.notes) == ("ok", ("Left out 1 file not named like a log.",))


def test_what_an_outline_leaves_out_does_not_merge_two_reasons(tree, monkeypatch):
    monkeypatch.setattr(sorting, "FEW", 0)
    texts = [
        *(
            f"./a: error while loading shared libraries: lib{x}.so.1:"
            " cannot open shared object file: No such file or directory\n"
            for x in "xy"
        ),
        *(f"ModuleNotFoundError: No module named '{name}'\n" for name in ("torch", "scipy")),
        *(f"srun: error: n1: task 0: Exited with exit code {status}\n" for status in (1, 3)),
        *(RAISED.replace("3", line) for line in ("3", "4")),
    ]
    files = {f"slurm-{n}.out": text for n, text in enumerate(texts * 2)}
    found = tree(files | {"slurm-99.out.gz": gzip.compress(texts[0].encode())})
    assert sorted(group.count for group in found.groups) == [2] * 7 + [3]


def test_a_group_has_its_parameter_its_node_and_its_command(tree, tmp_path):
    files = {"sweep.sh": "#!/bin/sh\n#SBATCH --array=1-24\n"}
    for n in range(1, 25):
        node, lr = ("n9", 0.1) if n > 20 else (f"n{n % 3}", 5 if n in (2, 3, 4, 9) else 0.1)
        end = RAISED if n > 20 else LOST if lr == 5 else DONE
        files[f"logs/slurm-77_{n}.out"] = f"Running on {node}\nNamespace(lr={lr})\n{end}"
    found = tree(files)
    by_cause = {group.cause: group for group in found.groups}
    unstable, raised = by_cause["numerical-instability"], by_cause["uncaught-exception"]
    assert unstable.shared == ("All 4 failures have lr=5, and no job with it completed.",)
    assert unstable.rerun == "sbatch --array=2-4,9 sweep.sh"
    assert raised.shared == ("All ran on n9, as did 0 of the 16 that did not fail.",)
    assert found.bad_nodes == ("n9",)
    assert "--exclude=n9" in found.advice[0]


def test_a_group_has_the_time_of_an_outage(tree, tmp_path):
    tree({f"slurm-{n}.out": RAISED if 10 <= n < 15 else DONE for n in range(30)})
    for n in range(30):
        os.utime(tmp_path / f"slurm-{n}.out", (1e9 + 600 * n,) * 2)
    assert explain(".").groups[0].shared[0].startswith("All ended between Sep")

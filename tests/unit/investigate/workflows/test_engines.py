"""Nextflow's and Cromwell's files, written here after the form of real ones."""

import os
import pickle

import pytest

from jobwise import explain
from jobwise.investigate.workflows.pickles import read_pickle

AT = "Jul-11 19:11:50.097"
HASH = "0" * 30
COMPLETED = (
    AT + " [Task monitor] DEBUG n.processor.TaskPollingMonitor - Task completed > TaskHandler["
    "jobId: 9; id: 2; name: {}; status: COMPLETED; exit: {}; error: -; workDir: /gone/work/{}/"
    + HASH
    + " started: 1; exited: 2026-01-01T00:00:00Z; ]\n"
)
REPORT = f"""{AT} [monitor] ERROR n.p.TaskProcessor - Error executing process > 'ALIGN (kidney)'

Caused by:
  {{}}

Command executed:

  echo "ERROR: out of memory" > never

Command exit status:
  {{}}

Command output:
  (empty)

Command error:
  {{}}

Work dir:
  /gone/work/bb/{HASH}

Tip: view the complete command output
{AT} [main] DEBUG nextflow.Session - Session aborted -- Cause: it failed
"""
START = f"{AT} [main] DEBUG nextflow.cli.Launcher - $> nextflow run main.nf --reads 'a b'\n"
EXITED = "Process `ALIGN (kidney)` terminated with an error exit status (1)"
CUT = "[E::bgzf_read] Read block operation failed: truncated file"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, text):
    os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
    with open(name, "w") as file:
        file.write(text)


def work(prefix, name, status, said):
    files = {
        ".command.run": f"# NEXTFLOW TASK: {name}\n",
        ".exitcode": status,
        ".command.log": said,
    }
    for file, text in files.items():
        write(f"work/{prefix}/{HASH}/{file}", text)


def log(report):
    tasks = COMPLETED.format("ALIGN (liver)", 0, "aa") + COMPLETED.format("ALIGN (kidney)", 1, "bb")
    write(".nextflow.log", START + tasks + report)


@pytest.mark.parametrize("target", [".", ".nextflow.log", "work", f"work/bb/{HASH}"])
def test_nextflows_failed_task_is_followed_to_its_own_log(target):
    log(REPORT.format(EXITED, 1, "(empty)"))
    work("aa", "ALIGN (liver)", "0", "error: harmless\n")
    work("bb", "ALIGN (kidney)", "1", f"reading\n{CUT}\n")
    (group,) = explain(target).groups
    assert group.summary.startswith("Process ALIGN (kidney) failed: it met a file that is damaged")
    assert group.quotes[0].endswith(f"bb/{HASH}/.command.log:2: {CUT}")


def test_without_its_work_folder_the_report_will_do_and_never_the_command_in_it():
    log(REPORT.format(EXITED, 1, CUT))
    found = explain(".")
    assert (found.cause, found.summary[:29]) == ("corrupt-file", "Nextflow: 1 of 2 tasks failed")
    assert found.groups[0].rerun == "nextflow run main.nf --reads 'a b' -resume"


def test_nextflows_own_verdict_counts_for_a_task_that_exited_well():
    log(
        REPORT.format(
            "Missing output file(s) `*.bam` expected by process `ALIGN (kidney)`", 0, "ok"
        )
    )
    assert "did not write its output" in explain(".").groups[0].summary


def test_a_task_that_completed_when_it_was_tried_again_has_not_failed():
    log(COMPLETED.format("ALIGN (kidney)", 0, "cc"))
    found = explain(".")
    assert (found.cause, found.summary) == ("ok", "Nextflow: all 2 tasks completed.")
    assert "1 task was run again" in found.notes[0]


def test_the_kill_of_the_job_that_ran_the_workflow_goes_before_its_tasks_failure():
    killed = "slurmstepd: error: Detected 1 oom-kill event(s) in StepId=7.batch.\n"
    write("slurm-7.out", REPORT.format(EXITED, 137, "(empty)") + killed)
    assert explain("slurm-7.out").cause == "out-of-memory"


def test_cromwells_log_will_do_where_its_folders_are_in_a_cloud():
    write(
        "run.log",
        "[2022-01-01 10:00:00,00] [info] WorkflowManagerActor: Workflow 1 failed (during"
        " ExecutingWorkflowState): Job wf.align:3:1 exited with return code 1 which has not been"
        " declared as a valid return code. See 'continueOnReturnCode'.\nCheck the content of stderr"
        f" for potential additional information: gs://b/call-align/stderr.\n"
        f" [First 3000 bytes]:{CUT}\n",
    )
    (group,) = explain("run.log").groups
    assert (group.cause, group.jobs) == ("corrupt-file", ("align (shard 3)",))


def test_a_cloud_task_that_never_ended_is_named_with_cromwells_words():
    write(
        "run.log",
        "2025-01-29 21:36:11,916 cromwell-system-akka.dispatchers INFO  - WorkflowManagerActor:"
        " Workflow 1 failed (during ExecutingWorkflowState): java.lang.Exception: Task wf.call:24:4"
        " failed. The job was stopped before the command finished. PAPI error code 10.\n",
    )
    (group,) = explain("run.log").groups
    assert group.jobs == ("call (shard 24)",)
    assert "stopped before the command finished" in str(group.quotes + group.passages)


def test_a_task_whose_error_was_ignored_does_not_hide_the_scripts_own_error():
    own = f"{AT} [main] ERROR nextflow.cli.Launcher - No such variable: reads\n"
    write(".nextflow.log", START + COMPLETED.format("QC (liver)", 1, "ab") + own)
    assert {group.jobs for group in explain(".").groups} == {("QC (liver)",), ("Nextflow",)}


def test_nothing_that_a_pickle_names_is_run():
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, ("made",)

    with open("a.pkl", "wb") as file:
        pickle.dump(MakesAFolder(), file)
    assert read_pickle("a.pkl").arguments == ("made",)
    assert os.listdir() == ["a.pkl"]
    write("b.pkl", "not a pickle")
    assert read_pickle("b.pkl") is None

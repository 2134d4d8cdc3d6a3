import importlib.util
import os
import subprocess
import sys

import msgspec
import pytest
from support.jobfiles import execute, launch_of, read

from jobwise.dialects.htcondor import classads, policy
from jobwise.dialects.htcondor.tasks import task_spec
from jobwise.dialects.read import read_text
from jobwise.dialects.write import convert
from jobwise.execution.setup.transfer import TransferFailed, stage_in, stage_out
from jobwise.model.errors import InvalidRequest
from jobwise.model.job.context import Context
from jobwise.model.job.jobfile import JobFileError
from jobwise.model.job.spec import JobSpec, Transfer
from jobwise.model.pool.queue import HELD_BY_OWNER
from jobwise.model.units import GIB, MIB


def job(lines, queue="queue", **options):
    return read(f"executable = /bin/echo\n{lines}\n{queue}\n", **options)


def test_a_million_tasks_are_one_small_spec():
    spec = job("arguments = $(Cluster).$(Process)", "queue 1000000").accepted()
    stored = msgspec.msgpack.encode(spec)
    assert len(stored) < 2000
    restored = msgspec.msgpack.decode(stored, type=JobSpec)
    assert task_spec(restored, 7, 999_999).argv == (b"/bin/echo", b"7.999999")


def test_later_changes_to_the_spec_reach_every_task():
    spec = job("output = o$(Step)\nerror = e$(Step)\nenvironment = A=$(Step)", "queue 2").spec
    task = task_spec(msgspec.structs.replace(spec, stdout=b"x", env=spec.env | {b"B": b"b"}), 7, 1)
    assert (task.stdout, task.stderr, task.env) == (b"x", b"e1", {b"A": b"1", b"B": b"b"})


def test_a_short_item_leaves_its_other_variables_empty():
    spec = job("arguments = $(a)-$(b)", "queue a,b from (\n1 2\n3\n)").accepted()
    assert task_spec(spec, 7, 1).argv[1:] == (b"3-",)


def test_tasks_that_differ_in_size_get_the_largest():
    file = job("request_memory = $(size)", "queue size in (1G, 3G, 2G)")
    assert file.accepted().resources.memory == 3 * GIB
    assert "largest" in file.problems[0].message


@pytest.mark.parametrize(
    ("lines", "severity", "words"),
    [
        ("request_memroy = 2G", "warning", "Did you mean request_memory?"),
        ("request_cpus = 2 # two", "error", "A comment needs a line of its own"),
        ("arguments = a # b", "warning", "starts no comment"),
        ('arguments = a "b c"', "error", "not escaped"),
        ("arguments = $(nothing)", "warning", "not defined"),
        ("requirements = (Memory > ", "error", "not a ClassAd expression"),
        ("universe = standard", "error", "not supported"),
        ("container_image = osdf:///a.sif", "error", "not supported"),
        ("transfer_input_files = osdf:///a", "error", "URL"),
        ("machine_count = 2", "warning", "outside the parallel universe"),
        ("notification = never", "note", "no way to send mail"),
        ("+Flavour = 3", "note", "no expression uses it"),
        ("arguments = $(a)\na = $(b)\nb = $(a)", "error", "nested more than 40"),
        ("rank = " + "1+" * 10_000 + "1", "error", "at most 16,384"),
    ],
    ids=lambda value: value[:20],
)
def test_nothing_is_dropped_in_silence(lines, severity, words):
    (problem,) = job(lines).problems
    assert (problem.severity, problem.line) == (severity, 2)
    assert words in problem.message


def test_runaway_files_meet_a_stated_limit(tmp_path):
    (tmp_path / "self").write_text("include : self\n" * 2)
    with pytest.raises(JobFileError, match="line 2: The limit is 100 includes"):
        job("include : self", cwd=tmp_path)
    with pytest.raises(JobFileError, match=r"line 3: .* the limit is 10,000,000"):
        job("", "queue 1000000000")
    with pytest.raises(JobFileError, match="longer than"):
        job("a = x\n" + "a = $(a)$(a)\n" * 60)
    doubling = "".join(f"m{n} = $(m{n + 1})$(m{n + 1})\n" for n in range(35))
    assert "10,000 macros" in job(doubling + "arguments = $(m0)").errors[0].message


def test_requirements_and_rank_choose_nodes():
    lines = 'requirements = Memory >= 2 * RequestMemory && TARGET.Machine != "c" && MY.Big'
    spec = job(f"{lines}\nrank = Cpus\nrequest_memory = 1G\n+Big = true").accepted()
    sizes = (("a", 2, GIB), ("b", 4, 2 * GIB), ("c", 8, 9 * GIB))
    nodes = [policy.node_attributes(*size) for size in sizes]
    assert policy.match(spec, nodes) == [(False, 2), (True, 4), (False, 8)]


def history(state="running", **facts):
    return policy.TaskHistory(1, 0, state, 0, 0, **facts)


@pytest.mark.parametrize(
    ("lines", "facts", "action"),
    [
        ("on_exit_remove = ExitCode == 0", {"exit_code": 1}, "requeue"),
        ("on_exit_remove = ExitCode == 0", {"signal": 9}, "finish"),
        ("on_exit_remove = false\non_exit_hold = ExitBySignal", {"signal": 9}, "hold"),
        ("on_exit_hold = true\nperiodic_remove = NumJobStarts > 1", {"starts": 2}, "remove"),
        ("max_retries = 2\nsuccess_exit_code = 3", {"exit_code": 0, "completions": 2}, "requeue"),
        ("max_retries = 2\nsuccess_exit_code = 3", {"exit_code": 0, "completions": 3}, "finish"),
        ("retry_until = 7", {"exit_code": 7, "completions": 1}, "finish"),
    ],
)
def test_what_happens_at_exit(lines, facts, action):
    assert policy.at_exit(job(lines).accepted(), history(**facts)).action == action


def test_periodic_expressions():
    spec = job(
        "periodic_hold = time() - EnteredCurrentStatus > 60\nperiodic_hold_subcode = 4\n"
        'periodic_hold_reason = strcat("too ", "long")\nperiodic_release = true'
    ).accepted()
    assert policy.periodic(spec, history()) == ("hold", "too long", 4)
    assert policy.periodic(spec, history("held", hold_code=3)).action == "release"
    assert policy.periodic(spec, history("held", hold_code=HELD_BY_OWNER)).action == "none"


def test_the_library_is_never_loaded_in_the_caller():
    program = (
        "import sys; from jobwise.dialects.htcondor.classads import constant;"
        "print(constant('size(\"abc\")'), 'classad2' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program]) == b"3 False\n"


def test_a_missing_library_is_named(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert "pip install htcondor" in job("rank = Cpus * 2").warnings[0].message
    with pytest.raises(InvalidRequest, match="pip install htcondor"):
        classads.constant("size(x)")


def tree(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_text() for path in files}


def fill(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)


def test_a_job_runs_in_scratch_and_its_new_files_come_back(tmp_path):
    script = "#!/bin/sh\nls . whole; cat a >new; echo more >>b; mkdir d; echo >d/x; echo r >r\n"
    given = {"run": script, "in/a": "a", "loose/b": "b", "whole/c": "c"}
    fill(home := tmp_path / "home", given)
    text = "executable = run\ntransfer_input_files = in/a, loose/, whole\noutput = out\n"
    spec = read(text + 'transfer_output_remaps = "r = kept/r$(Cluster)"\nqueue', home).accepted()
    assert execute(launch_of(spec, folder=tmp_path)) == 0
    listing = ".:\na\nb\nrun\nwhole\n\nwhole:\nc\n"
    assert tree(home) == given | {"out": listing, "new": "a", "b": "bmore\n", "kept/r12": "r\n"}


@pytest.mark.parametrize("keep_paths", [False, True])
def test_names_cannot_write_outside_their_folder(tmp_path, keep_paths):
    fill(tmp_path, {"a/up": "1", "a/home/x": "2", "b/beside": "3", "a/victim": "safe"})
    home, scratch = tmp_path / "a/home", tmp_path / "b/scratch"
    (home / "beside").symlink_to("../victim")
    names = {"inputs": (b"../up", b"./../home/x"), "outputs": (b"../beside",)}
    transfer = Transfer(**names, keep_paths=keep_paths)
    before = stage_in(transfer, bytes(home), bytes(scratch))
    stage_out(transfer, bytes(scratch), bytes(home), before)
    assert tree(tmp_path) == {
        "a/up": "1",
        "a/home/x": "2",
        "b/beside": "3",
        "a/victim": "safe",
        "b/scratch/up": "1",
        "b/scratch/x": "2",
        "a/home/beside": "3",
    }


def test_a_missing_output_is_named_and_the_rest_comes_back(tmp_path):
    fill(tmp_path, {"scratch/there": "1"})
    os.mkfifo(tmp_path / "scratch/pipe")
    transfer = Transfer(outputs=(b"gone", b"pipe", b"there"))
    with pytest.raises(TransferFailed, match=r"did not write gone.*pipe"):
        stage_out(transfer, bytes(tmp_path / "scratch"), bytes(tmp_path), {})
    assert (tmp_path / "there").read_text() == "1"


@pytest.mark.parametrize("target", ["slurm", "pbs", "gridengine", "lsf", "htcondor"])
@pytest.mark.parametrize("queue", ["queue 3", "queue from (\nx\ny\n$(DOLLAR)(id) ;*\n)"])
def test_a_converted_submit_file_runs_the_same_commands(target, queue, tmp_path):
    lines = "arguments = \"'$(Item)' $(Cluster)-$(Process)\"\noutput = out.$(Process)"
    original = job(lines, queue, cwd=tmp_path)
    results = []
    for spec in (
        original.accepted(),
        read(convert(original, target).text, tmp_path, {"HOME": "/"}).accepted(),
    ):
        assert execute(launch_of(spec, spec.array.index_at(2), folder=tmp_path)) == 0
        results.append((tmp_path / "out.2").read_text())
        (tmp_path / "out.2").unlink()
    assert results[0] == results[1]
    assert results[0].endswith(" 12-2\n")


@pytest.mark.parametrize(
    ("lines", "image"),
    [
        ("initialdir = runs\ncontainer_image = ../a.sif", b"/work/a.sif"),
        ("universe = container\ncontainer_image = oras://r/a:1", b"oras://r/a:1"),
        ("universe = docker\ndocker_image = debian:12", b"docker://debian:12"),
        ('+SingularityImage = "/images/a.sif"', b"/images/a.sif"),
    ],
)
def test_a_container_image_is_the_jobs_and_is_lost_in_a_script(lines, image):
    text = f"executable = /bin/true\n{lines}\nqueue\n".encode()
    file = read_text(text, "a.sub", Context(cwd=b"/work"))
    assert (file.spec.container, file.problems) == (image, ())
    assert "Slurm cannot express its container." in convert(file, "slurm").losses


@pytest.mark.parametrize(
    "past", ["LastHoldReasonCode =?= 34", "NumHolds =!= undefined", "NumHolds > 0"]
)
def test_a_hold_for_memory_looks_as_in_htcondor(past):
    spec = read(
        f"shell = date\nrequest_memory = ifThenElse({past}, 500, 100)\n"
        'periodic_release = regexp("memory", HoldReason)\nqueue\n',
        path="j.sub",
    ).accepted()
    held = policy.TaskHistory(1, 0, "held", 0, 0, starts=1, holds=1, hold_code=34)
    assert (spec.resources.memory, policy.next_memory(spec, held)) == (100 * MIB, 500 * MIB)
    assert policy.periodic(spec, held).action == "release"

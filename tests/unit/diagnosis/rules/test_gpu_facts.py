"""Drivers cannot be swapped in a test, so these start from recorded facts."""

import pytest
from msgspec.structs import replace

from jobwise.diagnosis.differences import differences
from jobwise.diagnosis.rules.case import Case, Finding
from jobwise.diagnosis.rules.gpu_facts import add_gpu_facts, wants_a_card
from jobwise.model.failure.evidence import Evidence, Step
from jobwise.model.job.context import Context, Program, SharedLibrary
from jobwise.model.job.gpu import GpuAccess

DEVICES = ("/dev/nvidia0", "/dev/nvidia1", "/dev/nvidiactl")
SOUND = GpuAccess("550.54.14", "/usr/lib/libcuda.so.550.54.14", DEVICES)
CUDA = Program("./a", "/w/a", embeds_cuda=True)
PYTHON = Program("python", "/usr/bin/python")
UNAVAILABLE, MISMATCH = "gpu-unavailable", "gpu-driver-mismatch"


def judged(access=SOUND, asked=1, program=CUDA, finding=None, job="4", env=None, loaded=False):
    context = Context(command=program, gpu=access, env=env or {})
    step = Step("n1", context=context, loaded_cuda=loaded)
    finding = finding or Finding("null-dereference", "", signal=11)
    add_gpu_facts(Case(Evidence(job, steps=(step,)), step), finding, asked)
    return finding


def linked_with(name):
    return Program("./a", "/w/a", libraries=(SharedLibrary(name, f"/opt/{name}"),))


@pytest.mark.parametrize(
    ("facts", "cause", "step"),
    [
        ({"access": GpuAccess()}, UNAVAILABLE, "`nvidia-smi` works"),
        ({"access": replace(SOUND, library=None)}, UNAVAILABLE, "Add the folder"),
        ({"access": replace(SOUND, library="/c/stubs/libcuda.so")}, UNAVAILABLE, "stubs folder"),
        ({"access": replace(SOUND, devices=())}, UNAVAILABLE, "creates those files"),
        ({"access": replace(SOUND, denied=DEVICES[:2])}, UNAVAILABLE, "ls -l /dev/nvidia0"),
        ({"access": replace(SOUND, denied=DEVICES[1:])}, UNAVAILABLE, "ls -l /dev/nvidiactl"),
        ({"asked": 0}, UNAVAILABLE, "--gpus 1"),
        ({"job": None, "env": {b"CUDA_VISIBLE_DEVICES": b"-1"}}, UNAVAILABLE, "unset"),
        ({"access": replace(SOUND, driver="535.183.01")}, MISMATCH, "needs a restart"),
        ({"access": replace(SOUND, library="/compat/libcuda.so.530.30")}, MISMATCH, "restart"),
        ({"program": linked_with("libcudart.so.13")}, MISMATCH, "no newer than"),
    ],
)
def test_each_obstacle_has_its_own_next_step(facts, cause, step):
    finding = judged(**facts)
    (also,) = finding.also
    assert (finding.cause, also.cause) == ("null-dereference", cause)
    assert step in also.advice[0]


@pytest.mark.parametrize(
    "facts",
    [
        {},
        {"asked": 0, "job": None},
        {"access": None},
        {"access": GpuAccess(), "program": PYTHON, "asked": 0},
        {"access": replace(SOUND, denied=DEVICES[:1])},
        {"access": replace(SOUND, library="/cuda/compat/libcuda.so.580.82.07")},
        {"access": GpuAccess(None, "/usr/lib/wsl/lib/libcuda.so.1.1", ("/dev/dxg",))},
        {"program": linked_with("libcudart.so.12")},
        {"access": GpuAccess(), "finding": Finding("cancelled", "")},
    ],
)
def test_nothing_is_said_where_the_facts_show_nothing(facts):
    finding = judged(**facts)
    assert (finding.also, finding.notes) == ([], [])


def test_without_a_driver_or_a_card_both_steps_are_given():
    (also,) = judged(GpuAccess(), asked=0).also
    assert "no NVIDIA driver" in also.clause
    assert "--gpus 1" in also.advice[1]


def test_a_job_that_loaded_cuda_without_a_card_gets_a_note():
    facts = {"program": PYTHON, "loaded": True}
    finding = judged(asked=0, finding=Finding("ok", ""), **facts)
    assert (finding.also, "--gpus 1" in finding.notes[0]) == ([], True)
    assert judged(asked=0.5, finding=Finding("ok", ""), **facts).notes == []
    assert judged(asked=0, **facts).also[0].confidence == "possible"


def test_facts_add_to_what_the_job_said():
    finding = judged(asked=0, program=PYTHON, finding=Finding(UNAVAILABLE, "it found no GPU"))
    assert (finding.also, finding.advice) == ([], ["Submit it with `--gpus 1`."])
    assert judged(GpuAccess(), finding=Finding(MISMATCH, "")).cause == UNAVAILABLE
    assert judged(finding=Finding(MISMATCH, "")).cause == MISMATCH


def test_who_wants_a_card():
    case = Case(Evidence(), Step("n1"))
    assert not wants_a_card(case, Finding("nonzero-exit", ""), 0)
    assert wants_a_card(case, Finding("nonzero-exit", ""), 0.5)
    assert wants_a_card(case, Finding("gpu-fault", ""), 0)


def compared(access, env=None, program=CUDA, **options):
    job = Context(command=program, gpu=access, env={b"JOBWISE_JOB_ID": b"4", **(env or {})})
    return [each.text for each in differences(Context(gpu=SOUND), job, **options)]


def test_the_driver_devices_and_visibility_are_compared():
    assert compared(GpuAccess()) == [
        "NVIDIA's driver is 550.54.14 in your shell, not loaded in the job",
        f"libcuda.so.1 is {SOUND.library} in your shell, not found in the job",
        f"Your shell has {', '.join(DEVICES)}, but the job has no GPU device files",
    ]
    assert compared(replace(SOUND, denied=DEVICES[2:]), {b"CUDA_VISIBLE_DEVICES": b""}) == [
        "Your shell may open /dev/nvidiactl, but the job may not",
        "CUDA_VISIBLE_DEVICES hides every GPU from the job, but not from your shell",
    ]


def test_they_are_compared_only_where_they_could_matter():
    assert compared(SOUND, {b"CUDA_VISIBLE_DEVICES": b"1", b"CUDA_DEVICE_ORDER": b"x"}) == []
    assert compared(None) == []
    assert compared(GpuAccess(), {b"CUDA_VISIBLE_DEVICES": b""}, PYTHON) == []
    assert len(compared(GpuAccess(), program=PYTHON, gpu=True)) == 3

"""Programs built by the real nvcc, which needs no card."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from support.gpus import CARELESS_CUDA
from support.machine import build, line_of, need, need_root
from support.pool import AS_NOBODY

from jobwise.context.capture import capture
from jobwise.context.cuda import embeds_cuda, gpu_access, loads_cuda
from jobwise.diagnosis.engine import diagnose
from jobwise.diagnosis.rules.case import Case
from jobwise.diagnosis.rules.gpu_facts import add_gpu_facts
from jobwise.diagnosis.rules.verdict import judge
from jobwise.investigate.records import read_record
from jobwise.model.job.gpu import GpuAccess

pytestmark = pytest.mark.xdist_group("nvcc")

WAITS = """
#include <dlfcn.h>
#include <stdio.h>
int cudaDeviceReset(void);
int main(int count, char **words) {
    for (int i = 1; i < count; i++) if (!dlopen(words[i], RTLD_NOW)) return 1;
#ifdef CUDA
    cudaDeviceReset();
#endif
    puts("ready"), fflush(stdout);
    return getchar() != EOF;
}
"""


def context(*argv, **env):
    env = {name.encode(): os.fsencode(value) for name, value in env.items()}
    return capture([os.fsencode(word) for word in argv], b"/", env)


def seen_running(*argv):
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        return loads_cuda(process.pid)


def library(folder, name, *flags):
    made = build(folder, "empty.c", "", "-shared", f"-Wl,-soname,{name}", *flags)
    return made.rename(folder / name)


@pytest.mark.parametrize("script", ["", "{program}; exit $?"])
def test_an_ignored_failure_is_a_null_dereference_with_no_gpu_beside_it(careless, pool, script):
    command = ["sh", "-c", script.format(program=careless)] if script else [careless]
    folder = pool.folder / "record"
    pool("record", "--dir", folder, "--", *command, env={"CUDA_VISIBLE_DEVICES": ""}, status=None)
    evidence = read_record(str(folder))
    case = Case(evidence, evidence.steps[0])
    finding = judge(case)
    finding.also.clear()
    add_gpu_facts(case, finding, 0)
    assert finding.cause == diagnose(evidence).cause == "null-dereference"
    assert finding.place == f"careless.cu:{line_of(CARELESS_CUDA, 'the crash')}"
    assert [(each.cause, each.confidence) for each in finding.also] == [
        ("gpu-unavailable", "likely")
    ]


def test_a_static_runtime_is_noticed_even_when_stripped(careless, tmp_path):
    need("strip")
    stripped = shutil.copy(careless, tmp_path)
    subprocess.run(["strip", stripped], check=True)
    assert context(stripped).uses_cuda
    assert not context("/bin/sh").uses_cuda


def test_a_runtime_is_noticed_whoever_linked_it(tmp_path):
    by_nvcc = build(tmp_path, "by_nvcc.c", WAITS, "-DCUDA", compiler="nvcc")
    plan = subprocess.run(["nvcc", "--dryrun", "by_nvcc.c"], capture_output=True, text=True)
    folders = [word.strip('"') for word in plan.stderr.split() if word.startswith('"-L')]
    by_cc = build(tmp_path, "by_cc.c", WAITS, "-DCUDA", *folders, "-lcudart_static", "-lstdc++")
    assert b".nv_fatbin" not in by_cc.read_bytes()
    for program in (by_nvcc, by_cc):
        assert context(program).uses_cuda
        assert seen_running(program)


def test_a_library_counts_unless_only_mpi_wanted_it(tmp_path):
    cuda = library(tmp_path, "libcuda.so.1")
    linking = ("-Wl,--no-as-needed", f"-Wl,-rpath,{tmp_path}")
    mpi = library(tmp_path, "libmpi.so.40", *linking, cuda)
    assert context(build(tmp_path, "direct.c", WAITS, *linking, cuda)).uses_cuda
    assert not context(build(tmp_path, "parallel.c", WAITS, *linking, mpi)).uses_cuda
    plain = build(tmp_path, "plain.c", WAITS)
    assert not seen_running(plain)
    assert seen_running(plain, cuda)
    assert not seen_running(plain, mpi)
    assert seen_running(plain, mpi, library(tmp_path, "libcudart.so.13"))
    assert not loads_cuda(2**23)


def test_a_damaged_program_is_simply_not_cuda(careless, tmp_path):
    whole = careless.read_bytes()
    for number, data in enumerate([b"", whole[:5], whole[:4096], whole[:40] + b"\xff" * 4096]):
        (path := tmp_path / str(number)).write_bytes(data)
        assert not embeds_cuda(bytes(path))
    os.mkfifo(tmp_path / "fifo")
    assert not embeds_cuda(bytes(tmp_path / "fifo"))


@pytest.mark.parametrize("module", ["x86_64 Kernel Module", "Open Kernel Module for x86_64"])
def test_the_driver_is_read_from_files(tmp_path, module):
    for folder in ("dev", "proc/driver/nvidia"):
        (tmp_path / folder).mkdir(parents=True)
    for name in ("nvidiactl", "nvidia0", "nvidia-modeset", "kfd", "null"):
        (tmp_path / "dev" / name).touch()
    (tmp_path / "proc/driver/nvidia/version").write_text(
        f"NVRM version: NVIDIA UNIX {module}  580.82.07  Release Build\nGCC version: 12.2.0 \n"
    )
    (tmp_path / "libcuda.so.1").symlink_to(real := library(tmp_path, "libcuda.so.575.51"))
    env = {b"LD_LIBRARY_PATH": bytes(tmp_path)}
    access = gpu_access([b"sh"], b"/", env, root=str(tmp_path))
    assert access == GpuAccess(
        "580.82.07", str(real), ("/dev/kfd", "/dev/nvidia0", "/dev/nvidiactl")
    )
    assert access.library_version == "575.51"
    assert context("no-such-program", LD_LIBRARY_PATH=tmp_path).gpu.library == str(real)


def test_a_device_that_the_user_may_not_open(player, nvml):
    need_root()
    need("setpriv")
    root = Path(nvml.env["LD_LIBRARY_PATH"])
    (root / "dev").mkdir()
    for name, mode in (("nvidiactl", 0o666), ("nvidia0", 0o660)):
        (root / "dev" / name).touch()
        (root / "dev" / name).chmod(mode)
    module = "__import__('importlib').import_module('jobwise.context.cuda')"
    access = player(prefix=AS_NOBODY)(f"{module}.gpu_access([], b'/', {{}}, '{root}')")
    assert access["denied"] == ["/dev/nvidia0"]

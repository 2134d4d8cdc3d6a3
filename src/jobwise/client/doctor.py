"""Finds out what works on this machine, by trying each thing."""

import os
import platform
import re
import sys
import tempfile
from collections.abc import Iterator
from importlib.metadata import version
from importlib.util import find_spec
from typing import Literal

from jobwise.client.launcher import launchers_on_path
from jobwise.dialects.description import describe
from jobwise.model.base import Value
from jobwise.model.job.jobfile import DIALECTS
from jobwise.model.text import counted, first_few
from jobwise.sites.adapter import adapter_of
from jobwise.sites.commands import SiteError
from jobwise.system import cgroups

_YAMA = "/proc/sys/kernel/yama/ptrace_scope"
_NO_ATTACHING = "Yama lets no debugger attach to a running job; crashes can still be opened."
_DELEGATE = (
    "To have the kernel enforce them, start the pool as root, or with `systemd-run --user --scope "
    "-p Delegate=yes jobwise server start`."
)


class Checked(Value, frozen=True):
    """One line of `doctor`. What is `absent` limits jobwise, and is no fault."""

    name: str
    state: Literal["ok", "absent", "broken"]
    text: str
    advice: str | None = None


def check_everything() -> list[Checked]:
    system = f"{platform.node()}: {platform.system()} {platform.release()} on {platform.machine()}"
    text = f"jobwise {version('jobwise')} with Python {platform.python_version()}, on {system}."
    if sys.platform != "linux":
        return [Checked("platform", "absent", text, "Only logs and job files can be read here.")]
    return [Checked("platform", "ok", text), *_recorder(), _cgroups(), _mpi(), _gpus(), *_sites()]


def _recorder() -> Iterator[Checked]:
    """Records a real crash."""
    from jobwise.execution.launch import Launch
    from jobwise.execution.standalone import run_alone
    from jobwise.execution.stdio.streams import FileStreams
    from jobwise.execution.watching.tracing import NOT_REQUESTED

    crash = (os.fsencode(sys.executable), b"-IS", b"-c", b"import os; os.abort()")
    with tempfile.TemporaryDirectory() as folder:
        launch = Launch(
            crash, os.fsencode(folder), dict(os.environb), {"core": 0}, snapshot_folder=folder
        )
        trace = run_alone(launch, FileStreams()).trace
    yama = cgroups.read(_YAMA)
    if not trace.snapshots:
        reason = trace.untraced[0].reason if trace.untraced else "a test crash left no snapshot"
        advice = "Jobs still run, and are explained from their output."
        if reason == NOT_REQUESTED:
            advice += " Set that for stacks. As under gdb, a signal may then cut a wait short."
        if yama in (["2"], ["3"]):
            advice += " For stacks, root must set kernel.yama.ptrace_scope to 1."
        yield Checked("tracing", "absent", f"Jobs run untraced, because {reason}.", advice)
        return
    yield Checked(
        "tracing", "ok", "A test crash was recorded.", _NO_ATTACHING if yama == ["1"] else None
    )
    snapshot = trace.snapshots[0]
    if not any(frame.function for stack in snapshot.stacks for frame in stack.frames):
        text = snapshot.problem or "Its stack has no function names."
        yield Checked("symbols", "broken", text, "Install gdb, or `pip install drgn`.")
    elif find_spec("drgn"):
        yield Checked("symbols", "ok", f"drgn {version('drgn')} reads stacks, lines and variables.")
    else:
        advice = "For variables too, `pip install drgn`, which needs a compiler and elfutils."
        yield Checked("symbols", "ok", "gdb reads stacks and lines.", advice)


def _cgroups() -> Checked:
    if parent := cgroups.jobs_parent(prepare=False):
        return Checked("cgroups", "ok", f"Jobs of a pool started here get cgroups under {parent}.")
    found = cgroups.own_cgroup()
    if found and "memory" in cgroups.read(found[0] / "cgroup.controllers"):
        return Checked(
            "cgroups", "absent", "None may be made, so limits are kept by watching.", _DELEGATE
        )
    return Checked("cgroups", "absent", "Without cgroup v2, limits are kept by watching.")


def _mpi() -> Checked:
    if found := launchers_on_path(dict(os.environb)):
        return Checked(
            "MPI", "ok", "; ".join(f"{path}: {name}" for name, path in found.items()) + "."
        )
    return Checked(
        "MPI", "absent", "There is no mpirun on PATH.", "Load or install one for MPI jobs."
    )


def _gpus() -> Checked:
    from jobwise.gpus import nvml
    from jobwise.gpus.inventory import find_gpus

    if cards := find_gpus(None):
        names = first_few([*dict.fromkeys(card.name or card.id for card in cards)])
        return Checked("GPUs", "ok", f"{counted(len(cards), 'card')}: {names}.")
    if problem := nvml.problem():
        advice = "See what `nvidia-smi` says. A new driver needs a reboot."
        return Checked("GPUs", "broken", f"NVIDIA's library does not work: {problem}.", advice)
    advice = "Declare AMD cards with `jobwise server start --gpus 0,1`."
    return Checked(
        "GPUs",
        "absent",
        "No NVIDIA card is visible.",
        advice if os.path.exists("/dev/kfd") else None,
    )


def _sites() -> Iterator[Checked]:
    adapters = (adapter_of(dialect)(os.environb) for dialect in DIALECTS)
    if not (installed := [adapter for adapter in adapters if adapter.is_installed()]):
        yield Checked("scheduler", "absent", "No cluster's commands are on PATH.")
    for adapter in installed:
        title = describe(adapter.dialect).title
        try:
            adapter.commands.patience = 15
            adapter.commands.ask(*adapter.ping_command)
            said = adapter.commands.run(*adapter.version_command)
            number = re.search(r"\d+\.\d+(?:\.\d+)*", said.out + said.err)
            text = f"{title} {number[0] if number else '(version unknown)'} answers."
            yield Checked("scheduler", "ok", text, adapter.lack_of_history())
        except SiteError as error:
            advice = f"`--on {adapter.dialect}` cannot work from here. Is its module loaded?"
            yield Checked("scheduler", "absent", f"{title} is installed, but {error}", advice)

"""What recorded facts say about a CUDA program's access to a card, when it says nothing itself.

The facts show that CUDA could not work, but not that this is why the job failed. So they go
beside its cause, or add to a GPU cause that the job's own words gave.
"""

import re
from collections.abc import Iterator

from jobwise.diagnosis.rules import words
from jobwise.diagnosis.rules.case import Case, Finding
from jobwise.diagnosis.rules.output.clues import NO_GPU
from jobwise.model.failure.causes import Cause
from jobwise.model.job.context import Context
from jobwise.model.job.gpu import AMD_DEVICE, DRIVER_LIBRARY, GpuAccess
from jobwise.model.text import as_text

UNAVAILABLE, MISMATCH = NO_GPU
ASK_FOR_A_CARD = "Submit it with `--gpus 1`."

# The first driver of each major version of CUDA, which also runs its later minor versions.
_OLDEST_DRIVER = {"10": 410, "11": 450, "12": 525, "13": 580}
_CRASHES = (words.SIGSEGV, words.SIGBUS, words.SIGABRT, words.SIGFPE)
_UNEXPLAINED = (Cause.NONZERO_EXIT, Cause.UNKNOWN)
_CARD = re.compile(r"/dev/nvidia\d+")


def add_gpu_facts(case: Case, finding: Finding, gpus_asked: float) -> None:
    """Adds to `finding`, the verdict on the step, what is known of its access to a card."""
    if case.step.launch_failure:
        return
    no_card = case.evidence.job is not None and not gpus_asked
    obstacles = list(_obstacles(case, no_card))
    said = [each for each in (finding, *finding.also) if each.cause in NO_GPU]
    could_follow = finding.signal in _CRASHES or finding.cause in _UNEXPLAINED
    if said:
        access = case.step.context and case.step.context.gpu
        if said[0].cause == MISMATCH and access and (lack := _no_driver(access, case.step.node)):
            # CUDA's runtime calls the driver "insufficient" also where there is none.
            said[0].cause, said[0].clause, said[0].advice = lack.cause, lack.clause, []
        _bear_out(said[0], obstacles)
    elif obstacles and could_follow and _uses_cuda(case):
        lead, *others = obstacles
        _bear_out(lead, others)
        # Frameworks load CUDA whether or not they are going to use it.
        lead.confidence = "likely" if _built_with_cuda(case) else "possible"
        lead.node = case.step.node
        if finding.cause == Cause.NULL_DEREFERENCE:
            lead.notes.append(
                "Without a GPU, calls such as cudaMallocHost return an error and give no memory."
            )
            lead.advice.append("Check the status that each CUDA call returns.")
        finding.also.append(lead)
    elif no_card and _uses_cuda(case):
        finding.notes.append(
            "It loaded CUDA but asked for no GPU, so it saw none. If it should use one, submit it "
            "with `--gpus 1`."
        )


def wants_a_card(case: Case, finding: Finding, gpus_asked: float) -> bool:
    """Whether differences in the driver and its devices could matter."""
    causes = (each.cause for each in (finding, *finding.also))
    return bool(gpus_asked) or _uses_cuda(case) or any(c.startswith("gpu-") for c in causes)


def _built_with_cuda(case: Case) -> bool:
    context = case.step.context or case.evidence.submitter
    return context is not None and context.uses_cuda


def _uses_cuda(case: Case) -> bool:
    return case.step.loaded_cuda or _built_with_cuda(case)


def _bear_out(finding: Finding, obstacles: list[Finding]) -> None:
    for obstacle in obstacles:
        finding.evidence += [fact for fact in obstacle.evidence if fact not in finding.evidence]
        finding.advice += [step for step in obstacle.advice if step not in finding.advice]


def _obstacle(cause: Cause, clause: str, fact: str, advice: str) -> Finding:
    return Finding(cause, clause, evidence=[fact], advice=[advice])


def _obstacles(case: Case, no_card: bool) -> Iterator[Finding]:
    """The deepest first: asking for a card is no use on a node without a driver."""
    context, node = case.step.context, case.step.node
    # What NVIDIA's driver lacks is beside the point on a machine with AMD's alone.
    if (
        context
        and (access := context.gpu)
        and (access.devices != (AMD_DEVICE,) or _uses_cuda(case))
    ):
        found = _no_driver(access, node) or _mismatch(context, access, node)
        yield from filter(None, [found or _no_access(access, node)])
    if no_card:
        yield _obstacle(
            UNAVAILABLE,
            "it asked for no GPU, so it saw none",
            "A job sees only the GPUs that it asks for, and this one asked for none.",
            ASK_FOR_A_CARD,
        )
    elif context and context.hides_gpus:
        value = words.shortened(as_text(context.env[b"CUDA_VISIBLE_DEVICES"]), 40)
        yield _obstacle(
            UNAVAILABLE,
            "CUDA_VISIBLE_DEVICES hid every GPU from it",
            f'CUDA_VISIBLE_DEVICES was "{value}".',
            "Ask the scheduler that ran it for a GPU, or unset that variable if you set it.",
        )


def _no_driver(access: GpuAccess, node: str) -> Finding | None:
    # Under WSL and on a Jetson there are devices but no such module.
    has_driver = access.driver or any(path != AMD_DEVICE for path in access.devices)
    if not has_driver:
        library = "" if access.library else f", and {DRIVER_LIBRARY} was not found"
        return _obstacle(
            UNAVAILABLE,
            f"it uses CUDA, but {node} has no NVIDIA driver running",
            f"On {node}, NVIDIA's kernel module was not loaded{library}.",
            "Run it on a machine with an NVIDIA GPU, one where `nvidia-smi` works.",
        )
    if access.library is None:
        return _obstacle(
            UNAVAILABLE,
            f"it uses CUDA, but the driver's library was not found on {node}",
            f"{DRIVER_LIBRARY} was neither on the job's LD_LIBRARY_PATH nor in the system.",
            f"Add the folder of {DRIVER_LIBRARY} to LD_LIBRARY_PATH. A container needs "
            "`apptainer --nv` or `docker --gpus`.",
        )
    if "/stubs/" in access.library:
        return _obstacle(
            UNAVAILABLE,
            "it got the toolkit's stub in place of NVIDIA's driver",
            f"{DRIVER_LIBRARY} was {access.library}, which only serves for linking.",
            "Take the stubs folder out of LD_LIBRARY_PATH and the program's RPATH.",
        )
    return None


def _mismatch(context: Context, access: GpuAccess, node: str) -> Finding | None:
    if (version := access.library_version) is None:
        return None
    if access.driver and version != access.driver:
        # NVIDIA's compatibility package is a newer library that is meant for an older module.
        is_newer = _major(version) > _major(access.driver)
        if not (is_newer and "/compat" in (access.library or "")):
            return _obstacle(
                MISMATCH,
                f"the two halves of NVIDIA's driver on {node} are of different versions",
                f"The kernel module was {access.driver}, but the library was {access.library}.",
                f"If the driver has been updated, {node} needs a restart. Otherwise take that "
                "library's folder out of LD_LIBRARY_PATH.",
            )
    for program in context.resolved_programs():
        for library in program.libraries:
            name, _, cuda = library.name.partition(".so.")
            needed = _OLDEST_DRIVER.get(cuda := cuda.partition(".")[0], 0)
            if name == "libcudart" and _major(version) < needed:
                return _obstacle(
                    MISMATCH,
                    f"the driver on {node} is too old for CUDA {cuda}",
                    f"{library.name} needs driver {needed} or later, and {node} had {version}.",
                    "Build it with a CUDA no newer than `nvidia-smi` shows there, or have the "
                    "driver updated.",
                )
    return None


def _no_access(access: GpuAccess, node: str) -> Finding | None:
    devices = [path for path in access.devices if path != AMD_DEVICE]
    if not devices:
        return _obstacle(
            UNAVAILABLE,
            f"it uses CUDA, but had no GPU device files on {node}",
            f"Driver {access.driver} was loaded, but there was no /dev/nvidia*.",
            "A container needs `apptainer --nv` or `docker --gpus`. Elsewhere, running "
            "`nvidia-smi` as root creates those files.",
        )
    denied = [path for path in devices if path in access.denied]
    # A scheduler denies a job the cards of other jobs, and one card is enough.
    if any(_CARD.fullmatch(path) and path not in denied for path in devices):
        denied = [path for path in denied if not _CARD.fullmatch(path)]
    if not denied:
        return None
    return _obstacle(
        UNAVAILABLE,
        f"it uses CUDA, but was not allowed to open the GPUs of {node}",
        f"The job had no permission to read and write {words.listed(denied)}.",
        f"Join the group that `ls -l {denied[0]}` shows there. Under a scheduler that guards its "
        "GPUs, ask it for one.",
    )


def _major(version: str) -> int:
    major = version.partition(".")[0]
    return int(major) if major.isdecimal() else 0

"""The few questions that jobwise asks NVML, NVIDIA's management library.

Nothing is imported or started before the first question, nor on a machine without the library.
Drivers and cards differ in what they can tell, so each answer may be None.
"""

import ctypes
from functools import cache
from typing import Any, NamedTuple

from jobwise.model.job.gpu import Gpu

LIBRARY = "libnvidia-ml.so.1"


class _Session(NamedTuple):
    binding: Any = None
    problem: str | None = None


@cache
def _session() -> _Session:
    try:
        ctypes.CDLL(LIBRARY)
    except OSError:
        return _Session()
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        return _Session(problem=str(error))
    return _Session(pynvml)


def problem() -> str | None:
    """Why NVML does not work although it is installed, in its own words."""
    return _session().problem


def _ask(function: str, *arguments: object, if_not_found: object = None) -> Any:
    if (binding := _session().binding) is None:
        return None
    try:
        return getattr(binding, f"nvmlDevice{function}")(*arguments)
    except binding.NVMLError as error:
        return if_not_found if error.value == binding.NVML_ERROR_NOT_FOUND else None


class Device:
    def __init__(self, handle: object) -> None:
        self._handle = handle

    def describe(self) -> Gpu | None:
        """Describes a card, with its UUID as its id."""
        if (uuid := _ask("GetUUID", self._handle)) is None:
            return None
        memory = _ask("GetMemoryInfo", self._handle)
        total = None if memory is None else memory.total
        return Gpu(uuid, uuid, _ask("GetName", self._handle), total, "nvidia")

    def instances(self) -> "list[Device] | None":
        """A card's MIG instances; None unless it is divided."""
        mode = _ask("GetMigMode", self._handle)
        if not (mode and mode[0]):
            return None
        slots = range(_ask("GetMaxMigDeviceCount", self._handle) or 0)
        handles = (_ask("GetMigDeviceHandleByIndex", self._handle, slot) for slot in slots)
        return [Device(handle) for handle in handles if handle is not None]

    def processes(self) -> dict[int, int | None] | None:
        """The memory of each process that computes on it. Those that only draw are left out."""
        # Drivers before 510 lack the newer call.
        for version in ("v3", "v2"):
            found = _ask(f"GetComputeRunningProcesses_{version}", self._handle)
            if found is not None:
                return {process.pid: process.usedGpuMemory for process in found}
        return None

    def used_memory(self) -> int | None:
        memory = _ask("GetMemoryInfo", self._handle)
        return None if memory is None else int(memory.used)

    def use(self) -> tuple[float, float] | None:
        """Per cent of the time in which a kernel ran, and in which memory was read or written."""
        rates = _ask("GetUtilizationRates", self._handle)
        return None if rates is None else (float(rates.gpu), float(rates.memory))

    def use_by_process(self, since: float) -> dict[int, float] | None:
        """Each process's mean use, in per cent, after a time in seconds since the epoch."""
        samples = _ask("GetProcessUtilization", self._handle, int(since * 1e6), if_not_found=[])
        if samples is None:
            return None
        uses: dict[int, list[int]] = {}
        for sample in samples:
            uses.setdefault(sample.pid, []).append(sample.smUtil)
        return {pid: sum(values) / len(values) for pid, values in uses.items()}


def devices() -> list[Device | None]:
    """The cards in the order of `nvidia-smi`. None stands for one that cannot be opened."""
    handles = (_ask("GetHandleByIndex", index) for index in range(_ask("GetCount") or 0))
    return [None if handle is None else Device(handle) for handle in handles]


def device_of(card: Gpu) -> Device | None:
    handle = _ask("GetHandleByUUID", card.uuid) if card.uuid else None
    return None if handle is None else Device(handle)


def fault_of(card: Gpu) -> str | None:
    """What is wrong with a card that the driver could reach when it was offered."""
    if not card.uuid or (binding := _session().binding) is None:
        return None
    faults = {
        binding.NVML_ERROR_GPU_IS_LOST: "it has fallen off the bus",
        binding.NVML_ERROR_RESET_REQUIRED: "it needs a reset",
        binding.NVML_ERROR_UNKNOWN: "the driver cannot reach it",
    }
    try:
        binding.nvmlDeviceGetMemoryInfo(binding.nvmlDeviceGetHandleByUUID(card.uuid))
    except binding.NVMLError as error:
        return faults.get(error.value)
    return None

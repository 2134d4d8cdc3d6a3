"""Cards, what a job used of them, and what a process needs in order to reach them."""

import re
from functools import lru_cache
from typing import Literal

from jobwise.model.base import Value

Vendor = Literal["nvidia", "amd"]

WHOLE_CARD = 1000  # a card is shared in thousandths, so that sums are exact
DRIVER_LIBRARY = "libcuda.so.1"
AMD_DEVICE = "/dev/kfd"
VISIBILITY_VARIABLES = (b"CUDA_VISIBLE_DEVICES", b"ROCR_VISIBLE_DEVICES", b"HIP_VISIBLE_DEVICES")
# The start of the file name of CUDA's driver, its runtime, or a library that has the runtime in it.
CUDA_LIBRARY = re.compile(r"lib(?:cuda|cudart|cublas|cufft|curand|cusolver|cusparse|cudnn)[.-]")
# These are often built to cope with CUDA, and then load it into programs that never use a card.
CUDA_AWARE_LIBRARY = re.compile(r"lib(?:mpi|open-pal|hwloc|uc[mpst]|fabric)")


class Gpu(Value, frozen=True):
    """A card, or a MIG instance of one. Of a declared card, only `id` and `vendor` are known."""

    id: str  # as the vendor's variable takes it: an index or a UUID
    uuid: str | None = None
    name: str | None = None
    memory: int | None = None
    vendor: Vendor | None = None


@lru_cache(maxsize=1024)
def is_of_type(name: str, wanted: str) -> bool:
    """`a100` is an `NVIDIA A100-SXM4-40GB`, and `a10` is not. `rtx3090` is an `RTX 3090`."""
    starts = [word.start() for word in re.finditer(r"[a-z\d]+", name.lower())]
    joined = [re.findall(r"[a-z]+|\d+", name.lower()[start:]) for start in starts]
    terms = (re.findall(r"[a-z]+|\d+", term) for term in re.split(r"[_ .-]", wanted.lower()))
    run = re.findall(r"[a-z]+|\d+", wanted.lower())
    if any("".join(x[:n]) == "".join(run) for x in joined for n in range(1, len(x) + 1)):
        return True  # as LSF writes it, with no spaces: TeslaT4
    return all(any(words[: len(term)] == term for words in joined) for term in terms)


class GpuUsage(Value, frozen=True):
    """What one step used of one card. None: the driver does not tell."""

    id: str
    name: str | None = None
    memory: int | None = None  # all that the card has
    peak_memory: int | None = None
    mean_use: float | None = None  # per cent of the time in which a kernel was running
    peak_use: float | None = None
    whole_card: bool = False  # a figure is the card's, and includes whatever else ran on it
    last_traffic: float | None = None  # when its memory was last seen in use; NCCL waits without


class GpuAccess(Value, frozen=True):
    """What stands between a process and the machine's cards, apart from its variables."""

    driver: str | None = None  # the version of NVIDIA's kernel module; None: not loaded
    library: str | None = None  # the file that libcuda.so.1 stands for; None: not found
    devices: tuple[str, ...] = ()  # the device files that are there
    denied: tuple[str, ...] = ()  # those of them that the process may not open

    @property
    def library_version(self) -> str | None:
        match = re.search(r"\.so\.(\d{3,4}(?:\.\d+)+)$", self.library or "")
        return match[1] if match else None

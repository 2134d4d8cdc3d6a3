"""The variables that show a job its own cards and no others. Programs obey them; nothing forces."""

import os
from collections.abc import Sequence

from jobwise.model.job.gpu import AMD_DEVICE, VISIBILITY_VARIABLES, Gpu

_CUDA, _ROCR, _HIP = VISIBILITY_VARIABLES

# Left alone, JAX takes three quarters of a card's memory at its start, and TensorFlow nearly all.
SHARING_A_CARD = {b"XLA_PYTHON_CLIENT_PREALLOCATE": b"false", b"TF_FORCE_GPU_ALLOW_GROWTH": b"true"}


def gpu_variables(cards: Sequence[Gpu]) -> dict[bytes, bytes]:
    """The variables that show a job its cards. Every job gets them, even one with none."""
    ids = ",".join(card.id for card in cards).encode()
    if cards and cards[0].vendor == "amd":
        # ROCr filters first and numbers what is left from 0; HIP reads either of the others next.
        renumbered = ",".join(map(str, range(len(cards)))).encode()
        return {_ROCR: ids, _HIP: renumbered, _CUDA: renumbered}
    variables = {_CUDA: ids}
    if cards:
        # Left alone, CUDA counts the fastest card first, and NVML does not.
        variables[b"CUDA_DEVICE_ORDER"] = b"PCI_BUS_ID"
    # To HIP an empty list means every card, but not to ROCr. Some frameworks take these variables
    # for a sign of AMD's hardware, so other machines go without.
    if os.path.exists(AMD_DEVICE):
        variables |= {_ROCR: b"", _HIP: b""}
    return variables

"""CUDA's errors by their texts and their names in both APIs; cuBLAS, NCCL, NVML and frameworks."""

from jobwise.diagnosis.readers.phrases import AFTER_ALARM, BEFORE_ALARM, Phrase, says

_KIND = r"(?:(?:compatible|usable|supported|suitable|NVIDIA) )?"
_FOUND = r"(?:(?:is|are|was|were) )?(?:found|detected|available)"
_NONE_FOUND = (
    rf"\b[Nn]o {_KIND}<<GPU>>(?:s|/TPU| devices?)? {_FOUND}",
    rf"\b[Nn]o {_KIND}<<CUDA>>[ -](?:\w+ )?(?:devices?|GPUs?) {_FOUND}",
)


def _cuda(cause: str, meaning: str, advice: str, *entries: str) -> list[Phrase]:
    return says("cuda", "fatal", cause, meaning, *entries, advice=advice)


def _named(*names: str) -> list[str]:
    """`NO_DEVICE` is CUDA_ERROR_NO_DEVICE, cudaErrorNoDevice and hipErrorNoDevice."""
    return [
        spelling
        for name in names
        for spelling in (
            rf"<<CUDA_ERROR_{name}>>\b",
            rf"(?:cuda|hip)<<Error{name.title().replace('_', '')}>>\b",
        )
    ]


GPU = [
    # TensorFlow logs the operation that ends a run as a mere warning.
    *says(
        "tensorflow",
        "fatal",
        "gpu-out-of-memory",
        "{who} ran out of GPU memory",
        "OOM when allocating tensor",
        advice="Use a smaller batch or model, or a card with more memory.",
    ),
    *_cuda(
        "gpu-out-of-memory",
        "{who} ran out of GPU memory",
        "Use a smaller batch or model, or a card with more memory, and see with `nvidia-smi` "
        "that no other process shares it.",
        r"(?:CUDA|Cuda|cuda|HIP|hip|GPU|cuMem|OpenCL)(?:(?!CPU|[Hh]ost).){0,80}?[Oo]<<ut"
        r" of memory>>",
        *_named("OUT_OF_MEMORY", "MEMORY_ALLOCATION"),
        r"<<_STATUS_ALLOC_FAILED>>",
        "RESOURCE_EXHAUSTED: Out of memory",
        "cupy.cuda.memory.OutOfMemoryError",
        "ran out of memory trying to allocate",
        r"<<Out of memory allocating>> \d+ bytes of device memory",
        "CL_MEM_OBJECT_ALLOCATION_FAILURE",
    ),
    *_cuda(
        "gpu-driver-mismatch",
        "the node's GPU driver is too old for the CUDA of {who}, or is missing",
        "Compare the CUDA version in `nvidia-smi` on that node with the program's, and build with "
        "or load an older CUDA. On a node without a GPU, CUDA says the same.",
        "driver version is insufficient for",
        *_named("INSUFFICIENT_DRIVER", "CALL_REQUIRES_NEWER_DRIVER", "UNSUPPORTED_PTX_VERSION"),
        "API call is not supported in the installed CUDA driver",
        "the provided PTX was compiled with an unsupported toolchain",
        "NVIDIA driver on your system is too old",
        "unsatisfied condition: cuda>=",
        r"<<cudaGetDeviceCount returned>> 35\b",
    ),
    *_cuda(
        "gpu-driver-mismatch",
        "the GPU driver's library and its kernel module do not match",
        "The driver was probably updated without a restart: tell the node's administrator.",
        "Driver/library version mismatch",
        "unsupported display driver / cuda driver combination",
        "forward compatibility was attempted on non supported HW",
        *_named("SYSTEM_DRIVER_MISMATCH", "COMPAT_NOT_SUPPORTED_ON_DEVICE"),
        "NVRM: API mismatch",
        r"<<does not match DSO version>>",
    ),
    *_cuda(
        "gpu-driver-mismatch",
        "{who} was not built for this kind of GPU",
        "Rebuild it for the card's compute capability (`-arch`), or ask for another kind of card.",
        "no kernel image is available for execution",
        "invalid device function",
        "device kernel image is invalid",
        *_named("NO_BINARY_FOR_GPU", "NO_KERNEL_IMAGE_FOR_DEVICE", "INVALID_DEVICE_FUNCTION"),
        "_STATUS_ARCH_MISMATCH",
    ),
    *_cuda(
        "gpu-unavailable",
        "{who} uses a build of PyTorch that is for the CPU alone",
        "Install a CUDA build of PyTorch in the environment that the job uses.",
        "Torch not compiled with CUDA enabled",
    ),
    *_cuda(
        "gpu-unavailable",
        "{who} found no GPU that it could use",
        "Ask the scheduler for a GPU, and check `nvidia-smi` and CUDA_VISIBLE_DEVICES in the job.",
        r"[Nn]<<o CUDA-capable device>>",
        "no ROCm-capable device is detected",
        r"<<No >>(?:CUDA|HIP) GPUs are available",
        *_named("NO_DEVICE", "STUB_LIBRARY", "SYSTEM_NOT_READY"),
        "CUDA driver is a stub library",
        "Found no NVIDIA driver on your system",
        "couldn't communicate with the NVIDIA driver",
        "No devices were found",
        r"<<Failed to initialize NVML>>(?!: Driver/)",
        "system not yet initialized",
        "CUDA driver initialization failed",
        "CUDA unknown error - this may be due to",
        "but torch.cuda.is_available() is False",
        "is only supported with GPUs, no GPUs found",
        "could not select device driver",
        r"(?:CUDA|cuda).{0,60}<<initialization error>>",
        r"<<call to cuInit returned error>> 100",
        r"<<cudaGetDeviceCount returned>> (?:38|100)\b",
        r"<<Cannot assign a device for operation>>.{0,300}?GPU",
        r"<<libcuda.so>>[.\d]*: cannot open shared object file(?:: No such file)?",
    ),
    # Programs say these in their own words, and many then go on with the CPU.
    *says(
        "cuda",
        "error",
        "gpu-unavailable",
        "{who} found no GPU that it could use",
        *(AFTER_ALARM + entry for entry in _NONE_FOUND),
        *(entry + BEFORE_ALARM for entry in _NONE_FOUND),
        advice="Ask the scheduler for a GPU, and check `nvidia-smi` in the job.",
    ),
    *_cuda(
        "gpu-unavailable",
        "the GPU that {who} wanted is busy, or is not among those that the job was given",
        "Number the job's own cards from 0, and give each process its own.",
        r"<<CUDA-capable device>>(?:s are|\(s\) is/are) busy or unavailable",
        "invalid device ordinal",
        "exclusive-thread device already in use",
        *_named("DEVICES_UNAVAILABLE", "DEVICE_UNAVAILABLE", "INVALID_DEVICE"),
        "Duplicate GPU detected",
    ),
    *_cuda(
        "gpu-fault",
        "a GPU of {who} reported a hardware fault",
        "Tell the node's administrator, and run on another card.",
        "uncorrectable ECC error",
        "uncorrectable NVLink error",
        *_named("ECC_UNCORRECTABLE", "NVLINK_UNCORRECTABLE"),
        "cudaErrorECCUncorrectable",
        "has fallen off the bus",
        "GPU is lost",
        "Unable to determine the device handle for GPU",
    ),
    *_cuda(
        "gpu-fault",
        "a GPU kernel of {who} failed",
        "CUDA reports this at a later call: find the kernel with `compute-sanitizer`, or with "
        "CUDA_LAUNCH_BLOCKING=1.",
        r"<<an illegal >>(?:memory access|instruction) was encountered",
        "unspecified launch failure",
        "device-side assert triggered",
        r"block: \[[\d,]+\], thread: \[[\d,]+\] <<Assertion>>",
        r"(?:CUDA|[Cc]uda).{0,80}<<misaligned address>>",
        "the launch timed out and was terminated",
        "too many resources requested for launch",
        "invalid configuration argument",
        "hardware stack error",
        "invalid program counter",
        *_named("ILLEGAL_ADDRESS", "ILLEGAL_INSTRUCTION", "MISALIGNED_ADDRESS", "ASSERT"),
        *_named("LAUNCH_FAILED", "LAUNCH_FAILURE", "LAUNCH_TIMEOUT", "LAUNCH_OUT_OF_RESOURCES"),
        "Illegal address during kernel execution",
        "_STATUS_EXECUTION_FAILED",
        "Memory access fault by GPU",
        r"<<Invalid __>>(?:global|shared|local)__ (?:read|write)",
        "NVRM: Xid",
        "Xid (PCI:",
    ),
    *says(
        "cuda",
        "fatal",
        "hang",
        "{who} gave up waiting for the other ranks in a collective operation",
        "Watchdog caught collective operation timeout",
        "Some NCCL operations have failed or timed out",
        "watchdog got stuck for",
        r"<<Timed out waiting>> \d+ms for (?:recv|send) operation",
        "failed to pass monitoredBarrier",
        r"<<Timed out after>> \d+ seconds waiting for clients",
        "Timed out initializing process group in store based barrier",
        advice="Look for a rank that died, is slow or took another branch: each must make the "
        "same collective calls in the same order.",
    ),
    *says(
        "cuda",
        "symptom",
        "gpu-fault",
        "a CUDA call failed in {who}",
        "ncclUnhandledCudaError",
        "unhandled cuda error",
        r"<<CUDA error: >>(?!no error)",
        advice="Run it again with CUDA_LAUNCH_BLOCKING=1, and NCCL_DEBUG=WARN, to see which.",
    ),
]

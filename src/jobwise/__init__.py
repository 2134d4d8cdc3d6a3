"""A batch system for serial, GPU and MPI jobs that says why a job failed.

`__all__` is the whole public API. Its names load on first use, so that the command starts fast.
"""

TYPE_CHECKING = False  # as in `typing`, which must not be imported before `main` cleans sys.path
if TYPE_CHECKING:
    from jobwise.client.api import Client, Job
    from jobwise.client.executor import Executor, JobFailed
    from jobwise.investigate.explain import explain
    from jobwise.model.errors import InvalidRequest, JobwiseError, PoolUnavailable, UnknownJob
    from jobwise.model.failure.diagnosis import Diagnosis
    from jobwise.model.pool.status import JobStatus

__all__ = [
    "Client",
    "Diagnosis",
    "Executor",
    "InvalidRequest",
    "Job",
    "JobFailed",
    "JobStatus",
    "JobwiseError",
    "PoolUnavailable",
    "UnknownJob",
    "explain",
]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'jobwise' has no attribute {name!r}")
    import importlib

    modules = (
        "model.errors",
        "model.pool.status",
        "model.failure.diagnosis",
        "investigate.explain",
        "client.api",
        "client.executor",
    )
    loaded = (importlib.import_module(f"jobwise.{module}") for module in modules)
    return next(getattr(module, name) for module in loaded if hasattr(module, name))


def __dir__() -> list[str]:
    return list(__all__)

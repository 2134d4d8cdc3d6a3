"""Python functions as jobs."""

import concurrent.futures as futures
import contextlib
import os
import pickle
import shutil
import sys
import tempfile
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import Any, NamedTuple, ParamSpec, TypeVar, Unpack

import cloudpickle

from jobwise.client.options import Options, build_spec
from jobwise.client.pool import Pool
from jobwise.client.preflight import misfit_text
from jobwise.investigate.explain import explanation
from jobwise.model.errors import InvalidRequest, JobwiseError
from jobwise.model.failure.diagnosis import Diagnosis
from jobwise.model.ids import JobId
from jobwise.model.pool.settings import Home
from jobwise.model.pool.status import JobStatus
from jobwise.render.explanation import explanation_text
from jobwise.transport.requests import Selection

P = ParamSpec("P")
T = TypeVar("T")

MOST_AT_ONCE = 500
_NOT_FOR_A_CALL = ("array", "items", "each", "rows", "mpi", "hold")
# It needs only cloudpickle, so it starts fast and runs in a container that lacks jobwise.
_RUN_A_CALL = """\
import os, pickle, sys, traceback, cloudpickle
def rebuilt(kind, base, args, state, slots):
    error = base.__new__(kind, *args)
    base.__init__(error, *args)
    vars(error).update(state)
    for name, value in slots.items():
        object.__setattr__(error, name, value)
    return error
def slots_of(error):
    state = object.__getstate__(error)
    return state[1] if isinstance(state, tuple) else {}
def portable(value):
    try:
        return pickle.loads(cloudpickle.dumps(value))
    except Exception:
        if isinstance(value, (list, tuple)) and all(isinstance(x, BaseException) for x in value):
            return [Bypassing(x) for x in value]  # those of a group
        return repr(value)
class Bypassing:
    # For an exception whose __init__ does not take its own args, or that holds such as a lock.
    def __init__(self, error):
        self.error = error
    def __reduce__(self):
        kind = type(self.error)
        base = next(x for x in kind.__mro__ if x.__module__ == "builtins")
        args = [portable(x) for x in base.__reduce__(self.error)[1]]
        parts = vars(self.error), slots_of(self.error)
        return rebuilt, (kind, base, args, *({k: portable(x[k]) for k in x} for x in parts))
def pickled(text, error):
    for form in (error, Bypassing(error)):
        try:
            data = cloudpickle.dumps((text, form))
            copy = pickle.loads(data)[1]
            if form is not error or (str(copy), slots_of(copy)) == (str(error), slots_of(error)):
                return data
        except Exception:
            pass
    return cloudpickle.dumps((text, RuntimeError(text.splitlines()[-1])))
def main(path):
    if os.path.exists(path + ".result"):  # of an earlier attempt
        os.unlink(path + ".result")
    try:
        with open(path + ".call", "rb") as file:
            sys.path[:] = pickle.load(file) + sys.path
            function, args, kwargs = pickle.load(file)
        save(path, cloudpickle.dumps((None, function(*args, **kwargs))))
    except BaseException as error:
        text = traceback.format_exc()
        save(path, pickled(text, error))
        sys.exit(text)
def save(path, data):
    with open(path + ".new", "wb") as file:
        file.write(data)
    os.replace(path + ".new", path + ".result")
if __name__ == "__main__":
    main(sys.argv[1])
"""


class JobFailed(JobwiseError):
    """An executor's job ended with neither a result nor an exception, as by a crash or a kill."""

    def __init__(self, message: str, diagnosis: Diagnosis | None = None) -> None:
        super().__init__(message)
        self.diagnosis = diagnosis


class _JobTraceback(Exception):
    """Shown as the cause of an exception that came from a job."""


class _Call(NamedTuple):
    """One that is yet to be a job, with its surroundings at the time of `submit`."""

    name: str
    path: str
    future: futures.Future[Any]
    cwd: str
    environ: dict[bytes, bytes]


class Executor(futures.Executor):
    """Runs each call as a job, with the options of `submit`."""

    def __init__(
        self,
        max_workers: int | None = None,
        *,
        home: str | os.PathLike[str] | None = None,
        **options: Unpack[Options],
    ) -> None:
        if max_workers is not None and max_workers < 1:
            raise InvalidRequest("max_workers must be 1 or more.")
        if wrong := [name for name in _NOT_FOR_A_CALL if options.get(name)]:
            raise InvalidRequest(f"{wrong[0]} is not for an executor.", "Use its `map`.")
        build_spec([sys.executable], options, os.environb)  # so that a wrong option is raised here
        self._pool, self._options = Pool(Home.locate(home)), options
        self._most = min(max_workers or MOST_AT_ONCE, MOST_AT_ONCE)
        self._folder, self._numbers = "", count()
        self._lock = threading.Condition(threading.RLock())
        self._waiting = deque[_Call]()
        self._jobs: dict[int, tuple[str, futures.Future[Any]]] = {}
        self._last_job, self._is_shut = 0, False
        self._collector: threading.Thread | None = None

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> futures.Future[T]:
        call = pickle.dumps(list(map(os.path.abspath, sys.path))) + cloudpickle.dumps(
            (fn, args, kwargs)
        )
        future = futures.Future[T]()
        with self._lock:
            if self._is_shut or not threading.main_thread().is_alive():
                raise RuntimeError("cannot schedule new futures after shutdown")
            if not self._folder:  # where the nodes see it too
                self._folder = tempfile.mkdtemp(prefix=".jobwise-calls-", dir=os.getcwd())
                Path(self._folder, "call.py").write_text(_RUN_A_CALL)
                weakref.finalize(self, _remove, self._folder, os.getpid())
            path = f"{self._folder}/{next(self._numbers)}"
            Path(f"{path}.call").write_bytes(call)
            cwd, environ = os.getcwd(), dict(os.environb)
            if self._waiting and self._waiting[-1].environ == environ:  # keep one copy
                environ = self._waiting[-1].environ
            self._waiting.append(_Call(_name_of(fn), path, future, cwd, environ))
            self._submit_some()
            if self._jobs and not self._collector:
                self._collector = threading.Thread(target=self._collect, name="jobwise-executor")
                self._collector.start()
        return future

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        **more: Any,
    ) -> Iterator[T]:
        """One job makes `chunksize` of the calls."""
        if chunksize < 1:
            raise InvalidRequest("chunksize must be 1 or more.")
        if chunksize == 1:
            return super().map(fn, *iterables, timeout=timeout, **more)

        def each(chunk: list[tuple[Any, ...]]) -> list[T]:
            return [fn(*args) for args in chunk]

        each.__name__, calls = _name_of(fn), zip(*iterables, strict=False)
        chunks = iter(lambda: list(islice(calls, chunksize)), [])
        return (x for done in super().map(each, chunks, timeout=timeout, **more) for x in done)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._lock:
            self._is_shut, collector = True, self._collector
            if cancel_futures:
                self._cancel_unstarted()
            if not collector:
                self._tidy()
        if wait and collector and collector is not threading.current_thread():
            collector.join()

    def _cancel_unstarted(self) -> None:
        for call in list(self._waiting):
            call.future.cancel()
        ours = Selection(tuple(map(JobId, self._jobs)))
        for job in list(self._pool.all_listed(ours))[::-1] if self._jobs else ():
            if job.state in ("pending", "held"):
                self._jobs[int(job.id)][1].cancel()

    def _submit_some(self) -> None:
        while self._waiting and len(self._jobs) < self._most:
            name, path, future, cwd, environ = self._waiting.popleft()
            if future.cancelled():
                future.set_running_or_notify_cancel()
                continue
            try:
                options: Options = {
                    "name": name,
                    "output": f"{path}.out".replace("%", "%%"),
                    **self._options,
                    "cwd": os.path.join(cwd, os.fsdecode(self._options.get("cwd") or "")),
                }
                argv = [sys.executable, f"{self._folder}/call.py", path]
                answer = self._pool.submit(
                    *build_spec(argv, options, environ), refuse_unsatisfiable=True
                )
                if answer.job is None:
                    raise InvalidRequest(
                        misfit_text(answer.unsatisfiable) if answer.unsatisfiable else ""
                    )
            except Exception as error:
                _settle(future, error, None)
            else:
                self._jobs[answer.job], self._last_job = (path, future), answer.job
                future.add_done_callback(self._canceller(answer.job))

    def _canceller(self, job: int) -> Callable[[futures.Future[Any]], None]:
        def cancel(future: futures.Future[Any]) -> None:
            if future.cancelled():
                self._pool.change("cancel", Selection((JobId(job),)), "through its future")

        return cancel

    def _collect(self) -> None:
        while True:
            with self._lock:
                self._submit_some()
                if not (jobs := list(self._jobs)):
                    self._collector = None
                    self._tidy()
                    return
                newer_than = self._last_job
            ended: dict[int, JobStatus | Exception]
            try:
                found = self._pool.ended_among(jobs, 60, newer_than)
                ended = {int(job.id): job for job in found}
                if not found:  # somebody else's job may have woken us
                    with self._lock:
                        self._last_job = max(self._last_job, self._pool.wait(()).last_job)
            except Exception as error:
                ended = dict.fromkeys(jobs, error)
            for job, status in ended.items():
                self._finish(*self._take(job), status)

    def _take(self, job: int) -> tuple[str, futures.Future[Any]]:
        """So that no variable keeps a result alive while the next is awaited."""
        with self._lock:
            return self._jobs.pop(job)

    def _finish(self, path: str, future: futures.Future[Any], job: JobStatus | Exception) -> None:
        try:
            if isinstance(job, Exception):
                raise job
            text = None
            value: Any = None
            has_result = os.path.exists(f"{path}.result")
            if has_result:
                text, value = pickle.loads(Path(f"{path}.result").read_bytes())
            if text and job.exit_code == 1:
                cause = _JobTraceback(f"in job {job.id}\n{text}")
                BaseException.__setattr__(value, "__cause__", cause)  # it may be a frozen dataclass
                raise value
            if not future.cancelled() and (job.state != "completed" or not has_result):
                found = explanation(self._pool.evidence(JobId(int(job.id))))
                early = "The function exited, and did not return. " * (job.state == "completed")
                raise JobFailed(early + explanation_text(found), found)
        except BaseException as error:
            _settle(future, error, None)
        else:
            _settle(future, None, value)
        for kind in ("call", "result"):
            Path(f"{path}.{kind}").unlink(missing_ok=True)

    def _tidy(self) -> None:
        """What the calls have printed stays until the end."""
        if self._is_shut and self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)
        with contextlib.suppress(OSError):
            self._pool.close()


def _name_of(fn: object) -> str:
    return getattr(fn.func if isinstance(fn, partial) else fn, "__name__", "").strip("<>") or "call"


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # and not a fork of it
        shutil.rmtree(folder, ignore_errors=True)


def _settle(future: futures.Future[Any], error: BaseException | None, value: object) -> None:
    if not future.set_running_or_notify_cancel():
        return
    if error is not None:
        future.set_exception(error)
    else:
        future.set_result(value)

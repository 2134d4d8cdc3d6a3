"""`jobwise.Executor`, used from a script as a person would write it."""

SCRIPT = """
import concurrent.futures, ctypes, os, signal, time, jobwise

class Mine(Exception):
    def __init__(self, what, count):
        super().__init__(f"{what} {count}")
        self.count = count

def fail():
    raise Mine("as itself", 2)

with jobwise.Executor(memory="500M") as pool:
    offset = 10
    assert list(pool.map(lambda n: n * n + offset, range(6))) == [10, 11, 14, 19, 26, 35]
    error = pool.submit(fail).exception()
    assert (type(error), error.args, error.count) == (Mine, ("as itself 2",), 2), error
    assert "in fail" in str(error.__cause__)
    crash = pool.submit(ctypes.string_at, 0).exception()
    assert isinstance(crash, jobwise.JobFailed) and "null pointer" in str(crash), crash
    assert crash.diagnosis.cause == "null-dereference", crash.diagnosis.cause
    killed = pool.submit(lambda: os.kill(os.getpid(), signal.SIGKILL)).exception()
    assert isinstance(killed, jobwise.JobFailed) and "SIGKILL" in str(killed), killed
    slow, quick = pool.submit(time.sleep, 600), pool.submit(int, "7")
    assert next(concurrent.futures.as_completed([slow, quick])).result() == 7
    assert slow.cancel()
assert not [name for name in os.listdir() if "calls" in name]
try:
    jobwise.Executor(memory="much")
except jobwise.InvalidRequest:
    print("done")
"""

LIKE_THE_STANDARD_ONES = """
import dataclasses, os, threading, time, jobwise

class Missing(OSError):
    def __init__(self, path):
        super().__init__(2, "gone", path)
        self.lock = threading.Lock()

@dataclasses.dataclass(frozen=True)
class Frozen(Exception):
    count: int

class Slotted(Exception):
    __slots__ = ("step", "unset")

def at_step(step):
    error = Slotted("diverged")
    error.step = step
    return error

def fail(kind, argument):
    raise kind(argument)

def until(name):
    while not os.path.exists(name):
        time.sleep(0.02)
    return name

pool, top = jobwise.Executor(1), os.getcwd()
pool.submit(until, "first")
os.environ["SAMPLE"] = "a"
queued = pool.submit(lambda: (os.getcwd(), os.environ["SAMPLE"]))
os.environ["SAMPLE"] = "b"
os.chdir("/")
open(f"{top}/first", "w").close()
assert queued.result() == (top, "a")
os.chdir(top)
error = pool.submit(fail, Missing, "f").exception()
assert (type(error), error.errno, error.filename) == (Missing, 2, "f"), error
error = pool.submit(fail, lambda path: ExceptionGroup("all", [Missing(path)]), "g").exception()
assert error.exceptions[0].filename == "g", error
assert pool.submit(fail, Frozen, 3).exception() == Frozen(3)
assert pool.submit(fail, at_step, 4).exception().step == 4
assert "did not return" in str(pool.submit(os._exit, 0).exception())
assert list(pool.map(pow, range(5), [2] * 9, chunksize=3)) == [0, 1, 4, 9, 16]
assert len(jobwise.Client().jobs(name="pow")) == 2

with jobwise.Executor(2, cpus=2) as other:
    running, *waiting = (other.submit(until, "second") for _ in range(3))
    while not jobwise.Client().jobs(name="until", states=["running"]):
        time.sleep(0.02)
    other.shutdown(wait=False, cancel_futures=True)
    open("second", "w").close()
assert running.result() == "second" and all(one.cancelled() for one in waiting)
pool.submit(int).add_done_callback(lambda future: print(future.result()))
"""


def test_chunks_queued_calls_and_an_exit_with_no_shutdown(pool):
    pool.start(2)
    done = pool.python(LIKE_THE_STANDARD_ONES)
    assert done.stdout == "0\n", done.stderr
    assert not list(pool.folder.glob(".jobwise-calls-*"))


def test_results_exceptions_crashes_and_cancelling(pool):
    pool.start(2)
    done = pool.python(SCRIPT)
    assert done.stdout == "done\n", done.stderr

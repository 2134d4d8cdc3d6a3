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


def test_results_exceptions_crashes_and_cancelling(pool):
    pool.start(2)
    done = pool.python(SCRIPT)
    assert done.stdout == "done\n", done.stderr

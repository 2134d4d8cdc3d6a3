import os
import signal
import subprocess

import pytest
from hypothesis import settings
from support.machine import need, need_root
from support.pool import AS_NOBODY, JOBWISE, Pool

# The same examples on every run, and no clock in the verdict.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A run that was started in the background ignores Ctrl-C, and so would all that it starts.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """CI installs everything, so a test that skips there has hidden a fault."""
    report = yield
    if report.skipped and os.environ.get("CI") and not item.get_closest_marker("gpu"):
        report.outcome = "failed"
        report.longrepr = f"Skipped in CI: {report.longrepr[-1]}"
    return report


@pytest.fixture
def pool():
    """An empty pool, whose server starts with the first command."""
    made = Pool()
    yield made
    made.close()


@pytest.fixture(params=["root", "ordinary user"])
def anyones_pool(request):
    if request.param == "root":
        need_root()
    as_nobody = request.param != "root" and os.geteuid() == 0
    if as_nobody:
        need("setpriv")
        if subprocess.run([*AS_NOBODY, JOBWISE, "--help"], capture_output=True).returncode:
            pytest.skip("needs a Python and a checkout that an ordinary user can read")
    made = Pool(as_nobody=as_nobody)
    yield made
    made.close()

import itertools
import os
import signal
import subprocess

import pytest
from hypothesis import settings
from support.depth import IS_THOROUGH, examples
from support.machine import need, need_root
from support.pool import AS_NOBODY, JOBWISE, Pool

# The same examples on every run, and no clock in the verdict.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=examples(100)
)
settings.load_profile("seeded")

# A run that was started in the background ignores Ctrl-C, and so would all that it starts.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Apply `sampled`. If its words match no case, all the cases run."""
    if IS_THOROUGH:
        return
    kept = []
    for _, group in itertools.groupby(items, lambda item: (item.path, item.originalname)):
        cases = list(group)
        marker = cases[0].get_closest_marker("sampled")
        words = marker.args if marker else ()
        kept += [case for case in cases if any(w in case.callspec.id for w in words)] or cases
    config.hook.pytest_deselected(items=list(set(items) - set(kept)))
    items[:] = kept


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

import pytest
from support.schedulers import gridengine, htcondor, site_folder, slurm  # noqa: F401
from support.shims import Shell


@pytest.fixture
def shell(pool):
    """Makes a shell of a dialect, for a pool of four CPUs."""
    pool.start(4)
    return lambda dialect: Shell(pool, dialect)

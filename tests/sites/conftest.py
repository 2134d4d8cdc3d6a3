import pytest
from support.schedulers import gridengine, htcondor, slurm  # noqa: F401
from support.sites import Login


def _login(request, dialect):
    login = Login(dialect, request.getfixturevalue(dialect))
    yield login
    login.close()


@pytest.fixture(
    params=[
        pytest.param(name, marks=pytest.mark.xdist_group(name))
        for name in ("slurm", "gridengine", "htcondor")
    ]
)
def site(request):
    yield from _login(request, request.param)


@pytest.fixture
def at_slurm(request):
    yield from _login(request, "slurm")


@pytest.fixture
def at_gridengine(request):
    yield from _login(request, "gridengine")


@pytest.fixture
def at_htcondor(request):
    yield from _login(request, "htcondor")

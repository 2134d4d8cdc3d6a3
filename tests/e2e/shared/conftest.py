import pytest
from support.users import SharedPool


@pytest.fixture
def lab():
    made = SharedPool()
    yield made
    made.close()

import pytest
from support.terminal import Session


@pytest.fixture
def user(pool):
    session = Session(pool)
    yield session
    session.close()

import os
import pathlib
import tempfile

import pytest
from support.machine import need, need_root
from support.recording import NOBODY, Keeper


@pytest.fixture
def keeper(tmp_path):
    with Keeper(tmp_path) as keeper:
        yield keeper


@pytest.fixture
def unprivileged():
    """A keeper that runs as an ordinary user, in a folder that root can put programs in."""
    need_root()
    need("setpriv")
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        with Keeper(pathlib.Path(folder), NOBODY) as keeper:
            yield keeper

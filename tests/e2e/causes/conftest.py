"""Runs each program in a real pool, and asks why it ended as it did."""

import os

import pytest
from support.pool import Pool

from jobwise import Client
from jobwise.render.explanation import explanation_json, explanation_text

CPUS = min(len(os.sched_getaffinity(0)), 4)


class Told(dict):
    """The JSON of an explanation, and its text on one line."""

    def __init__(self, diagnosis):
        super().__init__(explanation_json(diagnosis))
        self.text = " ".join(explanation_text(diagnosis).split())


@pytest.fixture(scope="session")
def shared_pool():
    made = Pool()
    made.start(CPUS)
    yield made
    made.close()


@pytest.fixture
def why(shared_pool, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in shared_pool.env.items():
        monkeypatch.setenv(name, value)

    def run(*command, **options):
        with Client() as client:
            # With every CPU, jobs of several test processes are not pinned to the same one.
            job = client.submit([str(word) for word in command], cpus=CPUS, **options)
            job.wait()
            return Told(job.why())

    return run

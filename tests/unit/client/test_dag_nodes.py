"""A node's job is the same whether its file is read afresh or follows from the node before."""

import os

import pytest
from msgspec.structs import replace

from jobwise.client.dags import specs
from jobwise.dialects.description import Allocation, Host
from jobwise.dialects.htcondor.dags import DagNode
from jobwise.dialects.runtime import prepare
from jobwise.model.errors import InvalidRequest
from jobwise.model.job.context import Context

# The lines of a submit file, and whether the second node's job can follow from the first.
FILES = [
    ("arguments = -n $(x) $(JOB)", True),
    ("y = $(x)\noutput = $(y).$(Cluster).out\nlog = $(JOB).log\nenvironment = X=$(x)", True),
    ("initialdir = $(x)\ntransfer_input_files = in$INT(x,%03d)", True),
    ("n1 = out\nn2 = $(Cluster)\noutput = $(n$(x))", True),
    ("request_cpus = $(x)", False),
    ("request_memory = $(x)G\narguments = $(x)", False),
    ("executable = run$(x)", False),
    ("max_retries = $(x)", False),
    ("on_exit_remove = ExitCode == $(x)", False),
    ("x = 7\narguments = $(x)", False),
    ("x = $(x)0\narguments = $(x)", False),
    ("if $(x) == 1\narguments = first\nendif", False),
    ("name$(x) = a\narguments = $(name1)", False),
    ("queue $(x)", False),
    ("arguments = $(x) $(item)\nqueue in a", False),
    ("include : other", False),
]


@pytest.fixture
def here(tmp_path):
    (tmp_path / "other").write_text("arguments = $(x)\n")
    return Context(host="h", cwd=os.fsencode(tmp_path))


def job_of(reader, lines, value):
    node = DagNode(f"N{value}", inline=f"executable = run\n{lines}\n", variables={"X": value})
    spec = reader.spec(node, {"JOB": node.name})
    batches = [replace(x, macros=x.macros | {b"submit_time": b""}) for x in spec.condor.batches]
    return replace(spec, condor=replace(spec.condor, batches=batches))


@pytest.mark.parametrize(("lines", "follows"), FILES)
def test_a_node_gets_the_job_that_its_file_says(here, monkeypatch, lines, follows):
    alone = job_of(specs.NodeReader(here, {}), lines, "2")
    reads, read = [], specs.read_text
    monkeypatch.setattr(specs, "read_text", lambda *a, **k: reads.append(a) or read(*a, **k))
    job_of(reader := specs.NodeReader(here, {}), lines, "1")
    assert job_of(reader, lines, "2") == alone
    assert len(reads) == 2 - follows


def test_a_wrong_value_of_a_later_node_is_refused_with_its_line(here):
    job_of(reader := specs.NodeReader(here, {}), "transfer_input_files = $(x)", "a")
    with pytest.raises(InvalidRequest, match=r"line 2.*URL"):
        job_of(reader, "transfer_input_files = $(x)", "https://example.org/a")


@pytest.mark.parametrize("value", ["$(Cluster)", "$INT(ClusterId)", "$$([ClusterId])"])
def test_a_value_may_bring_in_the_id_of_the_job(here, value):
    job_of(reader := specs.NodeReader(here, {}), "arguments = $(x)", "a")
    spec = job_of(reader, "arguments = $(x)", value)
    assert prepare(spec, Allocation(42, None, (Host("h", 1, 1),), b"/tmp")).argv[1:] == (b"42",)

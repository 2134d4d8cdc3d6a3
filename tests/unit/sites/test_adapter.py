"""Every part of a job's request reaches every scheduler, or its owner is told that it cannot."""

import pytest
from msgspec.structs import replace
from support.jobfiles import shell

from jobwise.dialects.placing import placement_flags
from jobwise.model.errors import InvalidRequest
from jobwise.model.job.jobfile import DIALECTS
from jobwise.model.job.spec import JobSpec, Resources
from jobwise.model.pool.sites import Site
from jobwise.model.units import GIB
from jobwise.sites.adapter import adapter_of
from jobwise.sites.adapters import submit_file

PLAIN = Resources(ranks=4, nodes=1)
OTHER = {
    "cpus": 2,
    "ranks": 8,
    "memory": GIB,
    "time_limit": 600.0,
    "nodes": 2,
    "spare_cpus": 1,
    "memory_per_cpu": GIB,
    "gpus": 1,
    "gpus_per_rank": 1,
    "exclusive": True,
    "gpu_type": "a100",
    "gpu_memory": GIB,
    "only_on": ("n1",),
    "never_on": ("n1",),
    "including": ("n1",),
    "features": (("avx",),),
}


def asked(dialect, resources):
    adapter = adapter_of(dialect)({})
    spec = JobSpec("job", (b"true",), b"/", {}, shell(), resources)
    try:
        warnings = adapter.vet(spec, Site(dialect, dialect))
    except InvalidRequest as refusal:
        return str(refusal)
    size = submit_file._size(spec) if dialect == "htcondor" else adapter.size_flags(spec)
    return warnings, size, placement_flags(spec, dialect)


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("field", sorted({*Resources.__struct_fields__} - {"ranks_per_node"}))
def test_no_resource_is_dropped_in_silence(dialect, field):
    plain = replace(PLAIN, gpus=1) if field.startswith("gpu_") else PLAIN
    assert asked(dialect, replace(plain, **{field: OTHER[field]})) != asked(dialect, plain)

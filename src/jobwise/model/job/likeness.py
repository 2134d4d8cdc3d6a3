"""Which jobs are alike enough to share a batch."""

import zlib

from msgspec.msgpack import encode

from jobwise.model.job.spec import JobSpec

LARGEST_IN_BATCH = 1 << 17  # bytes of a spec, since a batch is one message


def likeness_of(spec: JobSpec) -> int:
    """A checksum of a job's programs, and of all that a batch has only one of. 0: it goes alone."""
    if spec.array or spec.dag or spec.attach or len(encode(spec)) > LARGEST_IN_BATCH:
        return 0
    who, script = spec.submitter, spec.script and spec.script.text
    programs = spec.argv[:1], [one.path for one in spec.programs], script
    keeper = who.inheritance, who.gid, who.group, who.cpus, b"JOBWISE_JOB_ID" in who.env
    return 1 + zlib.crc32(encode((programs, keeper, spec.env.get(b"TMPDIR"))))

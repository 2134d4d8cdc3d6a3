"""Runs a step's command inside an image, through Apptainer."""

from collections.abc import Iterable

from msgspec.structs import replace

from jobwise.context.command import find_runtime
from jobwise.execution.launch import Launch
from jobwise.model.spec import JobSpec


def in_container(spec: JobSpec, launch: Launch, binds: Iterable[bytes] = ()) -> Launch:
    """`binds` are folders that the job needs, beside its directory. With `--mpi` the launcher
    stays outside, and each rank has a container of its own."""
    if spec.container is None or not launch.argv:
        return launch
    # An HTCondor job has no PATH of its own. With no runtime, it fails as for any missing command.
    runtime = find_runtime(launch.cwd, launch.env, spec.submitter.env) or b"apptainer"
    words = [runtime, b"--quiet", b"exec", *([b"--nv"] if launch.cards else [])]
    for folder in dict.fromkeys((launch.cwd, *binds)):
        words += [b"--mount", _mount(folder)]
    # Without --no-eval, a shell reads the arguments once more in an image from Docker.
    words += [b"--no-eval", b"--pwd", launch.cwd, spec.container]
    outside = spec.launcher_words
    return replace(launch, argv=(*launch.argv[:outside], *words, *launch.argv[outside:]))


def _mount(folder: bytes) -> bytes:
    """It is a line of CSV, so that unlike with --bind, a path may hold commas and colons."""
    path = folder.replace(b'"', b'""')
    return b'type=bind,"source=%s","destination=%s"' % (path, path)

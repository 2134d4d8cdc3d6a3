"""A script runs where it was submitted from, as long as that file is still the same."""

import contextlib
import os

from jobwise.model.spec import JobSpec


def unchanged_original(spec: JobSpec) -> bytes | None:
    path = os.path.join(spec.submitter.cwd, spec.argv[0].removeprefix(b"./"))
    if spec.script and os.path.isfile(path):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            if file.read(len(spec.script.text) + 1) == spec.script.text:
                return path
    return None

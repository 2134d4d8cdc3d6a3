"""The script that a job ran, and every secret that can be known of a job."""

import os
import re
from collections.abc import Iterator

from jobwise.investigate.bundle.privacy import contexts_of, is_from_bundle, tasks_of
from jobwise.model.failure.evidence import Evidence, GroupedEvidence
from jobwise.model.secrets.hiding import Secrets
from jobwise.model.units import KIB

MAX_SCRIPT_SIZE = 256 * KIB

_INTERPRETERS = re.compile(rb"(?:ba|da|t?c|k|z)?sh|(?:python|pypy|perl)[0-9.]*|Rscript|julia|ruby")


def secrets_of(evidence: Evidence | GroupedEvidence, *sources: object) -> Secrets:
    """The secrets in the evidence, in the job's script, and in the asker's environment."""
    scripts = (script[1] for script in map(script_of, tasks_of(evidence)) if script)
    return Secrets(evidence, *scripts, os.environ, *sources)


def script_of(task: Evidence) -> tuple[bytes, bytes] | None:
    """The path and text of the script that the job ran. Its data files are never taken."""
    if task.script:
        return task.argv[0], task.script.text
    for path in _possible_scripts(task):
        from jobwise.system.files import open_regular  # a log is also explained on Windows

        if (fd := open_regular(path)) is not None:
            with open(fd, "rb") as file:
                text = file.read(MAX_SCRIPT_SIZE + 1)
            if len(text) <= MAX_SCRIPT_SIZE and b"\0" not in text:
                return path, text
    return None


def _possible_scripts(task: Evidence) -> Iterator[bytes]:
    contexts = contexts_of(task)
    if not task.argv or not contexts or is_from_bundle(task):
        return
    context = contexts[-1]
    if _INTERPRETERS.fullmatch(os.path.basename(task.argv[0])):
        for word in task.argv[1:]:
            if re.fullmatch(rb"-\w*[cm]|-|-s", word):  # the program is not in a file
                return
            if not word.startswith(b"-"):
                yield os.path.join(context.cwd, word)
                return
    elif context.command and context.command.path:
        yield os.fsencode(context.command.path)

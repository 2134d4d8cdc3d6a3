"""The Python frames of a process that is being held, or of a core with all its memory."""

import os

from pystack.engine import NativeReportingMode, get_process_threads, get_process_threads_for_core

from jobwise.model.failure.trace import Frame
from jobwise.symbols.requests import ReadPython, SymbolAnswer
from jobwise.symbols.sources import Sources, path_text

MAX_FRAMES = 128


def read_python(request: ReadPython) -> SymbolAnswer:
    if request.core is None:
        threads = get_process_threads(request.pid, stop_process=False)
    else:
        threads = get_process_threads_for_core(
            f"/proc/self/fd/{request.core}",
            os.fsdecode(request.executable),
            native_mode=NativeReportingMode.OFF,
        )
    sources = Sources(f"/proc/{request.pid}/root" if request.pid else None)
    try:
        folders = [os.readlink(f"/proc/{request.pid}/cwd")]
    except OSError:
        folders = []
    found = {}
    for thread in threads:
        frames = []
        for frame in list(thread.frames)[::-1][:MAX_FRAMES]:
            file, line = sources.resolve(frame.code.filename, folders), frame.code.location.lineno
            source = sources.line(file, line)
            frames.append(Frame(frame.code.scope, path_text(file), line or None, source=source))
        if frames:
            found[thread.tid] = tuple(frames)
    return SymbolAnswer(python_frames=found)

"""The disposable process: one request on stdin, one answer on stdout.

Debug information is a user's input, read by native libraries that may crash or hang on it.
"""

import gc

if __name__ == "__main__":  # a tenth of the start would go in collecting what imports make
    gc.set_threshold(100_000)

import os
import resource
import signal
import sys
from importlib.util import find_spec

import msgspec

from jobwise.model.text import as_text
from jobwise.symbols.requests import (
    TIME_LIMIT,
    Locate,
    ReadCore,
    ReadPython,
    Request,
    SymbolAnswer,
    Unwind,
)


def answer(request: Request) -> SymbolAnswer:
    if isinstance(request, ReadPython):
        from jobwise.symbols.python import read_python

        return read_python(request)
    if not find_spec("drgn"):
        from jobwise.symbols import with_gdb

        if isinstance(request, Unwind):
            return with_gdb.unwind(request)
        return SymbolAnswer(problem="Reading it needs drgn, which is not installed.")
    if isinstance(request, Locate):
        from jobwise.symbols.logged import locate

        return locate(request)
    if isinstance(request, ReadCore):
        from jobwise.symbols.postmortem import examine

        return examine(request)
    from jobwise.symbols.unwinding import unwind

    return unwind(request)


def main() -> None:
    # Whoever asked may be killed before it can enforce the time limit.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    signal.alarm(TIME_LIMIT + 5)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.environ["OMP_NUM_THREADS"] = "2"  # drgn would start one for each core of the node
    request: Request = msgspec.msgpack.decode(sys.stdin.buffer.read(), type=Request)
    try:
        data = msgspec.msgpack.encode(answer(request))
    except Exception as error:
        reason = as_text(os.fsencode(f"{type(error).__name__}: {error}"))
        data = msgspec.msgpack.encode(
            SymbolAnswer(problem=f"The symbols could not be read ({reason}).")
        )
    sys.stdout.buffer.write(data)
    sys.stdout.flush()
    os._exit(0)  # freeing a large program's debug information takes long


if __name__ == "__main__":
    main()

"""Functions and source lines for the addresses in a log's backtrace.

`resolve` asks the disposable process, which runs `locate`.
"""

import contextlib
import os
from collections.abc import Sequence

from jobwise.model.failure.trace import Frame, Stack
from jobwise.symbols.requests import Address, Inquiry, Locate, SymbolAnswer
from jobwise.system.interpreter import own_environment

_TIME_LIMIT = 20


def resolve(addresses: Sequence[Address]) -> tuple[Frame, ...]:
    """A frame for each, empty where nothing is known; or none at all if the process failed."""
    if not addresses:
        return ()
    answer = Inquiry(Locate(tuple(addresses)), [], own_environment()).answer(_TIME_LIMIT)
    return answer.stacks[0].frames if answer.stacks else ()


def locate(request: Locate) -> SymbolAnswer:
    import drgn

    from jobwise.symbols.names import function_name
    from jobwise.symbols.sources import Sources, path_text
    from jobwise.system.files import open_regular

    sources = Sources()

    def load(binary: bytes) -> drgn.Program:
        """Loads a binary at the addresses that it was linked for, which a log gives."""
        program = drgn.Program(drgn.host_platform)
        program.set_enabled_debug_info_finders(["standard"])
        if (fd := open_regular(binary)) is not None:
            module = program.extra_module(os.fsdecode(binary), 0, create=True)
            module.try_file(os.fsdecode(binary), fd=fd, force=True)
            module.address_range = (0, 1 << 47)
        return program

    def describe(program: drgn.Program, place: Address) -> Frame:
        function = file = line = source = None
        with contextlib.suppress(LookupError, UnicodeError):
            address = place.offset + (program.symbol(place.symbol).address if place.symbol else 0)
            function = function_name(program.symbol(address).name)
            name, line = program.source_location(address)[0][:2]
            file = sources.resolve(
                name, [os.path.dirname(os.path.abspath(os.fsdecode(place.binary)))]
            )
            source = sources.line(file, line, os.stat(place.binary).st_mtime)
        return Frame(function, file and path_text(file), line or None, source=source)

    programs = {binary: load(binary) for binary in {place.binary for place in request.addresses}}
    frames = tuple(describe(programs[place.binary], place) for place in request.addresses)
    return SymbolAnswer((Stack(0, frames),))

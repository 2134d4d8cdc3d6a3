"""Reads a pickle as plain data: nothing that it names is imported or called."""

import contextlib
import io
import pickle
import pickletools
from typing import Any

from jobwise.model.units import MIB

_LARGEST = 2 * MIB


class Inert:
    """Stands for any object. It keeps the name of its class, its arguments and its state."""

    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __new__(cls, *arguments: Any, **_: Any) -> "Inert":
        made = super().__new__(cls)
        made.arguments = arguments
        return made

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __call__(self, *arguments: Any) -> "Inert":
        return Inert(*arguments)

    def _ignore(self, *_: Any) -> None:
        pass

    __setitem__ = append = extend = add = _ignore

    def get(self, name: str) -> Any:
        return self.state.get(name) if isinstance(self.state, dict) else None


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[Inert]:
        return type(name, (Inert,), {})


def read_pickle(path: str) -> Any:
    """None if it is large, damaged or unreadable."""
    with contextlib.suppress(Exception), open(path, "rb") as file:
        data = file.read(_LARGEST)
        # This checks each length against the data, which the unpickler would first allocate.
        places = (at for code, at, _ in pickletools.genops(data) if code.name.endswith("PUT"))
        if all(at <= len(data) for at in places if isinstance(at, int)):
            return _InertUnpickler(io.BytesIO(data)).load()
    return None

"""The software and the files that a run depended on, as they were when it ended."""

from jobwise.model.base import Value

CHOOSING_SOFTWARE = frozenset(
    b"PATH LD_LIBRARY_PATH LD_PRELOAD PYTHONPATH VIRTUAL_ENV CONDA_PREFIX LOADEDMODULES"
    b" HOME".split()
)


class FileVersion(Value, frozen=True, array_like=True):
    path: str
    size: int
    modified: float
    checksum: int | None = None  # of a small file
    target: str | None = None  # where its links lead


class Software(Value, frozen=True):
    programs: dict[str, FileVersion] = {}  # by name; with the scripts and modules beside them
    libraries: dict[str, FileVersion | None] = {}  # by name; None: not found
    packages: dict[str, str] = {}  # Python's, each with its version
    variables: dict[str, str] = {}  # those that choose software, as its script had set them
    system: dict[str, str] = {}


class Inventory(Value, frozen=True):
    inputs: tuple[FileVersion, ...] = ()  # files that it named, and did not write
    written: tuple[str, ...] = ()
    # An array's tasks mostly have the same, which is stored with only one of them.
    software: Software | None = None
    software_as_of: int | None = None  # that task's position

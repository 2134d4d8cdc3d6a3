"""The surroundings of a process: what can differ between a shell and a job."""

from typing import Literal

from jobwise.model.base import Value
from jobwise.model.job.gpu import CUDA_AWARE_LIBRARY, CUDA_LIBRARY, GpuAccess

UNLIMITED = -1


class SharedLibrary(Value, frozen=True):
    """A shared library that a program needs, directly or through another library."""

    name: str
    path: str | None = None  # None: not found
    found_by: str | None = None  # "RPATH", "LD_LIBRARY_PATH", "RUNPATH", "system" or "path"
    needed_by: str | None = None  # another library's name; None: the program itself


class Program(Value, frozen=True):
    """What a command's name stands for in one context."""

    name: str
    path: str | None = None  # None: not found
    interpreter: str | None = None  # what a script's #! line names, looking through `env`
    interpreter_path: str | None = None  # None: not found, or not a script
    libraries: tuple[SharedLibrary, ...] = ()  # for a script, those of its interpreter
    embeds_cuda: bool = False  # its own file holds CUDA's runtime or code for a card

    @property
    def uses_cuda(self) -> bool:
        return self.embeds_cuda or any(
            CUDA_LIBRARY.match(each.name) and not CUDA_AWARE_LIBRARY.match(each.needed_by or "")
            for each in self.libraries
        )


class LibraryFolder(Value, frozen=True, array_like=True):
    """A folder on LD_LIBRARY_PATH, and the shared libraries in it."""

    path: str
    names: tuple[str, ...]


class Context(Value, frozen=True):
    """A process's surroundings. `env` holds secrets, so it is never shown as it is."""

    host: str = ""
    cwd: bytes = b""
    env: dict[bytes, bytes] = {}
    limits: dict[str, int] = {}  # soft limits by name: "stack" is RLIMIT_STACK
    umask: int = 0o022
    nice: int = 0
    cpus: tuple[int, ...] = ()  # the affinity mask
    user: str | None = None
    groups: tuple[int, ...] = ()  # numbers, because naming them can take a directory server seconds
    gid: int | None = None
    group: str | None = None  # its name, unless it is the user's login group
    inheritance: str = ""  # the same for processes that hand down the same groups and priorities
    os_release: str | None = None
    kernel: str | None = None
    glibc: str | None = None  # such as "2.36"
    architecture: str | None = None
    cpu_model: str | None = None
    cpu_flags: tuple[str, ...] = ()  # as /proc/cpuinfo names them
    command: Program | None = None
    programs: tuple[Program, ...] = ()  # those that failed inside a script
    library_folders: tuple[LibraryFolder, ...] = ()  # bounded, so perhaps not all of them
    mentioned: tuple[str, ...] = ()  # what looks like a variable's name in the failed programs
    censored: bool = False  # it comes from a bundle: nothing may be run or read on its word
    gpu: GpuAccess | None = None  # None: not looked at

    @property
    def uses_cuda(self) -> bool:
        """Whether one of its programs was built with CUDA. What a script loads is not known."""
        return any(program.uses_cuda for program in self.resolved_programs())

    @property
    def hides_gpus(self) -> bool:
        """Whether CUDA sees no card. It stops at the first entry that names none, such as -1."""
        listed = self.env.get(b"CUDA_VISIBLE_DEVICES", b"0").lstrip()
        return not (listed[:1].isdigit() or listed.startswith((b"GPU-", b"MIG-")))

    def resolved_programs(self) -> tuple[Program, ...]:
        return (self.command, *self.programs) if self.command else self.programs

    def find_library(self, name: str) -> SharedLibrary | None:
        """Where a program started here would get the library. None: nowhere that we know of."""
        for program in self.resolved_programs():
            for library in program.libraries:
                if library.name == name and library.path:
                    return library
        for folder in self.library_folders:
            if name in folder.names:
                return SharedLibrary(name, f"{folder.path.rstrip('/')}/{name}", "LD_LIBRARY_PATH")
        return None


DifferenceKind = Literal[
    "library",
    "program",
    "variable",
    "limit",
    "directory",
    "affinity",
    "user",
    "system",
    "cpu",
    "gpu",
]


class Difference(Value, frozen=True):
    """One way in which a job's context is not the shell's."""

    kind: DifferenceKind
    name: str
    text: str  # one line, without a full stop
    only_in: Literal["shell", "job"] | None = None  # for a variable that the other side lacks

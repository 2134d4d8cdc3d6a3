"""Whose code a program or a frame is, and how to name a frame's place."""

import re
from collections.abc import Sequence
from posixpath import basename

from jobwise.model.failure.trace import Frame

# Patterns for the names of MPI's launchers, and of those with their daemons.
MPI_LAUNCHER = r"(?:mpirun|mpiexec)(?:\.\w+)?|orterun|prterun|prte"
MPI_LAUNCHER_OR_DAEMON = MPI_LAUNCHER + r"|orted|prted|hydra_\w+_proxy"

_RUNTIME_MODULE = re.compile(
    r"(?:lib(?:c|m|dl|rt|pthread|gcc_s|stdc\+\+|c\+\+|c\+\+abi|gfortran|gomp|omp|iomp5|ifcore"
    r"|[atlm]san|ubsan|ffi|event\w*)[.-]|ld-|ld\.so|libpython|python[0-9.]*$|_ctypes\."
    r"|linux-vdso|\[vdso)"
)
_RUNTIME_FUNCTION = re.compile(
    r"_start$|__libc_|__GI_|_dl_|__interceptor_|__[atlm]san|__sanitizer|_gfortran_|__cxa_"
    r"|(?:javax?|jdk|sun|scala)\.\w+\."
    r"|(?:start_thread|_*clone3?|raise|abort|__assert_fail\w*|__pthread_kill\w*)$"
)
_RUNTIME_FILE = re.compile(
    r"/usr/(?:include|lib/gcc)/|.*/(?:include/c\+\+|libsanitizer|node_modules|\.julia/packages)/"
    r"|node:|.*/go[^/]*/src/runtime/|/rustc/|.*/\.cargo/registry/|\./\w+\.jl$|.*/julia/stdlib/"
)
_PYTHON_LIBRARY = re.compile(
    r"/lib(?:64)?/python[0-9.]+t?/|/(?:site|dist)-packages/|^<(?:frozen |__array_)"
)
_MPI_MODULE = re.compile(
    r"lib(?:mpi|mpich|mpichfort|mpifort|mpicxx|open-pal|open-rte|pmix|prrte|uc[pst]|fabric)[._-]"
    r"|mca_|libmca_"
)
# The C and Fortran bindings, and the functions that Open MPI's bindings jump straight to.
_MPI_CALL = re.compile(
    r"P?MPI_([A-Z]\w*)|p?mpi_(\w+?)(?:_f08)?_{1,2}|ompi_(\w+)_f|ompi_mpi_(init|finalize|abort)"
)
# Where systems, sites and package managers install programs.
_INSTALLED = re.compile(
    r"^/(?:usr|s?bin|lib\w*|opt|apps?|sw|software|cvmfs|nix|snap)/"
    r"|/(?:apps|software|modules|spack|easybuild|envs|pkgs|(?:site|dist)-packages|\w*conda\w*"
    r"|\w*mamba\w*|miniforge\w*)/"
)
# Their status answers a question, or they tidy up and note versions. Scripts let them fail.
_MAY_FAIL = """
    [ test true false expr grep egrep fgrep zgrep rg cmp diff zdiff which whereis pgrep pidof ps
    kill pkill killall ls stat du df file ldd readlink rm rmdir mkdir ln chmod chgrp
    chown tput stty tty clear git svn hostname id getent lscpu lsb_release nvidia-smi rocm-smi
    ping squeue scontrol sacct sstat seff qstat bjobs mail module ml
"""
MAY_FAIL = frozenset(_MAY_FAIL.split())
RUNS_OTHERS = ("find", "xargs")  # and may fail, unless it is for the sake of one of those


def is_mpi(frame: Frame) -> bool:
    if frame.module:
        return bool(_MPI_MODULE.match(basename(frame.module)))
    return (frame.function or "").startswith(("PMPI_", "MPI_"))


def is_runtime(frame: Frame) -> bool:
    """The C library, a language's runtime or Python's libraries: seldom where the mistake is."""
    file = frame.file or ""
    return bool(
        _RUNTIME_MODULE.match(basename(frame.module or ""))
        or _RUNTIME_FUNCTION.match(frame.function or "")
        or _RUNTIME_FILE.match(file)
        or _PYTHON_LIBRARY.search(file)
    )


def is_own(frame: Frame) -> bool:
    known = frame.function or frame.module or frame.file
    return bool(known) and not is_runtime(frame) and not is_mpi(frame)


def own_frame(frames: Sequence[Frame]) -> Frame | None:
    """The innermost frame that the user can act on: one with a source line, if there is any."""
    with_line = (frame for frame in frames if frame.line and is_own(frame))
    return next(with_line, None) or next(filter(is_own, frames), None)


def mpi_call(frames: Sequence[Frame]) -> tuple[int, str] | None:
    """The position and standard name of the outermost MPI call."""
    for position in reversed(range(len(frames))):
        frame = frames[position]
        name = frame.function or ""
        match = _MPI_CALL.fullmatch(name)
        if match and (is_mpi(frame) or name.startswith("PMPI_")):
            return position, f"MPI_{match[match.lastindex or 0].capitalize()}"
    return None


def location(frame: Frame) -> str | None:
    """`halo.c:88`, or `libfoo.so+0x1a2b` without a line."""
    if frame.file and frame.line:
        return f"{basename(frame.file)}:{frame.line}"
    if frame.module:
        offset = "" if frame.offset is None else f"+{frame.offset:#x}"
        return basename(frame.module) + offset
    return None


def is_installed(path: str) -> bool:
    return bool(_INSTALLED.search(path))

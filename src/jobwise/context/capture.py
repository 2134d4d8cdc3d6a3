"""Takes down the context in which a command is submitted or run.

Every submit pays for this, so it starts no process and reads only the beginnings of a few files.
It never runs the command, and what it cannot find out stays None.
Of the many variables that can differ, those that the program names are the suspects.
"""

import contextlib
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, lru_cache

from jobwise.context.command import find_command, script_interpreter
from jobwise.context.cuda import embeds_cuda, gpu_access
from jobwise.context.libraries import library_folders, resolve_libraries
from jobwise.model.job.context import Context, Program
from jobwise.model.text import as_text
from jobwise.model.units import KIB, MIB
from jobwise.system import procfs
from jobwise.system.files import open_regular, version_of
from jobwise.system.groups import chosen_group
from jobwise.system.inheritance import Inheritance
from jobwise.system.names import user_name

MAX_PROGRAMS = 8
MAX_NAMES = 200
MAX_PROGRAM_SIZE = 16 * MIB
MAX_SCRIPT_SIZE = 256 * KIB

_NAME = rb"([A-Z][A-Z0-9_]{2,39})"
_IN_SCRIPT = re.compile(rb"""(?:\$\{?|(?:env|environ|ENV|get)[\[({]\s*["']?)%b\b""" % _NAME)
_IN_PROGRAM = re.compile(rb"\0%b(?=\0)" % _NAME)
# Shells and interpreters name every variable that they know of.
_SYSTEM_FOLDERS = (b"/bin/", b"/usr/bin/")


def capture(
    argv: Sequence[bytes],
    cwd: bytes,
    env: dict[bytes, bytes],
    *,
    limits: dict[str, int] | None = None,
    umask: int | None = None,
    cpus: tuple[int, ...] | None = None,
    programs: Sequence[bytes] = (),
) -> Context:
    """The context of a command. `limits`, `umask` and `cpus` default to this process's.

    `programs` are further executables to resolve, such as those that failed inside a script.
    """
    system = os.uname()
    facts = system_facts()
    others = list(dict.fromkeys(programs))[:MAX_PROGRAMS]
    return Context(
        host=as_text(os.fsencode(system.nodename)),
        cwd=cwd,
        env=env,
        limits=procfs.soft_limits() if limits is None else limits,
        umask=_own_umask() if umask is None else umask,
        cpus=tuple(sorted(os.sched_getaffinity(0))) if cpus is None else cpus,
        nice=os.nice(0),
        user=as_text(os.fsencode(user_name(os.geteuid()))),
        groups=tuple(sorted({os.getegid(), *os.getgroups()})),
        gid=os.getegid(),
        group=chosen_group(),
        inheritance=Inheritance.own().key,
        os_release=facts["system"],
        kernel=facts["kernel"],
        glibc=facts["glibc"],
        architecture=system.machine,
        cpu_model=facts["CPU"],
        cpu_flags=_cpu_flags(),
        command=resolve_program(argv[0], cwd, env) if argv else None,
        programs=tuple(resolve_program(name, cwd, env) for name in others),
        library_folders=library_folders(cwd, env),
        mentioned=_mentioned(argv, cwd, env, others) if others else (),
        gpu=gpu_access([*others, *argv[:1]], cwd, env),
    )


@cache
def system_facts() -> dict[str, str | None]:
    release = _start_of("/etc/os-release") or _start_of("/usr/lib/os-release")
    return {
        "system": _field(r"""PRETTY_NAME=["']?([^"'\n]+)""", release),
        "kernel": os.uname().release,
        "glibc": _glibc(),
        "CPU": _field(r"(?:model name|cpu)\s*: (.+)", _first_processor()),
    }


@cache
def _first_processor() -> str:
    """The kernel takes a while over each one."""
    return _start_of("/proc/cpuinfo").partition("\n\n")[0]


@cache
def _cpu_flags() -> tuple[str, ...]:
    return tuple((_field(r"(?:flags|Features)\s*: (.+)", _first_processor()) or "").split())


def _mentioned(
    argv: Sequence[bytes], cwd: bytes, env: Mapping[bytes, bytes], programs: Sequence[bytes]
) -> tuple[str, ...]:
    executables = (find_command(name, cwd, env) for name in (*argv[:1], *programs))
    # As in `python -u fit.py`.
    scripts = (os.path.join(cwd, word) for word in argv[1:3])
    return mentioned_variables(argv, (*scripts, *filter(None, executables)))


def resolve_program(name: bytes, cwd: bytes, env: Mapping[bytes, bytes]) -> Program:
    path = find_command(name, cwd, env)
    if path is None:
        return Program(as_text(name))
    script = script_interpreter(path, cwd, env)
    if script is None:
        libraries = resolve_libraries(path, cwd, env)
        return Program(
            as_text(name), as_text(path), libraries=libraries, embeds_cuda=embeds_cuda(path)
        )
    interpreter, found = script
    return Program(
        as_text(name),
        as_text(path),
        as_text(interpreter),
        as_text(found) if found else None,
        resolve_libraries(found, cwd, env) if found else (),
    )


def _start_of(path: str) -> str:
    try:
        with open(path, "rb", buffering=0) as file:
            return as_text(file.read(4096))
    except OSError:
        return ""


def _field(pattern: str, text: str) -> str | None:
    match = re.search(f"^{pattern}", text, re.MULTILINE)
    return match[1].strip() if match else None


def _own_umask() -> int:
    """Read, not set and put back: another thread might create a file in between."""
    return int(_field(r"Umask:\s*([0-7]+)", _start_of("/proc/self/status")) or "022", 8)


def _glibc() -> str | None:
    try:
        return (os.confstr("CS_GNU_LIBC_VERSION") or "").removeprefix("glibc ") or None
    except (OSError, ValueError):
        return None


def mentioned_variables(words: Sequence[bytes], files: Iterable[bytes]) -> tuple[str, ...]:
    """The variables named in a command's `words`, and in the scripts and programs in `files`."""
    names = [name for word in words for name in _IN_SCRIPT.findall(word)]
    for path in files:
        if not path.startswith(_SYSTEM_FOLDERS) and (version := version_of(path)):
            with contextlib.suppress(OSError):
                names += _in_file(path, version)
    return tuple(name.decode() for name in list(dict.fromkeys(names))[:MAX_NAMES])


@lru_cache(maxsize=32)  # an array's tasks fail in the same program
def _in_file(path: bytes, _version: tuple[int, ...]) -> tuple[bytes, ...]:
    if (fd := open_regular(path)) is None:
        return ()
    with open(fd, "rb") as file:
        data = file.read(MAX_SCRIPT_SIZE)
        if data.startswith(b"\x7fELF"):
            names = _IN_PROGRAM.findall(data + file.read(MAX_PROGRAM_SIZE))
        else:
            names = _IN_SCRIPT.findall(data)
    # Machine code is full of short runs of capitals, but seldom has an underscore among them.
    return tuple(sorted(dict.fromkeys(names), key=lambda name: b"_" not in name)[:MAX_NAMES])

"""Finds a program's shared libraries in the order that ld.so(8) gives.

`ldd` would be slower than a whole submit, and may run the program. Libraries that a program loads
later, with dlopen, are not seen.
"""

import os
import re
import struct
from collections import deque
from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache
from itertools import islice

from jobwise.context.command import located
from jobwise.model.base import Value
from jobwise.model.job.context import LibraryFolder, SharedLibrary
from jobwise.model.text import as_text
from jobwise.system.elf import Linking, read_linking
from jobwise.system.files import version_of

MAX_LIBRARIES = 300
# The listing of LD_LIBRARY_PATH is stored with every job, and read from slow file systems.
MAX_FOLDERS = 64
MAX_FOLDER_ENTRIES = 5000
MAX_LISTED = 1500

_CACHE = "/etc/ld.so.cache"
_CACHE_MAGIC = b"glibc-ld.so.cache1.1"
_DEFAULT_FOLDERS = (b"/lib64", b"/usr/lib64", b"/lib", b"/usr/lib")
_TOKEN = re.compile(rb"\$(?:\{(ORIGIN|LIB|PLATFORM)\}|(ORIGIN|LIB|PLATFORM)\b)")


class _Loaded(Value, frozen=True):
    name: str | None  # None for the program
    elf: Linking
    origin: bytes
    parent: "_Loaded | None" = None


def resolve_libraries(
    program: bytes, cwd: bytes, env: Mapping[bytes, bytes]
) -> tuple[SharedLibrary, ...]:
    elf = read_linking(program)
    if elf is None or not elf.needed:
        return ()
    root = _Loaded(None, elf, os.path.dirname(os.path.realpath(program)))
    search = _LibrarySearch(root, cwd, env)
    # The loader is in memory already, under its own name.
    known = {os.path.basename(elf.loader or b"")}
    libraries: list[SharedLibrary] = []
    queue = deque([root])
    while queue:
        needer = queue.popleft()
        for name in needer.elf.needed:
            if name in known or len(libraries) == MAX_LIBRARIES:
                continue
            known.add(name)
            for path, found_by in search.candidates(name, needer):
                if (found := read_linking(path)) and found.target == elf.target:
                    shown = as_text(located(cwd, path))
                    libraries.append(SharedLibrary(as_text(name), shown, found_by, needer.name))
                    known.add(found.soname or name)
                    queue.append(_Loaded(as_text(name), found, os.path.dirname(path), needer))
                    break
            else:
                libraries.append(SharedLibrary(as_text(name), needed_by=needer.name))
    return tuple(libraries)


def find_loadable(
    name: bytes, program: bytes, cwd: bytes, env: Mapping[bytes, bytes]
) -> bytes | None:
    """The file that `program` would get from dlopen(`name`)."""
    if (elf := read_linking(program)) is None:
        return None
    root = _Loaded(None, elf, os.path.dirname(os.path.realpath(program)))
    for path, _ in _LibrarySearch(root, cwd, env).candidates(name, root):
        if (found := read_linking(path)) and found.target == elf.target:
            return path
    return None


def library_folders(cwd: bytes, env: Mapping[bytes, bytes]) -> tuple[LibraryFolder, ...]:
    """What LD_LIBRARY_PATH offers, to tell later where this shell would have found a library."""
    folders: list[LibraryFolder] = []
    room = MAX_LISTED
    for path in islice(dict.fromkeys(_library_path(env)), MAX_FOLDERS):
        try:
            with os.scandir(located(cwd, path)) as entries:
                names = [e.name for e in islice(entries, MAX_FOLDER_ENTRIES) if b".so" in e.name]
        except (OSError, ValueError):
            continue
        # Programs ask for libz.so.1, so its target libz.so.1.2.13 is the first to be left out.
        kept = sorted(names, key=lambda name: (name.count(b".") > 2, name))[: room // 2]
        if kept:
            folders.append(LibraryFolder(as_text(located(cwd, path)), tuple(map(as_text, kept))))
            room -= len(kept)
    return tuple(folders)


def _library_path(env: Mapping[bytes, bytes]) -> list[bytes]:
    value = env.get(b"LD_LIBRARY_PATH")
    return re.split(rb"[:;]", value) if value else []


class _LibrarySearch:
    def __init__(self, root: _Loaded, cwd: bytes, env: Mapping[bytes, bytes]) -> None:
        self._root = root
        self._cwd, self._cache_version = cwd, version_of(_CACHE)
        self._library_path = [self._expand(folder, root) for folder in _library_path(env)]

    def candidates(self, name: bytes, needer: _Loaded) -> Iterator[tuple[bytes, str]]:
        if b"/" in name:
            yield self._expand(name, needer), "path"
            return
        # An RPATH serves the libraries' own libraries too; a RUNPATH does not.
        ancestor = needer if needer.elf.runpath is None else None
        while ancestor:
            for folder in self._folders(ancestor.elf.rpath, ancestor):
                yield os.path.join(folder, name), "RPATH"
            ancestor = ancestor.parent
        for folder in self._library_path:
            yield os.path.join(folder, name), "LD_LIBRARY_PATH"
        for folder in self._folders(needer.elf.runpath, needer):
            yield os.path.join(folder, name), "RUNPATH"
        for path in _in_loaders_cache(name, self._cache_version):
            yield path, "system"
        for folder in (self._loader_folder, *_DEFAULT_FOLDERS):
            yield os.path.join(folder, name), "system"

    def _folders(self, paths: bytes | None, owner: _Loaded) -> Iterator[bytes]:
        return (self._expand(folder, owner) for folder in (paths.split(b":") if paths else ()))

    def _expand(self, path: bytes, owner: _Loaded) -> bytes:
        def meaning(token: re.Match[bytes]) -> bytes:
            match token[1] or token[2]:
                case b"ORIGIN":
                    return owner.origin
                case b"LIB":
                    return self._loader_folder.removeprefix(b"/usr").lstrip(b"/")
            return os.fsencode(os.uname().machine)

        return os.path.join(self._cwd, _TOKEN.sub(meaning, path))

    @cached_property
    def _loader_folder(self) -> bytes:
        """Where this distribution keeps its C library, such as /usr/lib/x86_64-linux-gnu."""
        return os.path.dirname(os.path.realpath(self._root.elf.loader or b"/lib/ld.so"))


@lru_cache(maxsize=512)
def _in_loaders_cache(name: bytes, version: object) -> tuple[bytes, ...]:
    """Searches the cache's strings, which is far quicker than decoding all its entries."""
    cache, ending, found = _loaders_cache(version), b"/%b\0" % name, []
    at = cache.find(ending)
    while at >= 0:
        start = cache.rfind(b"\0", 0, at) + 1
        path = cache[start : at + len(ending) - 1]
        # Entries are in order of preference, and each holds the offset of its path.
        found.append((b"/glibc-hwcaps/" in path, cache.find(struct.pack("=I", start)), path))
        at = cache.find(ending, at + 1)
    return tuple(path for _, _, path in sorted(found))


@lru_cache(maxsize=1)
def _loaders_cache(_version: object) -> bytes:
    try:
        with open(_CACHE, "rb") as file:
            data = file.read()
    except OSError:
        return b""
    return data[data.find(_CACHE_MAGIC) :]

"""Whether the modules and conda environments that a script asks for are on this machine."""

import contextlib
import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path

from jobwise.context.command import find_command
from jobwise.dialects.source import nearest
from jobwise.execution.setup.job_files import read_piece
from jobwise.model.job.context import Context
from jobwise.transport.calls import FileData, ReadFile


def start_of(path: bytes) -> bytes:
    """The start of a text file; empty for anything else."""
    piece = read_piece(ReadFile(path))
    return piece.data if isinstance(piece, FileData) and b"\0" not in piece.data else b""


class Setup:
    """Takes a script's `source`, `module` and `conda` commands in order."""

    def __init__(self, shell: Context) -> None:
        self._shell = shell
        self._env = {os.fsdecode(name): os.fsdecode(value) for name, value in shell.env.items()}
        self._sourced = ""  # their paths and text
        self._is_unknown = False  # something was sourced that cannot be read beforehand
        self._modules = 0
        self._folders = [x for x in self._env.get("MODULEPATH", "").split(":") if x]

    def note_sourced(self, path: str | None) -> None:
        self._is_unknown |= path is None
        if path and os.path.isfile(path):
            self._sourced += f"\n{path}\n{os.fsdecode(start_of(os.fsencode(path)))}"

    def about_module(self, name: str, *, same_search: bool) -> Iterator[str]:
        """Only the first is looked for, since one module may make others visible."""
        self._modules += 1
        if self._modules > 1:
            return
        if not self._has_modules:
            yield f"This machine has no module system, so {name} will not be loaded."
        elif self._folders and same_search and not os.path.isabs(name):
            wanted = f"{glob.escape(name.partition('/')[0])}*", ".modulerc*"
            if not any(glob.glob(f"{glob.escape(x)}/{y}") for x in self._folders for y in wanted):
                yield f"There is no module {name}. See `module avail`."

    def about_environment(self, name: str) -> Iterator[str]:
        """A module may bring environments of its own, so then only a likely slip is named."""
        roots = list(self._conda_roots())
        known = {"base"} if roots else set()
        known |= {os.path.basename(path) for path in self._environments(roots)}
        if name in known:
            return
        is_open = self._is_unknown or (self._modules and self._has_modules)
        if meant := nearest(name, known):
            yield f"There is no conda environment {name}. Did you mean {meant}?"
        elif not is_open:
            yield f"There is no conda environment {name} on this machine."

    @property
    def _has_modules(self) -> bool:
        is_sourced = self._is_unknown or re.search(r"(?i)MODULEPATH|lmod|modulecmd", self._sourced)
        profiles = (glob.glob(f"/etc/profile.d/*{name}*") for name in ("modules", "lmod"))
        return bool(self._folders or is_sourced or any(profiles))

    def _conda_roots(self) -> Iterator[str]:
        found = find_command(b"conda", self._shell.cwd, self._shell.env) or b""
        text = "\n".join([self._sourced, self._env.get("CONDA_EXE", ""), os.fsdecode(found)])
        inside = r"/(?:etc/profile\.d/(?:conda|mamba)\.sh|(?:conda)?bin/(?:conda|activate))"
        roots = re.findall(rf"(/[\w./+-]{{1,300}}?){inside}", text)
        yield from filter(os.path.isdir, [*roots, self._env.get("MAMBA_ROOT_PREFIX", "")])

    def _environments(self, roots: list[str]) -> Iterator[str]:
        home = self._env.get("HOME", "")
        named = (self._env.get(name, "") for name in ("CONDA_ENVS_PATH", "CONDA_ENVS_DIRS"))
        folders = [f"{root}/envs" for root in (*roots, f"{home}/.conda", f"{home}/micromamba")]
        for folder in filter(None, [*folders, *":".join(named).split(":")]):
            yield from glob.glob(f"{glob.escape(folder)}/*")
        with contextlib.suppress(OSError):  # conda lists every one that its user has made
            listed = Path(home, ".conda/environments.txt").read_text(errors="replace")
            yield from filter(os.path.isdir, listed.splitlines())

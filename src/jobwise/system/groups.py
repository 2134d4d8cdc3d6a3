"""Gives a process its submitter's group by name, through `sg`, where it cannot inherit it."""

import grp
import os
import pwd
import shlex
from collections.abc import Mapping, Sequence

from jobwise.model.job.context import Context
from jobwise.system.names import group_name, user_name

# The loader takes these from a setuid program's environment.
_DROPPED = (b"LD_LIBRARY_PATH", b"LD_PRELOAD", b"TMPDIR")


def chosen_group() -> str | None:
    """This process's group, unless it is the one that its user gets at login."""
    return None if os.getegid() == _login_gid() else group_name(os.getegid())


def lacking_group(submitter: Context) -> grp.struct_group | None:
    """The submitter's group, if this machine knows it and this process is in another."""
    if submitter.gid in (None, os.getegid()):
        return None
    try:
        group = grp.getgrnam(submitter.group) if submitter.group else grp.getgrgid(_login_gid())
    except KeyError:
        return None
    return None if group.gr_gid == os.getegid() else group


def group_to_enter(submitter: Context) -> str | None:
    """That group's name, if `sg` will grant it without a password."""
    if (group := lacking_group(submitter)) is None or not _find_sg():
        return None
    is_member = group.gr_gid in os.getgrouplist(user_name(os.geteuid()), _login_gid())
    return group.gr_name if is_member or os.geteuid() == 0 else None


def in_group(group: str, command: Sequence[str | bytes], env: Mapping[bytes, bytes]) -> list[str]:
    """The command, to be started with `env`."""
    kept = [b"%s=%s" % (name, env[name]) for name in _DROPPED if name in env]
    line = shlex.join(map(os.fsdecode, ["exec", "env", *kept, *command]))
    return [_find_sg() or "sg", group, "-c", line]


def _login_gid() -> int:
    try:
        return pwd.getpwuid(os.geteuid()).pw_gid
    except KeyError:
        return os.getegid()


def _find_sg() -> str | None:
    import shutil  # it loads every compression library, which would slow each `submit`

    return shutil.which("sg")

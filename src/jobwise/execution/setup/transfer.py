"""Copies a job's inputs into a scratch directory, and its outputs back.

A file lands under its base name, or with `keep_paths` under a relative path that stays inside the
folder. Only a remap, which the submit file spells out, leads anywhere else. Each file appears
whole or not at all, and no link inside a copied folder is written through.
"""

import os
import shutil
import stat
from collections.abc import Iterator, Mapping

from jobwise.model.errors import JobwiseError
from jobwise.model.job.spec import Transfer
from jobwise.model.text import as_text

# What the scratch directory held before the job ran: size and time of change, by name.
Inventory = dict[bytes, tuple[int, int]]


class TransferFailed(JobwiseError):
    """Some files could not be copied. All the others were."""


def stage_in(transfer: Transfer, origin: bytes, scratch: bytes) -> Inventory:
    os.makedirs(scratch, mode=0o700, exist_ok=True)
    failures: list[str] = []
    for name in transfer.inputs:
        for source, landing in _entries(name, origin, transfer.keep_paths, failures):
            _copy(source, os.path.join(scratch, landing), failures)
    if transfer.executable:
        program = os.path.join(scratch, os.path.basename(transfer.executable))
        _copy(os.path.join(origin, transfer.executable), program, failures, stat.S_IRWXU)
    _raise_any(failures, "the job's input")
    return inventory(scratch)


def stage_out(
    transfer: Transfer,
    scratch: bytes,
    origin: bytes,
    before: Inventory,
    succeeded: bool = True,
    spent: bytes | None = None,
) -> None:
    """Copies outputs back, and then removes the folder `spent`.

    After a failure, an output that was never written is no further error.
    """
    failures: list[str] = []
    for name in outputs_of(transfer, scratch, before, succeeded):
        if not os.path.lexists(os.path.join(scratch, name)):
            if succeeded:
                failures.append(f"the job did not write {as_text(name)}")
            continue
        for source, landing in _entries(name, scratch, transfer.keep_paths, failures):
            remap = transfer.remaps.get(name) if not name.endswith(b"/") else None
            target = remap or _remapped(landing, transfer.remaps)
            if target.endswith(b"/"):
                target += os.path.basename(landing)
            _copy(source, os.path.join(origin, target), failures)
    _raise_any(failures, "the job's output")
    if spent:
        shutil.rmtree(spent, ignore_errors=True)


def outputs_of(
    transfer: Transfer, scratch: bytes, before: Inventory, succeeded: bool
) -> tuple[bytes, ...]:
    if transfer.only_on_success and not succeeded:
        return ()
    if transfer.outputs is not None:
        return transfer.outputs
    return tuple(name for name, state in inventory(scratch).items() if before.get(name) != state)


def listing(folder: bytes, name: bytes = b".") -> dict[bytes, int]:
    """The mode of `name` and of all below it, by relative path, each folder before its contents."""
    top = os.path.join(folder, name)
    below = (
        os.path.join(parent, entry)
        for parent, dirs, files in os.walk(top)
        for entry in dirs + files
    )
    found = {
        os.path.relpath(path, folder): os.stat(path).st_mode
        for path in (top, *below)
        if os.path.exists(path)
    }
    return {
        path: mode
        for path, mode in found.items()
        if path != b"." and (stat.S_ISDIR(mode) or stat.S_ISREG(mode))
    }


def _remapped(name: bytes, remaps: Mapping[bytes, bytes]) -> bytes:
    """A remap of a folder applies to what is in it."""
    folder, _, file = name.rpartition(b"/")
    if name in remaps or not folder:
        return remaps.get(name, name)
    return os.path.join(_remapped(folder, remaps), file)


def _entries(
    name: bytes, folder: bytes, keep_paths: bool, failures: list[str]
) -> Iterator[tuple[bytes, bytes]]:
    """What `name` stands for: each path, with the relative path at which it lands."""
    source, tidy = os.path.join(folder, name), os.path.normpath(name)
    inside = not os.path.isabs(tidy) and tidy.split(b"/")[0] != b".."
    if keep_paths and inside and tidy != b".":
        yield source, tidy
    elif name.endswith(b"/") or os.path.basename(tidy) in (b".", b".."):
        try:
            yield from ((os.path.join(source, child), child) for child in os.listdir(source))
        except OSError as error:
            failures.append(f"{as_text(source)}: {error.strerror}")
    else:
        yield source, os.path.basename(tidy)


def _copy(source: bytes, target: bytes, failures: list[str], add_mode: int = 0) -> None:
    try:
        mode = os.stat(source).st_mode
        if stat.S_ISDIR(mode):
            _copy_folder(source, target, failures)
        elif not stat.S_ISREG(mode):
            failures.append(f"{as_text(source)}: it is neither a file nor a folder")
        elif target != os.fsencode(os.devnull):
            _copy_file(source, target, stat.S_IMODE(mode) & 0o777 | add_mode)
    except OSError as error:
        failures.append(f"{as_text(source)} to {as_text(target)}: {error.strerror}")
    except RecursionError:
        failures.append(f"{as_text(source[:200])}...: its folders are nested too deeply")


def _copy_folder(source: bytes, target: bytes, failures: list[str]) -> None:
    if (os.path.realpath(target) + b"/").startswith(os.path.realpath(source).rstrip(b"/") + b"/"):
        failures.append(f"{as_text(source)}: it would be copied into itself")
        return
    os.makedirs(target, exist_ok=True)
    for child in os.listdir(source):
        inner, landing = os.path.join(source, child), os.path.join(target, child)
        if os.path.isdir(inner) and (os.path.islink(inner) or os.path.islink(landing)):
            failures.append(f"{as_text(inner)}: links to folders are not followed")
        else:
            _copy(inner, landing, failures)


def _copy_file(source: bytes, target: bytes, mode: int) -> None:
    folder = os.path.dirname(target)
    os.makedirs(folder, exist_ok=True)
    draft = os.path.join(folder, b".jobwise-%s.part" % os.urandom(6).hex().encode())
    try:
        os.close(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
        shutil.copyfile(source, draft)
        os.chmod(draft, mode)
        status = os.stat(source)
        # The old time lets `inventory` see a change that comes within the clock's own tick.
        os.utime(draft, ns=(status.st_atime_ns, status.st_mtime_ns))
        os.replace(draft, target)
    finally:
        if os.path.lexists(draft):
            os.unlink(draft)


def inventory(scratch: bytes) -> Inventory:
    with os.scandir(scratch) as entries:
        files = {entry.name: entry.stat() for entry in entries if entry.is_file()}
    return {name: (status.st_size, status.st_mtime_ns) for name, status in files.items()}


def _raise_any(failures: list[str], what: str) -> None:
    if failures:
        more = f" (and {len(failures) - 3} more)" if len(failures) > 3 else ""
        raise TransferFailed(f"Could not transfer {what}: {'; '.join(failures[:3])}{more}.")

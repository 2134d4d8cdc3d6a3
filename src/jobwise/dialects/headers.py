"""The parts of a job script's header that several schedulers spell in the same way."""

import os
import re
from collections.abc import Callable, Mapping

from jobwise.dialects.sheet import (
    Sheet,
)
from jobwise.model.job.spec import Dependency

AFTER = {"completed": "afterok", "ended": "afterany", "failed": "afternotok", "started": "after"}


def stream_words(
    sheet: Sheet,
    spellings: Mapping[str, str],
    special: str,
    *,
    appends: bool | None = None,
    always: bool = False,
) -> tuple[str | None, str | None, bool]:
    """Words for stdout and stderr, and whether they are one file.

    `appends` says what the scheduler does to an existing file, if the job has no say in it.
    """
    spec = sheet.spec
    stdout, stderr = sheet.streams(always=always)
    if stdout is None or stderr is None:
        return None, None, spec.join_streams or spec.dialect is None
    words = []
    for pattern, number, append in (
        (stdout, "", spec.append_stdout),
        (stderr, "2", spec.append_stderr),
    ):
        word = sheet.path(pattern, spellings, special)
        reused = not re.search("%[0-9]*[jJ]", pattern) and pattern != os.devnull
        if not word or (reused and appends is not None and appends != append):
            sheet.redirect(number + (">>" if append else ">"), pattern)
            if stdout == stderr:
                sheet.prologue.append("exec 2>&1")
            word = os.devnull
        words.append(word)
        if stdout == stderr:
            return word, None, True
    return words[0], words[1], False


def add_stdin(sheet: Sheet, flag: str | None, spellings: Mapping[str, str], special: str) -> None:
    if sheet.spec.stdin:
        pattern = os.fsdecode(sheet.spec.stdin)
        if flag and (word := sheet.path(pattern, spellings, special)):
            sheet.add(flag + word)
        else:
            sheet.redirect("<", pattern)


def add_site(sheet: Sheet, queue_flag: str, account_flag: str) -> None:
    site = sheet.spec.site
    for flag, value in ((queue_flag, site.queue), (account_flag, site.account)):
        if value and (word := sheet.word(value)):
            sheet.add(flag + word)
        elif value:
            sheet.lose(f"the name {value!r}")


def dependency_words(sheet: Sheet, spell: Callable[[Dependency], str | None]) -> list[str]:
    words = []
    for wanted in sheet.spec.after:
        if word := spell(wanted):
            words.append(word)
        else:
            sheet.lose(f"the wait until job {wanted.name or wanted.job} has {wanted.until}")
    return words


def add_umask(sheet: Sheet) -> None:
    if sheet.spec.umask is not None:
        sheet.prologue.append(f"umask {sheet.spec.umask:03o}")


def add_variables(sheet: Sheet) -> None:
    everything, items = sheet.exports()
    if everything:
        sheet.add("-V")
    if items:
        sheet.add(f"-v {','.join(items)}")

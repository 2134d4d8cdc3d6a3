"""A job script while it is being written.

Whatever a directive cannot hold as plain text is done by shell commands ahead of the script's own,
in which users' text is always quoted. What neither can do is listed as a loss.
"""

import math
import os
import re
import shlex
from collections.abc import Callable, Mapping

from jobwise.dialects import patterns
from jobwise.dialects.description import ScriptRules, describe, script_dialects
from jobwise.dialects.runtime import output_patterns
from jobwise.dialects.source import shown
from jobwise.dialects.values import ceiling
from jobwise.model.job.arrays import Array
from jobwise.model.job.spec import Dependency, Dialect, Exports, JobSpec
from jobwise.model.units import MIB

PLAIN = re.compile(r"[\w@%+=:./^-]+")
AFTER = {"completed": "afterok", "ended": "afterany", "failed": "afternotok", "started": "after"}


def shell_word(text: str) -> str:
    """A shell word, of which no line can be taken for a directive or lose a carriage return."""
    quoted = shlex.quote(text)
    return quoted.replace("\r", "\r''").replace("\n", "\n''")


def hours_minutes_seconds(seconds: float) -> str:
    minutes, rest = divmod(math.ceil(seconds), 60)
    return f"{minutes // 60:02}:{minutes % 60:02}:{rest:02}"


def mebibytes(size: int) -> int:
    return ceiling(size, MIB)


def array_text(array: Array) -> str:
    return ",".join(
        f"{first}" + (f"-{last}" if last > first else "") + (f":{step}" if step > 1 else "")
        for first, last, step in array.ranges
    )


def limit_text(array: Array) -> str:
    return f"%{array.limit}" if array.limit else ""


class Sheet:
    def __init__(self, spec: JobSpec, dialect: Dialect) -> None:
        self.spec, self.dialect = spec, dialect
        self.directives: list[str] = []
        self.prologue: list[str] = []
        self.losses: list[str] = []
        self.defined: set[str] = set()  # the old scheduler's names that the new file provides
        self.renumbered = False
        self.starts_elsewhere = False  # a directive's relative path would not start at `cwd`

    def add(self, directive: str) -> None:
        self.directives.append(directive)

    def lose(self, what: str) -> None:
        self.losses.append(shown(f"{describe(self.dialect).title} cannot express {what}."))

    def remark(self, sentence: str) -> None:
        self.losses.append(shown(sentence))

    @property
    def rules(self) -> ScriptRules:
        return script_dialects()[self.dialect]

    @property
    def job_id(self) -> str:
        return self.rules.job_id_in_shell

    @property
    def index(self) -> str:
        """The shell's word for the index that the task has in the spec."""
        if not self.spec.array:
            return "0"
        return (
            "${task_index}" if self.renumbered else f"${{{self.rules.names.task_index.split()[0]}}}"
        )

    def word(self, text: str) -> str | None:
        """`text` as one word of a directive, if the dialect has a spelling that keeps it whole."""
        if PLAIN.fullmatch(text):
            return text
        if not text or not text.isprintable():
            return None
        if self.rules.escapes_quotes:
            return '"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"'
        return None if re.search(r"""["'\\#,`\u201c\u201d]""", text) else f'"{text}"'

    def name(self, forbidden: str) -> str | None:
        """The job's name with `forbidden` replaced, or None where the scheduler's default is it."""
        spec = self.spec
        if spec.script and os.fsencode(spec.name) == os.path.basename(spec.argv[0]):
            return None
        name = re.sub(forbidden, "_", spec.name) or "_"
        if name != spec.name:
            self.lose(f"the name {spec.name!r}, so the job is called {name}")
        return name

    def array(self, *, least: int, one_range: bool) -> Array | None:
        """The job's array, renumbered from 1 if the dialect cannot count as it does."""
        array = self.spec.array
        if not array or (array.ranges[0][0] >= least and (len(array.ranges) == 1 or not one_range)):
            return array
        self.renumbered, variable, before = True, self.rules.names.task_index.split()[0], 0
        for first, last, step in array.ranges:
            value = f"task_index=$(({first} + ({variable} - {before + 1}) * {step}))"
            self.prologue.append(f'if [ "${variable}" -gt {before} ]; then export {value}; fi')
            before += (last - first) // step + 1
        self.lose(
            f"the indices {array_text(array)}: {variable} counts from 1 to {len(array)},"
            " and task_index holds the original index"
        )
        return Array(((1, len(array), 1),), array.limit)

    def directory(self) -> str | None:
        """The job's directory; None if it is the one from which the job is submitted."""
        spec = self.spec
        return None if spec.cwd == spec.submitter.cwd else os.fsdecode(spec.cwd)

    def directory_word(self) -> str | None:
        """As `directory`, for a directive; where it cannot be spelled, the script goes there."""
        directory = self.directory()
        word = self.word(directory) if directory and not re.search("[$%:]", directory) else None
        if directory and not word:
            self.prologue.append(f"cd {shell_word(directory)} || exit")
            self.starts_elsewhere = True
        return word

    def streams(self, *, always: bool) -> tuple[str | None, str | None]:
        """The patterns for stdout and stderr; None for both where defaults will do."""
        spec = self.spec
        always = always or bool(spec.dialect and self.directory())  # as PBS's, which starts at home
        if not (always or spec.stdout or spec.stderr or spec.condor):
            return None, None
        here = patterns.literal(os.fsdecode(spec.cwd).rstrip("/")) + "/"
        stdout, stderr = (p and os.fsdecode(p).removeprefix(here) for p in output_patterns(spec))
        return stdout or None, stderr or None

    def path(self, pattern: str, spellings: Mapping[str, str], special: str) -> str | None:
        """`pattern` as a directive's word, unless it has `special` text or an unknown field."""
        spelled = True
        if self.starts_elsewhere:
            pattern = os.path.join(patterns.literal(os.fsdecode(self.spec.cwd)), pattern)

        def text(part: str) -> str:
            nonlocal spelled
            spelled &= not re.search(special, part)
            return part.replace("%", spellings.get("%", "%"))

        def field(letter: str, width: int) -> str:
            nonlocal spelled
            if letter == "J" and not self.spec.array:
                letter = "j"
            if letter == "a" and not self.spec.array:
                return "0".zfill(width)
            if letter == "x" and letter not in spellings:
                return text(self.spec.name.replace("/", "_"))
            spelled &= letter in spellings and not (letter in "aJ" and self.renumbered)
            spelled &= not width or self.rules.pads_numbers
            return spellings.get(letter, "").replace("{}", str(width or ""))

        word = self.word(patterns.rewrite(pattern, text, field))
        return word if spelled else None

    def redirect(self, operator: str, pattern: str) -> None:
        """Open a stream in the script, for a name that no directive can spell."""
        values = {"j": self.job_id, "a": self.index, "u": "$(id -un)", "N": "$(uname -n)"}
        values["J"] = f"{self.job_id}_{self.index}" if self.spec.array else self.job_id

        def field(letter: str, width: int) -> str:
            if letter == "x":
                return shell_word(self.spec.name.replace("/", "_"))
            padded = width and letter in "ja"
            return f'"$(printf %0{width}d "{values[letter]}")"' if padded else f'"{values[letter]}"'

        name = patterns.rewrite(pattern, lambda part: part and shell_word(part), field)
        self.prologue.append(f"exec {operator}{name}")

    def exports(self) -> tuple[bool, list[str]]:
        """Whether the whole environment goes along, and the items that a directive can list."""
        exports = self.spec.exports or Exports(everything=True)
        items = []
        for key in (*exports.copied, *exports.assigned):
            name, value = os.fsdecode(key), os.fsdecode(self.spec.env.get(key, b""))
            if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
                self.lose(f"the variable {name!r}")
            elif key in exports.copied:
                items.append(name)
            elif PLAIN.fullmatch(value):
                items.append(f"{name}={value}")
            else:
                self.prologue.append(f"export {name}={shell_word(value)}")
        return exports.everything, items

    def cpus_per_node(self) -> int:
        resources = self.spec.resources
        return resources.cpus * self.ranks_per_node() + resources.spare_cpus

    def ranks_per_node(self) -> int:
        """The ranks on the fullest node; 1 where the scheduler is free to spread them."""
        resources = self.spec.resources
        if not resources.nodes:
            return 1
        return resources.ranks_per_node or ceiling(resources.ranks or 1, resources.nodes)

    def stream_words(
        self,
        spellings: Mapping[str, str],
        special: str,
        *,
        appends: bool | None = None,
        always: bool = False,
    ) -> tuple[str | None, str | None, bool]:
        """Words for stdout and stderr, and whether they are one file.

        `appends` says what the scheduler does to an existing file, if the job has no say in it.
        """
        spec = self.spec
        stdout, stderr = self.streams(always=always)
        if stdout is None or stderr is None:
            return None, None, spec.join_streams or spec.dialect is None
        words = []
        for pattern, number, append in (
            (stdout, "", spec.append_stdout),
            (stderr, "2", spec.append_stderr),
        ):
            word = self.path(pattern, spellings, special)
            reused = not re.search("%[0-9]*[jJ]", pattern) and pattern != os.devnull
            if not word or (reused and appends is not None and appends != append):
                self.redirect(number + (">>" if append else ">"), pattern)
                if stdout == stderr:
                    self.prologue.append("exec 2>&1")
                word = os.devnull
            words.append(word)
            if stdout == stderr:
                return word, None, True
        return words[0], words[1], False

    def add_stdin(self, flag: str | None, spellings: Mapping[str, str], special: str) -> None:
        if self.spec.stdin:
            pattern = os.fsdecode(self.spec.stdin)
            if flag and (word := self.path(pattern, spellings, special)):
                self.add(flag + word)
            else:
                self.redirect("<", pattern)

    def add_site(self, queue_flag: str, account_flag: str) -> None:
        site = self.spec.site
        for flag, value in ((queue_flag, site.queue), (account_flag, site.account)):
            if value and (word := self.word(value)):
                self.add(flag + word)
            elif value:
                self.lose(f"the name {value!r}")

    def dependency_words(self, spell: Callable[[Dependency], str | None]) -> list[str]:
        words = []
        for wanted in self.spec.after:
            if word := spell(wanted):
                words.append(word)
            else:
                self.lose(f"the wait until job {wanted.name or wanted.job} has {wanted.until}")
        return words

    def add_umask(self) -> None:
        if self.spec.umask is not None:
            self.prologue.append(f"umask {self.spec.umask:03o}")

    def add_variables(self) -> None:
        everything, items = self.exports()
        if everything:
            self.add("-V")
        if items:
            self.add(f"-v {','.join(items)}")

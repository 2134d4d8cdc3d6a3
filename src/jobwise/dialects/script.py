"""Reads a script with directives, in any of the dialects that use them."""

import os
import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import NamedTuple

from jobwise.dialects.description import describe, script_dialects
from jobwise.dialects.draft import Draft
from jobwise.dialects.mail import by_letters
from jobwise.dialects.options import MAIL, PASSED_ON, Flag, Table, split_words
from jobwise.dialects.source import Problems, clean, nearest
from jobwise.model.errors import InvalidRequest
from jobwise.model.job.context import Context
from jobwise.model.job.jobfile import JobFile
from jobwise.model.job.spec import Dialect, JobSpec, Notification, Script, SiteRequest

PREFIXES = {dialect: rules.prefix for dialect, rules in script_dialects().items()}
# A prefix with no letters, as #$ is, also starts comments, so a dash must follow it.
_STARTS = (
    re.escape(prefix) + ("" if prefix[-1].isalpha() else r"(?=\s*[-\u2010-\u2015])")
    for prefix in PREFIXES.values()
)
_DIRECTIVE = re.compile(rf"([ \t]*)({'|'.join(_STARTS)})(?=[\s-]|$)(.*)")
_NEAR_MISS = re.compile(r"\s*([#!$]{0,2} *[A-Za-z]{0,8}):?\s+--?[A-Za-z]")
_UNREAD = {
    "#OAR": "OAR",
    "#COBALT": "Cobalt",
    "#MSUB": "Moab",
    "#PJM": "Fujitsu's scheduler",
    "#FLUX": "Flux",
    "#HQ": "HyperQueue",
    "#QSUB": "NQS",
    "#CCS": "OpenCCS",
    "#@": "LoadLeveler",
}
_FOREIGN = re.compile(rf"(?i)({'|'.join(_UNREAD)}):?\s+--?[a-z]|(# ?@) *\w+ *=")
_NO_DASH = re.compile(r"#\$ +(l(?= +\w+=)|pe(?= +\w+ +\d)|cwd(?= *$))")
_DIALECT_OF = {prefix: dialect for dialect, prefix in PREFIXES.items()}


@dataclass(frozen=True)
class Language:
    dialect: Dialect
    options: Table
    begin: Callable[[Draft], None]  # sets the dialect's defaults
    finish: Callable[[Draft], None]  # settles requests that depend on one another
    own_variables: tuple[str, ...]  # prefixes of those that describe a running job
    reads_whole_file: bool = False  # rather than stopping at the first command
    late_warning: str | None = None  # for a directive that is read below that command
    allows_indent: bool = False
    escapes: bool = False
    hash_in_word: bool = True
    option_variables: Mapping[str, str] = field(default_factory=dict)  # they beat directives
    mail: Callable[[Mapping[str, str]], tuple[Notification, ...]] = by_letters


class Directive(NamedTuple):
    dialect: Dialect
    line: int
    text: str
    indented: bool
    late: bool  # below the first command
    last_line: int


def language_of(dialect: Dialect) -> Language:
    found: Language = import_module(f"jobwise.dialects.{dialect}.reader").LANGUAGE
    return found


def directives(lines: Sequence[str]) -> Iterator[Directive]:
    late = False
    numbered = enumerate(lines, 1)
    for number, line in numbered:
        if match := _DIRECTIVE.match(line):
            dialect, parts, last = _DIALECT_OF[match[2]], [match[3]], number
            continues = script_dialects()[dialect].continues_lines
            while continues and parts[-1].endswith("\\") and last < len(lines):
                parts[-1] = parts[-1][:-1]
                last, more = next(numbered)
                parts.append(more.removeprefix(match[2]))
            yield Directive(dialect, number, "".join(parts), bool(match[1]), late, last)
        elif line.strip() and not line.lstrip().startswith("#"):
            late = late or not (number == 1 and line.strip() == ":")


def is_read(directive: Directive, language: Language) -> bool:
    return (
        directive.dialect == language.dialect
        and (language.reads_whole_file or not directive.late)
        and (language.allows_indent or not directive.indented)
    )


def read_script(
    text: str,
    path: str,
    language: Language | None,
    submitter: Context,
    arguments: Sequence[str],
    flags: Sequence[Flag],
) -> JobFile:
    """Reads a script's directives. Without a language, it runs as a command would."""
    lines = text.split("\n")
    report = Problems()
    draft = Draft(
        submitter, report, list(arguments), export_all=True, file_name=os.path.basename(path)
    )
    _find_near_misses(lines, report)
    if language:
        language.begin(draft)
        _read_directives(lines, language, draft)
        for variable, name in language.option_variables.items():
            if value := draft.getenv(variable):
                with report.at(None):
                    draft.note(f"{variable} is set in this shell, and acts as {name}.")
                    _apply(Flag(language.options.options[name], name, value), draft)
        for flag in flags:
            with report.at(None):
                _apply(flag, draft)
        with report.at(None):
            language.finish(draft)
    if not any(line.strip() and not line.lstrip().startswith("#") for line in lines):
        report.line = 1
        report.add("warning" if text.strip() else "error", "The script has no commands.")
    env, exports = draft.environment(language.own_variables if language else ())
    spec = JobSpec(
        name=clean(draft.name or os.path.basename(path)),
        argv=tuple(map(os.fsencode, [path, *draft.arguments])),
        cwd=os.fsencode(draft.directory),
        env=env,
        submitter=submitter,
        resources=draft.resources(),
        stdout=_path(draft.stdout),
        stderr=None if draft.join_streams else _path(draft.stderr),
        array=draft.tasks(),
        after=tuple(draft.after),
        hold=draft.hold,
        dialect=language.dialect if language else None,
        script=Script(os.fsencode(text), _interpreter(lines, draft), draft.login),
        exports=exports,
        stdin=_path(draft.stdin),
        join_streams=draft.join_streams,
        append_stdout=draft.append_stdout,
        append_stderr=draft.append_stderr and not draft.join_streams,
        umask=draft.umask,
        warning=draft.warning,
        begins_at=draft.begins_at,
        site=SiteRequest(draft.queue, draft.account, tuple(map(clean, draft.unused))),
        notify=language.mail(draft.mail) if language else (),
    )
    return JobFile(clean(path), spec, report.problems(), bool(draft.name), draft.lines)


def _path(pattern: str | None) -> bytes | None:
    return os.fsencode(pattern) if pattern else None


def _read_directives(lines: Sequence[str], language: Language, draft: Draft) -> None:
    title = describe(language.dialect).title
    for directive in directives(lines):
        with draft.report.at(directive.line):
            prefix = PREFIXES[directive.dialect]
            if directive.dialect != language.dialect:
                draft.note(f"This {prefix} line is ignored, as the file is read as {title}.")
            elif is_read(directive, language):
                if directive.late and language.late_warning:
                    draft.warn(language.late_warning)
                words = split_words(
                    directive.text, escapes=language.escapes, hash_in_word=language.hash_in_word
                )
                while words:
                    flags, words = language.options.parse(words)
                    for flag in flags:
                        with draft.report.at(directive.line):
                            _apply(flag, draft)
                    if words and words[0].lower() in ("hetjob", "packjob"):
                        raise InvalidRequest(
                            "A heterogeneous job is not supported.", "Submit its parts as jobs."
                        )
                    if words:
                        raise InvalidRequest(
                            f"{words[0]!r} is not an option.",
                            "Quote a value that has spaces, and start a comment with #.",
                        )
            elif directive.late and _in_here_document(lines, directive.line):
                continue
            elif directive.late:
                draft.warn(
                    f"{prefix} {directive.text.strip()} is ignored: it is below the first command."
                    " Move it up."
                )
            else:
                draft.warn(f"This line is ignored: {title} reads {prefix} only with no indent.")


def _in_here_document(lines: Sequence[str], number: int) -> bool:
    end = None
    for line in lines[max(number - 200, 0) : number - 1]:
        if end:
            end = None if line.strip() == end else end
        elif start := re.match(r"""[^#]*?(?<!<)<<-? *['"\\]?(\w+)""", line):
            end = start[1]
    return end is not None


def _apply(flag: Flag, draft: Draft) -> None:
    option = flag.option
    if option.handler:
        try:
            option.handler(draft, flag.value)
        except InvalidRequest as error:
            raise InvalidRequest(f"{flag.name}: {error.message}", error.hint) from error
    elif option.effect == "noted":
        draft.note(f"{flag.name} has no effect here: {option.reason}.")
        if option.reason == MAIL:
            # Slurm's users give --mail-type once for each event.
            earlier = draft.mail.get(option.names[0]) if option.names[0].endswith("type") else None
            draft.mail[option.names[0]] = ",".join(filter(None, [earlier, clean(flag.value)]))
    else:
        raise InvalidRequest(f"{flag.name} is not supported.", option.reason)
    if option.effect == "noted" or option.reason == PASSED_ON:
        values = flag.value.split(" ", option.values - 1) if flag.value else []
        joint = "=" if flag.name.startswith("--") else " "
        draft.unused.append(joint.join([flag.name, *map(shlex.quote, values)]))


def _find_near_misses(lines: Sequence[str], report: Problems) -> None:
    unread: set[str] = set()
    commands = (n for n, x in enumerate(lines, 1) if x.strip() and not re.match(r"\s*[#!$]", x))
    first_command = next(commands, len(lines))
    for report.line, line in enumerate(lines, 1):
        if foreign := _FOREIGN.match(line):
            if (prefix := (foreign[1] or "#@").upper()) not in unread:
                what = f"{prefix} lines are for {_UNREAD[prefix]}, which jobwise does not read"
                report.add("warning", f"{what}. Give their requests as options.")
            unread.add(prefix)
            continue
        if lacking := _NO_DASH.match(line):
            report.add("warning", f"This line is a comment, since {lacking[1]} lacks its dash.")
        match = _NEAR_MISS.match(line)
        if not match or _DIRECTIVE.match(line) or match[1].startswith("##"):
            continue
        written = match[1].strip()
        if not re.match("[#!$]", written) and f"#{written}" not in _DIALECT_OF:
            continue  # a command, such as sbatch itself
        if written.islower() and report.line > first_command:
            continue  # or one that is commented out
        squeezed = written.replace(" ", "")
        if squeezed in _DIALECT_OF:
            report.add("note", f"This line is a comment; as a directive it would start {squeezed}.")
        elif " " not in written and len(written) > 1:
            meant = "#$" if written in ("$#", "#!$") else nearest(written.upper(), _DIALECT_OF, 0.7)
            if meant:
                report.add("warning", f"{written} is not a directive. Did you mean {meant}?")


def _interpreter(lines: Sequence[str], draft: Draft) -> tuple[bytes, ...]:
    # As in the kernel, all that follows the program is one argument.
    shebang = lines[0][2:].split(None, 1) if lines[0].startswith("#!") else []
    if draft.shell and shebang[:1] != [draft.shell]:
        shebang = [draft.shell]
    if not shebang:
        # Scripts without one come from machines whose sh is bash.
        shebang = ["/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"]
        for number, line in enumerate(lines[1:5], 2):
            if re.match(r"#! ?/", line):
                draft.report.line = number
                draft.warn(f"#! counts only on the first line, so {shebang[0]} runs the script.")
    return tuple(os.fsencode(word.strip()) for word in shebang)

"""Explains a failed command in its own words, wherever it wrote them and whatever hid it."""

import re
from dataclasses import replace
from posixpath import basename
from typing import NamedTuple

import msgspec

from jobwise.diagnosis.rules import words
from jobwise.diagnosis.rules.case import Case, Finding
from jobwise.diagnosis.rules.output import exits
from jobwise.diagnosis.rules.output.commands import Chain, FailedCommands
from jobwise.model.failure.causes import Cause
from jobwise.model.failure.clues import Clue, Role
from jobwise.model.failure.evidence import Output
from jobwise.model.failure.frames import is_installed
from jobwise.model.failure.trace import FileKind, ProcessEnd

MOST_EXPLAINED = 8
_SOON = 5.0  # seconds in which a program gives up after its child has failed
_STREAMS: tuple[FileKind, ...] = ("stream", "job")
_KINDS: tuple[tuple[FileKind, ...], ...] = (_STREAMS, ("open",), ("changed",))
_VAGUE = (Cause.APPLICATION_ERROR, Cause.BAD_INPUT)
# How a command fails when an earlier one has not made its input.
_CAN_FOLLOW = (
    *(Cause.MISSING_FILE, Cause.CORRUPT_FILE, Cause.COMMAND_NOT_FOUND, Cause.MPI_ABORT),
    *(Cause.EXPECTATION_UNMET, *_VAGUE),
)
_ASKS_FOR_HELP = re.compile(r"-*(?:version|help|[hvV?])")
EXIT_0_NOTE = "The job still exited with status 0: whatever started that process ignored its end."
SET_E = "In a script, `set -eo pipefail` stops at the first command that fails."


class _OwnWords(NamedTuple):
    finding: Finding
    chain: Chain  # down to the process that it is about
    is_from_a_stream: bool = True


def exited(case: Case) -> Finding:
    """The finding for a job whose command exited with an error."""
    finding = exits.exited(case)
    if not (chain := FailedCommands(case).of_the_job()):
        return finding
    return _with_lines(_account(case, chain, _OwnWords(finding, chain[:1])), chain)


def with_hidden_failure(case: Case, finding: Finding) -> Finding:
    """`finding`, or the failed command that the script went past, if that is the root."""
    chains = list(FailedCommands(case).gone_past())[:MOST_EXPLAINED]
    found = (_hidden(case, chain) for chain in chains if chain[0].at <= (finding.at or chain[0].at))
    hidden = [x for x in found if x and (x.cause, x.quotes) != (finding.cause, finding.quotes)]
    if not hidden:
        return finding
    first = hidden[0]
    if finding.cause == Cause.OK:
        first.stacks = finding.stacks
        if case.succeeded:
            first.notes.append(EXIT_0_NOTE)
        first.also += (x for x in hidden if (x.cause, x.place) != (first.cause, first.place))
    elif _could_follow(case, finding):
        first.notes.append("The script went on, and failed later, probably because of that.")
        first.confidence = "likely" if first.confidence == "certain" else first.confidence
        first.also.append(finding)
    else:
        first.clause = f"before that, {first.clause}"
        finding.also.append(first)
        if not finding.is_explained and first.quotes and first.quotes[0] not in finding.quotes:
            finding.passages.insert(0, tuple(first.quotes))
        return finding
    is_python = any(((end.caller and end.caller.script) or "").endswith(".py") for end in chains[0])
    first.advice.append("`subprocess.run(..., check=True)` stops there." if is_python else SET_E)
    return first


def _could_follow(case: Case, finding: Finding) -> bool:
    """A script that ends itself with `exit` or `false` has a reason of its own."""
    if finding.cause != Cause.NONZERO_EXIT:
        return finding.cause in _CAN_FOLLOW
    commands = FailedCommands(case).of_the_job()[1:]
    return bool(commands) and words.program(commands[-1].process) != "false"


def _hidden(case: Case, chain: Chain) -> Finding | None:
    """A status alone counts from MPI, from the user's own program, or with some last words."""
    account = _account(case, chain)
    if not account.finding.is_explained and any(end.is_piped for end in chain):
        account = _from_the_jobs_output(case, chain) or account
    last = chain[-1].process
    is_users = not (is_installed(last.executable or "/bin/") or words.is_wrapper(last))
    is_mpi = any(words.is_launcher(end.process) for end in chain)
    # Many programs exit with an error when they are only asked for their version.
    had_work = any(not _ASKS_FOR_HELP.fullmatch(word) for word in last.argv[1:])
    if is_users or is_mpi or (account.finding.quotes and (had_work or words.is_wrapper(last))):
        return _with_lines(account, chain)
    return None


def _account(case: Case, chain: Chain, known: _OwnWords | None = None) -> _OwnWords:
    """The deepest process that states a reason, unless one above it has a reason of its own."""
    end = chain[0]
    is_launcher = words.is_launcher(end.process)
    is_last = is_launcher or len(chain) == 1 or bool(chain[1].signal)
    own = _said(case, chain if is_launcher else chain[:1], in_any_file=is_last)
    is_new = _has_more_text(own) or not words.is_wrapper(end.process)
    if known and not (is_new and _says_more(own, known.finding)):
        own = known._replace(chain=own.chain)
    if is_last:
        return own
    below = _account(case, chain[1:])
    below = below._replace(chain=[end, *below.chain])
    if words.is_wrapper(end.process):
        # The job's output has only the words of a program in between, such as make.
        is_deeper = any(not words.is_wrapper(each.process) for each in below.chain[1:-1])
        is_better = is_deeper or _says_more(below, own.finding) or not own.finding.is_explained
        if is_better and not below.finding.is_explained and not below.finding.quotes:
            return own
        return below if is_better else own
    if not (_passes_on(own.finding) or below.finding.cause == own.finding.cause):
        return own
    if below.finding.is_explained:
        if end.at - chain[1].at > _SOON and "make" not in words.program(end.process):
            below.finding.confidence = "possible"
        return below
    is_unsure = own.finding.is_second_hand or own.finding.confidence == "possible"
    return below if is_unsure and below.finding.quotes else own


def _says_more(account: _OwnWords, other: Finding) -> bool:
    """A stream of its own is surely a process's. The job's output has been read already."""
    if not account.finding.is_explained:
        return False
    return not other.is_explained or (account.is_from_a_stream and _has_more_text(account))


def _has_more_text(account: _OwnWords) -> bool:
    """Than the job's output."""
    is_redirected = any(file.kind == "stream" for end in account.chain for file in end.written)
    return is_redirected or not account.is_from_a_stream


def _passes_on(finding: Finding) -> bool:
    return finding.is_second_hand or not finding.is_explained or finding.cause in _CAN_FOLLOW


def _said(case: Case, chain: Chain, *, in_any_file: bool) -> _OwnWords:
    """`chain` is one process, or a launcher and what it ran."""
    culprit = next((end for end in reversed(chain) if end.exit_code), chain[0])
    accounts, is_own = [], len(chain) > 1 or not words.is_wrapper(culprit.process)
    for kinds in _KINDS if in_any_file else _KINDS[:1]:
        files = [file for end in reversed(chain) for file in end.written if file.kind in kinds]
        # Its two streams are read together, and its other files one by one.
        for group in [files] if kinds == _STREAMS else ([file] for file in files):
            clues = tuple(clue for file in group for clue in case.clues_in.get(file, ()))
            outputs = tuple(Output("", file.path if file.kind == "job" else None) for file in group)
            finding = _explained(case, culprit, clues, outputs, is_own=is_own and kinds == _STREAMS)
            accounts.append(_OwnWords(finding, chain, kinds == _STREAMS))
            if finding.is_explained:
                if kinds == ("changed",):
                    has_siblings = "." in (case.evidence.job or "")
                    is_unsure = has_siblings or len(files) > 2 or finding.confidence == "possible"
                    finding.confidence = "possible" if is_unsure else "likely"
                return accounts[-1]
    return accounts[0]


def _explained(
    case: Case,
    end: ProcessEnd,
    clues: tuple[Clue, ...],
    outputs: tuple[Output, ...],
    *,
    is_own: bool,
) -> Finding:
    """As if that process had been the whole job."""
    step = msgspec.structs.replace(case.step, exit_code=end.exit_code, output=outputs)
    return exits.explained(replace(case, step=step, clues=clues), end, is_own=is_own)


def _from_the_jobs_output(case: Case, chain: Chain) -> _OwnWords | None:
    """What went through a pipe has no known place there, so what follows it does not count."""
    names = {words.program(end.process) for end in chain}
    others = {words.program(process) for process in case.processes.values()}
    said = [x for x in case.clues if x.role in (Role.REASON, Role.ERROR) and not x.excused]
    said = [x for x in said if x.speaker in names] or [x for x in said if x.speaker not in others]
    last = tuple(
        msgspec.structs.replace(x, lines_after=0, work_after=0, outlived=False) for x in said
    )
    culprit = next(end for end in reversed(chain) if end.exit_code)
    finding = _explained(case, culprit, last, case.step.output, is_own=False)
    finding.confidence = "likely" if finding.confidence == "certain" else finding.confidence
    return _OwnWords(finding, chain) if finding.is_explained else None


def _with_lines(account: _OwnWords, chain: Chain) -> Finding:
    """Where the script has the command. Of a silent failure, that is all there is to say."""
    finding = account.finding
    is_plain = finding.cause == Cause.NONZERO_EXIT or finding.is_second_hand
    ends = chain if is_plain or all(map(_is_a_wrapper, chain[:-1])) else account.chain
    command = next((end for end in ends if words.is_launcher(end.process)), ends[-1])
    placed = [end for end in ends if end.caller and end.caller.script and end.caller.line]
    if len(ends) > 1 and command not in placed and not words.is_wrapper(ends[-1].process):
        finding.notes.append(f"The command was: {words.command(command.process)}")
    for end in reversed(placed[-2:]):
        assert end.caller is not None
        place = f"line {end.caller.line} of {basename(end.caller.script or '')}"
        if finding.cause == Cause.NONZERO_EXIT and end is placed[-1]:
            finding.place = f"{finding.place} on {place}"
        lead = "The command is on" if end is command else "It was started from"
        finding.notes.append(f"{lead} {place}: {words.shortened(end.caller.source or '', 150)}")
    return finding


def _is_a_wrapper(end: ProcessEnd) -> bool:
    return words.is_wrapper(end.process)

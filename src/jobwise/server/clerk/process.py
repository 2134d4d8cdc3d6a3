"""The clerk: it runs as a job's owner, and touches what the server never does: paths, expressions
and sites' commands.
"""

import contextlib
import os
import shutil
import socket
import stat
import sys
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import groupby

from jobwise.dialects.htcondor import rulings
from jobwise.execution.setup.job_files import read_piece, remove_files
from jobwise.execution.setup.transfer import listing, stage_in, stage_out
from jobwise.model.errors import JobwiseError
from jobwise.model.job.task import Task
from jobwise.model.units import MIB
from jobwise.server.clerk import on_end
from jobwise.system.disk import folder_size
from jobwise.system.interpreter import log_fault
from jobwise.system.libc import name_process
from jobwise.transport import calls
from jobwise.transport.calls import Answer, RoutedCall
from jobwise.transport.framing import Channel

LOG_SEARCHED = 16 * MIB
_EVENT_END = b"\n...\n"


class Clerk:
    """Answers the server's calls, each in a thread, so that a slow disk holds up no other."""

    def __init__(self, server: Channel[RoutedCall], spools: bytes) -> None:
        self._server, self._spools = server, spools
        self._sending = threading.Lock()
        self._working_on: set[int] = set()

    def serve(self) -> None:
        while True:
            for call in self._server.receive(wait=True):
                if call.ticket not in self._working_on:  # else the caller has only grown impatient
                    self._working_on.add(call.ticket)
                    # Should the server die, we stay for a command that is under way.
                    may_be_cut = not isinstance(call.question, calls.Announce)
                    threading.Thread(target=self._answer, args=[call], daemon=may_be_cut).start()

    def _answer(self, call: RoutedCall) -> None:
        try:
            result = self._do(call.question)
        except (JobwiseError, OSError) as error:
            result = calls.Failed(str(error))
        except Exception as error:
            log_fault()
            result = calls.Failed(f"jobwise failed ({type(error).__name__}).")
        with self._sending, contextlib.suppress(ConnectionError):
            self._server.send(Answer(call.ticket, result))
        self._working_on.discard(call.ticket)

    def _do(self, question: calls.Question) -> calls.Result:  # noqa: C901
        match question:
            case calls.ReadFile():
                return read_piece(question)
            case calls.RemoveFiles(jobs, homes):
                return remove_files(homes, jobs)
            case calls.MeasureFiles(home):
                return calls.Measured(folder_size(home.job_files) + folder_size(home.spools))
            case calls.Identify():
                return calls.Identified(os.stat(question.path).st_ino)
            case calls.StageIn():
                folder = self._spool(question.spool)
                stage_in(question.transfer, question.origin, folder)
                return calls.Staged(folder, listing(folder))
            case calls.WriteFile():
                _write(os.path.join(self._spool(question.spool), question.name), question)
            case calls.StageOut(spool, transfer, origin, succeeded, spent):
                stage_out(transfer, self._spool(spool), origin, {}, succeeded, spent)
            case calls.Discard():
                shutil.rmtree(self._spool(question.spool), ignore_errors=True)
            case calls.LogEvents():
                events = rulings.logged_events(question.spec, question.notices)
                events = _unwritten(events) if question.may_be_there else events
                _append(events, question.spec.submitter.umask)
            case calls.Match():
                return calls.Matched(rulings.ranks_of(question.spec, question.offers))
            case calls.Review():
                return _reviewed(question)
            case calls.Announce():
                on_end.announce(question, self._spool(question.spool))
            case calls.Tend() | calls.RequestPilot() | calls.TendPilots():
                from jobwise.server.clerk.sites import at_site

                return at_site(question)
        return calls.Done()

    def _spool(self, name: str) -> bytes:
        folder = os.path.join(self._spools, os.path.basename(name).encode())
        os.makedirs(self._spools, mode=0o700, exist_ok=True)
        os.makedirs(folder, exist_ok=True)
        return folder


def _write(path: bytes, piece: calls.WriteFile) -> None:
    os.makedirs(path if stat.S_ISDIR(piece.mode) else os.path.dirname(path), exist_ok=True)
    if not stat.S_ISDIR(piece.mode):
        mode = stat.S_IMODE(piece.mode) | stat.S_IWUSR
        with open(os.open(path, os.O_WRONLY | os.O_CREAT, mode), "wb") as file:
            os.pwrite(file.fileno(), piece.data, piece.offset)


def _unwritten(events: Iterable[tuple[bytes, bytes]]) -> Iterator[tuple[bytes, bytes]]:
    latest_in = cache(_latest_events)
    for path, text in events:
        there, event = latest_in(path), text.removesuffix(_EVENT_END)
        if there[event]:
            there[event] -= 1
        else:
            yield path, text


def _latest_events(path: bytes) -> Counter[bytes]:
    with contextlib.suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as log:
                log.seek(max(os.fstat(log.fileno()).st_size - LOG_SEARCHED, 0))
                return Counter(log.read(LOG_SEARCHED).split(_EVENT_END))
    return Counter()


def _append(events: Iterable[tuple[bytes, bytes]], umask: int) -> None:
    """One task's log that cannot be written costs the others nothing."""
    flags, failure = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NONBLOCK, None
    for path, its_own in groupby(events, key=lambda event: event[0]):
        try:
            with open(os.open(path, flags, 0o666 & ~umask), "ab", buffering=0) as log:
                for _, text in its_own:
                    log.write(text)
        except OSError as error:
            failure = error
    if failure:
        raise failure


def _reviewed(asked: calls.Review) -> calls.Reviewed:
    from jobwise.dialects.htcondor import rulings

    found, will_release = {}, False
    for position, state, tally in asked.tasks:
        task = Task(asked.spec, asked.job, position)
        if ruling := rulings.periodic_ruling(task, state, asked.submitted_at, tally):
            found[position] = ruling
        elif state == "held" and not will_release:
            will_release = rulings.is_released_in_time(task, asked.submitted_at, tally)
    return calls.Reviewed(found, will_release)


def main() -> None:
    name_process("jobwise-clerk")
    os.umask(0o022)
    server = Channel[RoutedCall](socket.socket(fileno=int(sys.argv[1])), RoutedCall)
    server.socket.set_inheritable(False)
    with contextlib.suppress(EOFError):
        Clerk(server, os.fsencode(sys.argv[2])).serve()


if __name__ == "__main__":
    main()

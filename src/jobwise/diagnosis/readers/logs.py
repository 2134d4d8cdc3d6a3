"""Logs of jobs that jobwise never ran, as `Evidence`: whose each message is, and its place."""

import re
from collections.abc import Iterable, Iterator, Sequence
from posixpath import basename, splitext

from msgspec.structs import replace

from jobwise.diagnosis.readers.hearsay import without_hearsay
from jobwise.diagnosis.readers.output import LAST_LINES, read_page
from jobwise.diagnosis.readers.page import Page
from jobwise.model.evidence import Evidence
from jobwise.model.messages import Log, Message

# slurm-12_3.out, heat.o12.3, heat.e12-3 and lsf.o12
_IN_NAME = re.compile(r"(?:^slurm-|\.p?[oe])(\d{1,12})(?:[._-](\d{1,9}))?(?:\.(?:out|err|gz))*$")
# Where a log gives the command, on one line and with nothing that a shell would expand.
_COMMAND = re.compile(
    r"(?:LSBATCH: User input |About to exec |Starting program: |^ ?Command=|, Command <"
    r"|: \d{3,9} [A-Z][a-z ]{5,30}? (?:\(core dumped\) )?(?=[\w./]+[/ ]))(?=[\w./])"
)
_PLAIN_WORDS = re.compile(r"[\w./=:,+@% -]{1,200}")
MOST_MESSAGES = 200_000


def read_logs(pages: Iterable[tuple[str, Page]]) -> Evidence:
    """Each page is dropped once read, so any number of files takes the memory of one."""
    files: dict[str, list[Message]] = {}
    room = MOST_MESSAGES
    for name, page in pages:
        files[name] = [replace(said, file=name) for said in _messages(page)][:room]
        room = max(room - len(files[name]), 20)
    # One tool calls a job 12 where another calls it 12.1.
    ids_seen = {message.job for said in files.values() for message in said}
    for said in files.values():
        for place, message in enumerate(said):
            if message.job and (whole := message.job.partition(".")[0]) in ids_seen:
                said[place] = replace(message, job=whole)
    named = {name: _jobs_in(name, said) for name, said in files.items()}
    jobs = list(dict.fromkeys(job for ids in named.values() for job in ids))
    messages: list[Message] = []
    for name, said in files.items():
        ids = named[name] or ([_job_by_name(name, jobs)] if len(jobs) > 1 else jobs)
        job = next(iter(ids), None)
        for message in said:
            job = message.job if message.job and len(ids) > 1 else job
            if message.source != "job" or len(jobs) > 1:
                messages.append(replace(message, job=job))
    return Evidence(log=Log(tuple(files), tuple(messages), tuple(jobs)))


def _messages(page: Page) -> Iterator[Message]:
    yield from without_hearsay(page, read_page(page))
    for match in _COMMAND.finditer(page.text, 0, 1 << 20):
        words = page.text[match.end() : page.around(match.end(), match.end() + 1)[1]].split(">")[0]
        if _PLAIN_WORDS.fullmatch(words) and "condor_exec" not in words:
            yield Message("unknown", "command", (), "detail", subject=words.strip())
            break
    for index in page.last_words[-LAST_LINES:]:
        line = page.number(page.start(index))
        yield Message("unknown", "end", (page.line(index),), "detail", line=line)


def _jobs_in(name: str, said: Sequence[Message]) -> list[str]:
    ids = list(dict.fromkeys(message.job for message in said if message.job))
    in_name = _IN_NAME.search(basename(name))
    return [".".join(filter(None, in_name.groups()))] if in_name and len(ids) < 2 else ids


def _job_by_name(name: str, jobs: Sequence[str]) -> str:
    numbers = re.findall(r"\d{1,12}", basename(name))
    guesses = (".".join(numbers[-2:]), *numbers, *(f"{number}.0" for number in numbers))
    return next((guess for guess in guesses if guess in jobs), splitext(name)[0])

"""Finds the logs in a tree of folders, and tells by their names which are one job's."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from jobwise.diagnosis.readers.logs import job_in_name, job_named_by
from jobwise.investigate.logs.jobs import LoggedJob
from jobwise.model.errors import InvalidRequest
from jobwise.model.text import as_text, counted

MOST_FILES = 1_000_000
_MOST_BESIDE = 200  # other files that are read with a folder's one job
_MOST_STEPS = 4  # logs beside a scheduler's, beyond which each is taken for a job
_LOG = re.compile(
    r"(?i)(?:\.(?:out|err|log|stdout|stderr|error|output|ou|er|p?[oe]\d*(?:[.-]\d+)?)(?:\.\d+)?"
    r"|(?:^|[._-])(?:log|out|err|stdout|stderr|output|error)(?:[._-][^.]*)?\.txt"
    r"|^(?:std)?(?:out|err)|^log(?:\.\w+)?)(?:\.(?:gz|xz|bz2))?$"
)
_HOLDS_LOGS = re.compile(r"(?i)(?:^|[^a-z])(?:logs?|err(?:ors)?)(?:[^a-z]|$)")
_STREAM = re.compile(r"(?i)(?:^|(?<=[/._-]))(?:std)?(?:out(?:put)?|err(?:or)?)s?(?=$|[/._-])")
_ENDING = re.compile(r"(?:\.[A-Za-z]\w{0,5})?(?:\.(?:gz|xz|bz2))?$")
# A job's folder also holds its scripts and sources, which quote errors that never happened.
_NOT_OUTPUT = (
    *(".py", ".sh", ".c", ".h", ".cc", ".cpp", ".hpp", ".cu", ".f", ".f90", ".r", ".pl", ".jl"),
    *(".sub", ".pbs", ".sbatch", ".slurm", ".job", ".md", ".rst", ".html", ".ipynb", ".csv"),
    *(".yaml", ".yml", ".toml", ".tsv", ".nf", ".wdl", ".smk"),
)
_SOFTWARE = frozenset({"conda-meta", "pyvenv.cfg"})  # mark an environment, which holds no job

# Given a folder and the names in it, the jobs of a workflow that ran there; None if none did.
Engines = Callable[[str, Sequence[str]], list[LoggedJob] | None]


def shown(path: str) -> str:
    return path if path.isascii() else as_text(os.fsencode(path))


def find_jobs(paths: Sequence[str], engines: Engines, notes: list[str]) -> list[LoggedJob]:
    tree = _Tree(engines, notes)
    named: dict[str, list[str]] = defaultdict(list)
    for path in dict.fromkeys(paths):
        if os.path.isdir(path):
            tree.walk(os.path.normpath(path))
        else:
            named[os.path.dirname(path)].append(path)
    for folder, files in named.items():
        tree.folders.setdefault(folder, []).extend(files)
    return tree.jobs()


class _Tree:
    def __init__(self, engines: Engines, notes: list[str]) -> None:
        self._engines, self._notes = engines, notes
        self.folders: dict[str, list[str]] = {}  # with their logs
        self._others: dict[str, list[str]] = {}  # with the files that may be logs too
        self._whole: list[LoggedJob] = []
        self._tops: set[str] = set()
        self._seen = 0

    def walk(self, top: str) -> None:
        self._tops.add(top)
        left = [top]
        while left:
            folder = left.pop()
            try:
                with os.scandir(folder) as listing:
                    entries = {entry.name: entry for entry in listing}
            except OSError as error:
                if folder == top:
                    raise InvalidRequest(f"Cannot read {shown(top)}: {error.strerror}.") from error
                self._notes.append(f"Cannot read {shown(folder)}: {error.strerror}.")
                continue
            if (seen := self._seen + len(entries)) > MOST_FILES:
                raise InvalidRequest(
                    f"That is over {MOST_FILES:,} files.", "Name a smaller folder."
                )
            self._seen = seen
            if folder == top or _SOFTWARE.isdisjoint(entries):
                left += sorted(self._take(folder, entries), reverse=True)

    def _take(self, folder: str, entries: dict[str, os.DirEntry[str]]) -> list[str]:
        """Returns the folders below that are still to be read."""
        names, prefix = sorted(entries), "" if folder == "." else os.path.join(folder, "")
        if any(name.startswith("record-") and name.endswith(".json") for name in names):
            self._whole.append(LoggedJob(shown(folder), record=folder))
            return []
        steps = self._engines(folder, names)
        self._whole += steps or ()
        if steps and any(step.state != "completed" for step in steps):
            return []
        visible = [name for name in names if name[0] != "."]
        files = [name for name in visible if entries[name].is_file()]
        is_for_logs = bool(_HOLDS_LOGS.search(os.path.basename(folder)))
        logs = {
            name
            for name in files
            if _LOG.search(name) or (is_for_logs and (name.endswith(".txt") or "." not in name))
        }
        if steps:  # the engine itself may have been stopped, as the log of its own job will say
            self.folders[folder] = [prefix + name for name in sorted(logs) if job_in_name(name)]
            return []
        self.folders[folder] = [prefix + name for name in files if name in logs]
        others = (x for x in files if x not in logs and not x.lower().endswith(_NOT_OUTPUT))
        self._others[folder] = [prefix + name for name in others]
        return [prefix + name for name in visible if entries[name].is_dir(follow_symlinks=False)]

    def jobs(self) -> list[LoggedJob]:
        if not (self._whole or any(self.folders.values())):
            self.folders, self._others = self._others, {}
        by_key: dict[str, LoggedJob] = {}
        left_out = 0
        for folder, logs in self.folders.items():
            own = list(_in_folder(folder, list(dict.fromkeys(logs))))
            others = self._others.get(folder, [])
            if len(own) == 1 and folder in self._tops and len(others) <= _MOST_BESIDE:
                own = [(own[0][0], own[0][1]._replace(files=(*own[0][1].files, *others)))]
            else:
                left_out += len(others)
            for key, job in own:
                _join(by_key, key, job)
        if left_out and len(by_key) > 1:
            self._notes.append(f"Left out {counted(left_out, 'file')} not named like a log.")
        for record in (job for job in self._whole if job.record):
            # `record` in a job's script knows more than that job's log.
            by_key.pop(record.id.rpartition("-")[2].replace("_", "."), None)
        return [*self._whole, *by_key.values()]


def _in_folder(folder: str, logs: list[str]) -> Iterator[tuple[str, LoggedJob]]:
    """Each job, with a key that its files in another folder share."""
    numbered: dict[str, list[str]] = defaultdict(list)
    by_stem: dict[str, list[str]] = defaultdict(list)
    for path in logs:
        if number := job_in_name(path):
            numbered[number].append(path)
        else:
            by_stem[_stem(path)].append(path)
    if len(numbered) == 1 and len(by_stem) <= _MOST_STEPS:
        numbered, by_stem = {next(iter(numbered)): logs}, {}
    elif len(by_stem) > 1 and not numbered and not _is_a_series(by_stem):
        by_stem = {_STREAM.sub("", folder): logs}
    for stem, files in by_stem.items():
        if number := job_named_by(files[0], numbered) if numbered else None:
            numbered[number] += files
        else:
            is_the_folders = not os.path.basename(stem).strip("._-") or stem == folder
            name = folder if is_the_folders and folder not in ("", ".") else files[0]
            yield stem, LoggedJob(shown(name), tuple(files))
    for number, files in numbered.items():
        yield number, LoggedJob(number, tuple(files), is_numbered=True)


def _stem(path: str) -> str:
    """The same for `a.out` and `a.err`, `a_out.txt` and `a_err.txt`, or `out/a` and `err/a`."""
    return _STREAM.sub("", _ENDING.sub("", path, count=1)).rstrip("._-")


def _is_a_series(by_stem: dict[str, list[str]]) -> bool:
    """Logs of one kind under several names are several jobs', where those of one job differ."""
    kinds = [{os.path.splitext(path)[1] for path in files} - {""} for files in by_stem.values()]
    return len(kinds) > 2 * _MOST_STEPS or sum(map(len, kinds)) > len(set().union(*kinds))


def _join(by_key: dict[str, LoggedJob], key: str, job: LoggedJob) -> None:
    if (known := by_key.setdefault(key, job)) is job:
        return
    names = {os.path.basename(path) for path in known.files}
    if job.is_numbered and any(os.path.basename(path) in names for path in job.files):
        # Another cluster's job of that number, or a copy.
        by_key[job.files[0]] = job._replace(id=shown(job.files[0]), is_numbered=False)
    else:
        by_key[key] = known._replace(files=tuple(dict.fromkeys((*known.files, *job.files))))

"""submitit's folders of logs, and the sweeps of Hydra, which often runs through it."""

import os
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from glob import escape, glob
from typing import Any

from jobwise.diagnosis.readers.vocabulary import shape
from jobwise.investigate.logs.jobs import LoggedJob, SaidOfJob
from jobwise.investigate.logs.tree import shown
from jobwise.investigate.workflows.pickles import Inert, read_pickle
from jobwise.investigate.workflows.run import WorkflowRun, existing, read_text
from jobwise.model.text import first_few

_LOG = re.compile(r"(\d+(?:_\d+)?)_\d+_log\.(?:out|err)")
_LONGEST = 60  # characters of a value
_SCALARS = (str, int, float)
_UNSAID = "Hydra prints a run's exception only on the terminal, unless it runs through submitit."


def in_folder(folder: str, names: Sequence[str]) -> WorkflowRun | None:
    if "multirun.yaml" in names or ".hydra" in names:
        return _sweep(folder, [folder] if ".hydra" in names else _runs_in(folder))
    logs: dict[str, list[str]] = defaultdict(list)
    for name in names:
        if log := _LOG.fullmatch(name):
            logs[log[1]].append(os.path.join(folder, name))
    tasks = [_task(os.path.join(folder, job), files) for job, files in logs.items()]
    return WorkflowRun("submitit", tasks) if tasks else None


def _task(stem: str, files: Sequence[str]) -> LoggedJob:
    job, call = os.path.basename(stem), read_pickle(f"{stem}_submitted.pkl")
    name, parameters = _call(call) if isinstance(call, Inert) else ("", {})
    values = (
        value if key.startswith("argument") else f"{key}={value}"
        for key, value in parameters.items()
    )
    title = f"Job {job}" + (f", {name}({', '.join(values)})," if name else "")
    logs = existing(sorted(files, key=lambda path: path.endswith(".err")))
    return LoggedJob(job, logs, title=title, state=_state(logs), parameters=parameters)


def _state(logs: Sequence[str]) -> str | None:
    """A job that was killed leaves no word of submitit's. One that was queued again, several."""
    texts = (read_text(path) for path in logs if path.endswith(".out"))
    ends = [
        re.findall(r"Job completed successfully|job triggered an exception|$", text)[-2:]
        for text in texts
    ]
    if any("triggered" in end[0] for end in ends):
        return "failed"
    return "completed" if ends and all("successfully" in end[0] for end in ends) else None


def _call(call: Inert) -> tuple[str, dict[str, str]]:
    arguments, keywords = call.get("args"), call.get("kwargs")
    given = (
        {f"argument {n}": x for n, x in enumerate(arguments, 1)}
        if isinstance(arguments, tuple)
        else {}
    )
    given |= keywords if isinstance(keywords, dict) else {}
    plain = {str(key): str(x)[:_LONGEST] for key, x in given.items() if isinstance(x, _SCALARS)}
    return _name_of(call.get("function")), plain


def _name_of(function: Any) -> str:
    """cloudpickle stores a function of `__main__` as its code, whose second text is its name."""
    if isinstance(function, type):
        return function.__name__
    if type(function).__name__ != "_make_function":
        return type(function).__name__ if isinstance(function, Inert) else ""
    code = next(iter(function.arguments), None)
    texts = [one for one in getattr(code, "arguments", ()) if isinstance(one, str)]
    return "".join(texts[1:2])


def _runs_in(sweep: str) -> list[str]:
    found = glob(f"{escape(sweep)}/*/.hydra") or glob(f"{escape(sweep)}/*/*/.hydra")
    return sorted(map(os.path.dirname, found), key=lambda path: (len(path), path))


def _sweep(folder: str, runs: Sequence[str]) -> WorkflowRun | None:
    tasks, commands = [], {}
    for run in map(os.path.normpath, runs):
        lines = re.findall(r"(?m)^- (.*)", read_text(f"{run}/.hydra/overrides.yaml"))
        overrides = [
            line[1:-1].replace("''", "'") if line.startswith("'") else line for line in lines
        ]
        own = re.search(r"(?m)^  job:\n((?:    .*\n)+)", read_text(f"{run}/.hydra/hydra.yaml"))
        facts = dict(re.findall(r"(?m)^    (name|id): '?([\w.-]+)", own[1] if own else ""))
        pairs = (override.lstrip("+").partition("=") for override in overrides)
        title = f"Run {os.path.basename(os.path.abspath(run))} ({' '.join(overrides)})"
        task = LoggedJob(
            shown(run),
            existing(sorted(glob(f"{escape(run)}/*.log"))),
            title=title.removesuffix(" ()"),
            parameters={name: value for name, _, value in pairs},
        )
        job = facts.get("id", "")
        stem = os.path.normpath(f"{run}/../.submitit/{job}/{job}")
        logs = glob(f"{escape(stem)}_*_log.*") or glob(
            f"{escape(folder)}/.submitit/{job}/{job}_*_log.*"
        )
        tasks.append(_launched(task, logs) if job and logs else task)
        commands[task.id] = shlex.join(["python", f"{facts.get('name', 'app')}.py", *overrides])
    if not tasks:
        return None
    notes = tuple(_cut_short([task for task in tasks if task.state is None]))
    return WorkflowRun("Hydra", tasks, lambda ids: "; ".join(commands[x] for x in ids), notes)


def _cut_short(tasks: Sequence[LoggedJob]) -> Iterator[str]:
    """With no word of a failure on disk, the only sign is a log without the others' end."""
    shapes = {
        x.title: list(map(shape, read_text(x.files[0]).splitlines())) for x in tasks if x.files
    }
    longest = max(shapes.values(), key=lambda lines: len(set(lines)), default=[])
    short = [str(title) for title, lines in shapes.items() if longest and longest[-1] not in lines]
    if short:
        yield f"Probably failed, as its log stops where others go on: {first_few(short)}."
        yield _UNSAID


def _launched(task: LoggedJob, logs: Sequence[str]) -> LoggedJob:
    """Hydra catches a run's exception and returns it, so submitit logs a success."""
    files = existing(sorted(logs, key=lambda path: path.endswith(".err")))
    path = re.sub(r"_log\.\w+$", "_result.pkl", min(logs))
    match read_pickle(path):
        case ("success", Inert() as returned) if _has_failed(returned.get("status")):
            error = returned.get("_return_value")
            words = (
                str(one) for one in getattr(error, "arguments", ()) if isinstance(one, _SCALARS)
            )
            said = SaidOfJob(shown(path), f"{type(error).__name__}: {' '.join(words)}")
            return task._replace(files=(), state="failed", accounts=(said,))
    return task._replace(files=files, state=_state(files))


def _has_failed(status: Any) -> bool:
    """An enumeration is pickled by its name or by its value, as Python's versions differ."""
    return getattr(status, "arguments", ())[-1:] in (("FAILED",), (2,))

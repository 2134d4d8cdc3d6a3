"""The job that runs a DAG, and the jobs of its nodes."""

import contextlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any, cast

from msgspec.structs import replace

from jobwise.client.options import Options, with_options
from jobwise.dialects import source
from jobwise.dialects.htcondor.dag_file import read_dag
from jobwise.dialects.htcondor.dags import Dag, DagNode
from jobwise.dialects.htcondor.tasks import with_macros
from jobwise.dialects.read import read_text, recognise
from jobwise.model.errors import InvalidRequest
from jobwise.model.job.context import Context
from jobwise.model.job.jobfile import JobFile
from jobwise.model.job.spec import JobSpec
from jobwise.model.text import as_text, first_few
from jobwise.system.interpreter import installed_command

MOST_CHECKED, _MOST_KEPT = 200, 100
OWED_VARIABLE = b"JOBWISE_FINAL_NODE"
_FOR_NODES = ("on", "queue", "account", "site_flags", "preemptible", "stop_if_stuck")
_FOR_ITSELF = (
    *("name", "output", "error", "after", "after_any", "hold", "begin", "time", "env"),
    *("notify", "notify_on", "on_end", "retries", "record"),
)


@dataclass
class OwedFinal:
    """The FINAL node of a DAG that was cancelled. By its turn, the DAG's file may have changed."""

    dag: int
    failed: int
    final: DagNode


def dag_spec(path: str, here: Context, options: Mapping[str, Any], most_jobs: int = 0) -> JobSpec:
    given = {name: value for name, value in options.items() if value}
    if wrong := given.keys() - {*_FOR_NODES, *_FOR_ITSELF}:
        option = min(wrong).replace("_", "-")
        raise InvalidRequest(f"--{option} is not for a whole DAG.", "Put it in its nodes' files.")
    for_nodes = {name: given[name] for name in _FOR_NODES if name in given}
    for_nodes |= {} if options.get("record", True) else {"record": False}
    words = path, str(most_jobs), json.dumps(for_nodes, default=lambda time: time.total_seconds())
    argv = tuple(map(os.fsencode, installed_command("jobwise.client.dags.manager", *words)))
    name = as_text(os.fsencode(os.path.basename(path)))
    spec = JobSpec(name, argv, here.cwd, dict(here.env), here, dag=os.fsencode(path))
    own = {name: given[name] for name in _FOR_ITSELF if name in given} | {"record": False}
    return with_options(spec, cast(Options, own))[0]


class NodeReader:
    """Makes the jobs of a DAG's nodes. Most share a file, and differ in a few of its values."""

    def __init__(
        self, here: Context, options: Mapping[str, Any], *, run_commands: bool = True
    ) -> None:
        self._here, self._options, self._run_commands = here, options, run_commands
        self._latest: dict[object, tuple[JobFile, dict[str, str]]] = {}  # with the values given

    def spec(self, node: DagNode, macros: Mapping[str, object]) -> JobSpec:
        """Its file is loaded only now, since a PRE script or an earlier node may write it."""
        here, name = self._here, source.clean(node.name)[:200]
        here = replace(here, cwd=os.path.normpath(os.path.join(here.cwd, os.fsencode(node.folder))))
        if node.is_dag:
            return dag_spec(node.file, here, {**self._options, "name": name})
        if node.inline is None:
            text = source.decode(source.load(os.path.join(os.fsdecode(here.cwd), node.file)))
        else:
            text = node.inline + ("" if re.search(r"(?im)^queue\b", node.inline) else "\nqueue\n")
        defaults = {key: str(value) for key, value in {**macros, **node.variables}.items()}
        path = node.file if node.inline is None else name
        given = ("submit_file", path), *defaults.items(), *node.fixed.items()
        values = {key.lower(): value for key, value in given}
        key = text, node.folder, tuple(defaults), tuple(node.fixed)
        if spec := self._like_the_latest(key, values):
            return replace(spec, name=name)
        if node.inline is not None or recognise(text) == "htcondor":
            settings = [f"{key}?={value}" for key, value in defaults.items()]
            settings += (f"{key}={value}" for key, value in node.fixed.items())
            file = read_text(
                os.fsencode(text),
                path,
                here,
                dialect="htcondor",
                arguments=settings,
                run_commands=self._run_commands,
            )
            spec = self._with_options(file.accepted(), name, {})
            if len(self._latest) >= _MOST_KEPT:
                self._latest.clear()
            self._latest[key] = replace(file, spec=spec), values
            return spec
        spec = read_text(os.fsencode(text), path, here).submitted_with(self._options).accepted()
        return self._with_options(spec, name, node.variables | node.fixed)

    def _with_options(self, spec: JobSpec, name: str, env: dict[str, str]) -> JobSpec:
        return with_options(spec, cast(Options, {**self._options, "name": name, "env": env}))[0]

    def spec_for_final(self, path: str, left: OwedFinal) -> JobSpec:
        """The job that runs it. A variable tells it, since all may see a command."""
        told = {OWED_VARIABLE: json.dumps(asdict(left)).encode()}
        spec = dag_spec(path, self._here, self._options)
        return replace(spec, env=spec.env | told, name=f"FINAL of {left.dag}", node_of=left.dag)

    def _like_the_latest(self, key: object, values: dict[str, str]) -> JobSpec | None:
        """The job, if it follows from the latest with that file, which is far quicker."""
        if key not in self._latest:
            return None
        file, before = self._latest[key]
        changed = {name: value for name, value in values.items() if value != before[name]}
        is_plain = not any("$" in value + before[name] for name, value in changed.items())
        if changed and is_plain and changed.keys() <= file.free_macros:
            with contextlib.suppress(InvalidRequest):  # the reader then names the line
                return with_macros(file.spec, changed)
        return None


def _faults_of_nodes(dag: Dag, here: Context, on: str | None, depth: int = 0) -> Iterator[str]:
    """What is wrong with the files that are there, each read for the first node that has it."""
    cwd = os.fsdecode(here.cwd)
    nodes = {(x.folder, x.file, x.inline): x for x in reversed(list(dag.named)) if not x.is_noop}
    for node in list(nodes.values())[-MOST_CHECKED:]:
        folder = os.path.join(cwd, node.folder)
        try:
            if node.inline is None and not os.path.isfile(os.path.join(folder, node.file)):
                continue
            if not node.is_dag:
                macros = dict.fromkeys(("RETRY", "DAG_STATUS", "FAILED_COUNT", "DAGManJobId"), 0)
                reader = NodeReader(here, {"on": on}, run_commands=False)
                reader.spec(node, {"JOB": node.name, **macros})
            elif depth < 3:
                inner = replace(here, cwd=os.fsencode(folder))
                yield from _faults_of_nodes(read_dag(node.file, folder), inner, on, depth + 1)
        except InvalidRequest as error:
            yield source.shown(f"Node {node.name}: {error}")


def warnings_about(dag: Dag, here: Context, on: str | None = None) -> Iterator[str]:
    """A file that is missing may yet be written by a node or a script that comes before."""
    yield from _faults_of_nodes(dag, here, on)
    cwd = os.fsdecode(here.cwd)
    first = (x for x in dag.named if not (x.parents or x.pre or x.is_noop or x.is_done or x.inline))
    files = dict.fromkeys(os.path.join(node.folder, node.file) for node in first)
    scripts = dict.fromkeys(
        os.path.join(node.folder, script.argv[0])
        for node in dag.named
        for script in (node.pre, node.post)
        if script
    )
    for kind, paths in (("submit file", files), ("script", scripts)):
        if missing := [path for path in paths if not os.path.exists(os.path.join(cwd, path))]:
            yield source.shown(f"There is no {kind} {first_few(missing, 3)}.")

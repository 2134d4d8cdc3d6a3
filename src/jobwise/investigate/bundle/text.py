"""The files of a bundle that are for people. They are given evidence that is already shareable."""

import importlib.metadata
import platform
from collections.abc import Iterator
from datetime import UTC, datetime

from jobwise.diagnosis.differences import differences
from jobwise.diagnosis.rules.stopped.limits import limit_value
from jobwise.diagnosis.rules.words import signal_name
from jobwise.investigate.bundle.privacy import contexts_of
from jobwise.model.failure.evidence import Evidence, Step
from jobwise.model.failure.trace import Frame, Snapshot
from jobwise.model.job.context import Context, Program
from jobwise.model.text import as_text, one_line
from jobwise.model.units import format_duration, format_size

README = """\
This is a report on one job, made by jobwise. Start with explanation.txt.

  explanation.txt   why the job failed
  job.txt           the command, what it asked for and used, and how it ended
  versions.txt      jobwise, the system, glibc and the CPU
  backtrace.txt     the stack of every thread that was recorded
  context.txt       the submitting shell against the job: libraries, limits, variables
  output.txt        the end of the job's output
  script/           the job's script, as it was when this report was made
  evidence.json     the same facts for `jobwise why FILE.zip`

A file is left out when there is nothing to put in it. An array has a folder for one task of each
kind of failure.

Whatever looks like a secret is replaced by [hidden], and nothing from the program's memory
is included. User names, host names, paths and single lines of source code are: look through the
files before you post them.
"""


def jobwise_version() -> str:
    return importlib.metadata.version("jobwise")


def files(task: Evidence) -> dict[str, str]:
    parts = {
        "job.txt": _job(task),
        "versions.txt": _versions(task),
        "backtrace.txt": _backtraces(task),
        "context.txt": _contexts(task),
        "output.txt": _outputs(task),
    }
    texts = {name: "\n".join(lines).strip("\n") for name, lines in parts.items()}
    return {name: text + "\n" for name, text in texts.items() if text}


def job_facts(task: Evidence) -> list[tuple[str, str]]:
    facts = [("Job", task.job), ("Name", task.name), ("Command", task.command)]
    if task.attempt > 1:
        facts.append(("Attempt", str(task.attempt)))
    if asked := task.resources:
        facts += [
            ("Ranks", str(asked.ranks) if asked.ranks else None),
            ("CPUs asked for", str(asked.total_cpus)),
            ("Memory limit", format_size(asked.memory) if asked.memory else None),
            ("Time limit", format_duration(asked.time_limit) if asked.time_limit else None),
        ]
    for step in task.steps:
        facts += _step_facts(step)
    return [(name, value) for name, value in facts if value]


def machine_facts(context: Context) -> list[tuple[str, str]]:
    facts = [
        ("Host", context.host),
        ("User", context.user),
        ("Directory", as_text(context.cwd)),
        ("System", context.os_release),
        ("Kernel", context.kernel),
        ("glibc", context.glibc),
        ("Architecture", context.architecture),
        ("CPU", context.cpu_model),
    ]
    return [(name, value) for name, value in facts if value]


def _step_facts(step: Step) -> list[tuple[str, str | None]]:
    started, ended, usage = step.started_at, step.ended_at, step.usage
    return [
        ("Node", step.node),
        ("Directory", as_text(step.context.cwd) if step.context else None),
        ("Started", _date(started) if started else None),
        ("Ran for", format_duration(ended - started) if started and ended else None),
        ("Exit code", None if step.exit_code is None else str(step.exit_code)),
        ("Ended by", signal_name(step.signal) if step.signal else None),
        ("Peak memory", format_size(usage.peak_memory) if usage.peak_memory else None),
        ("CPU time", format_duration(usage.cpu_seconds) if usage.cpu_seconds else None),
    ]


def _date(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")


def _table(facts: list[tuple[str, str]], indent: str = "") -> Iterator[str]:
    width = max((len(name) for name, _ in facts), default=0)
    return (f"{indent}{name:{width}}  {one_line(value)}" for name, value in facts)


def _job(task: Evidence) -> Iterator[str]:
    return _table(job_facts(task))


def _versions(task: Evidence) -> Iterator[str]:
    yield f"jobwise {jobwise_version()} on Python {platform.python_version()}"
    for context in contexts_of(task):
        yield f"\n{_title(context, task)}"
        yield from _table([*machine_facts(context), ("Flags", " ".join(context.cpu_flags))], "  ")


def _title(context: Context, task: Evidence) -> str:
    return "The submitting shell" if context is task.submitter else "The job"


def _backtraces(task: Evidence) -> Iterator[str]:
    for step in task.steps:
        samples = step.trace.samples[-1] if step.trace.samples else ()
        for snapshot in (*step.trace.snapshots, *samples):
            yield from _backtrace(snapshot, step.node)


def _backtrace(snapshot: Snapshot, node: str) -> Iterator[str]:
    process = snapshot.process
    rank = "" if process.rank is None else f", rank {process.rank}"
    what = signal_name(snapshot.signal.number) if snapshot.signal else "sampled while running"
    if snapshot.signal and snapshot.signal.address is not None:
        what += f" at address {snapshot.signal.address:#x}"
    yield one_line(f"{process.executable or '?'} (process {process.pid}{rank}, on {node}): {what}")
    yield from (f"  {one_line(n)}" for n in (snapshot.abort_message, snapshot.problem) if n)
    for stack in snapshot.stacks:
        for title, frames in (("", stack.python_frames), (", native code", stack.frames)):
            if frames:
                yield f"\n  Thread {stack.thread}{title if stack.python_frames else ''}"
                for number, frame in enumerate(frames):
                    yield from _frame(number, frame)
        if stack.truncated:
            yield "    ... and more frames"
    yield ""


def _frame(number: int, frame: Frame) -> Iterator[str]:
    words = [f"#{number:<3}", frame.function or "??"]
    if frame.file:
        words.append(f"at {frame.file}" + (f":{frame.line}" if frame.line else ""))
    if frame.module:
        words.append(f"({frame.module}{'' if frame.offset is None else f'+{frame.offset:#x}'})")
    yield f"    {one_line(' '.join(words))}"
    if frame.source:
        yield f"           {one_line(frame.source.strip())}"


def _contexts(task: Evidence) -> Iterator[str]:
    if task.submitter and task.steps and (job := task.steps[0].context):
        yield "Differences that could matter"
        texts = [difference.text for difference in differences(task.submitter, job)]
        yield from (f"  {text}" for text in texts or ["None"])
    for context in contexts_of(task):
        yield f"\n{_title(context, task)}"
        for program in context.resolved_programs():
            yield from _program(program)
        limits = [(name, limit_value(name, value)) for name, value in context.limits.items()]
        yield "  Limits"
        yield from _table([*limits, ("umask", f"{context.umask:04o}")], "    ")
        yield f"  Groups: {' '.join(map(str, context.groups))}"
        yield f"  CPUs: {' '.join(map(str, context.cpus))}"
        yield "  Variables"
        yield from (f"    {one_line(as_text(b'='.join(v)))}" for v in sorted(context.env.items()))


def _program(program: Program) -> Iterator[str]:
    yield one_line(f"  {program.name} => {program.path or 'not found'}")
    if program.interpreter:
        yield one_line(f"    #!{program.interpreter} => {program.interpreter_path or 'not found'}")
    for library in program.libraries:
        place = f"{library.path} ({library.found_by})" if library.path else "not found"
        yield one_line(f"    {library.name} => {place}")


def _outputs(task: Evidence) -> Iterator[str]:
    for step in task.steps:
        for output in step.output:
            yield f"==> the end of {one_line(output.path or 'the output')} <=="
            yield output.tail

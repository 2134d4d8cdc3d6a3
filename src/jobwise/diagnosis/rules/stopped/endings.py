"""Jobs that something else ended: jobwise, the kernel, a scheduler or a person."""

import errno
import os

from jobwise.diagnosis.rules import setup, words
from jobwise.diagnosis.rules.case import Case, Finding
from jobwise.diagnosis.rules.output.quoting import last_lines
from jobwise.diagnosis.rules.parallel.merging import limited_first, real_pid
from jobwise.diagnosis.rules.parallel.ranks import first_failed_rank
from jobwise.diagnosis.rules.signals.crashes import is_crash
from jobwise.diagnosis.rules.stopped.limits import limit_reached
from jobwise.model.failure.causes import Cause
from jobwise.model.failure.evidence import Step, Stop
from jobwise.model.failure.trace import Process, ProcessEnd, Signal
from jobwise.model.units import format_duration, format_size

# The daemon that signals a job, and where that scheduler keeps its reason.
_SCHEDULERS = {
    "slurmstepd": ("Slurm", "sacct -j JOBID -o State,Elapsed,Timelimit,MaxRSS"),
    "condor_starter": ("HTCondor", "condor_history -l JOBID"),
    "pbs_mom": ("PBS", "qstat -fx JOBID"),
    "sge_shepherd": ("Grid Engine", "qacct -j JOBID"),
    "sge_execd": ("Grid Engine", "qacct -j JOBID"),
    "sbatchd": ("LSF", "bhist -l JOBID"),
}
TIMEOUT_STATUS = 124
_MEMORY_WATCHERS = ("earlyoom", "systemd-oomd", "oomd", "nohang")


def cancelled(stop: Stop) -> Finding:
    if stop.grace is not None:
        return Finding(Cause.PREEMPTED, f"it was displaced {stop.detail}", at=stop.at)
    return Finding(Cause.CANCELLED, (stop.detail or "").rstrip("."), at=stop.at)


def lost(case: Case) -> Finding:
    reason = (case.step.lost or "").rstrip(".")
    return Finding(
        Cause.NODE_FAILURE if case.step.node_failed else Cause.LOST_EXIT_STATUS,
        f"its outcome is unknown because {reason}",
        node=case.step.node,
        notes=["It may have finished its work. It is not run again unless you ask."],
        advice=["Look at its output before you run it again."],
    )


def not_whole(case: Case) -> Finding:
    """The finding when the command exited with status 0, but work was lost or not done."""
    step = next(step for step in case.evidence.steps if not step.is_whole)
    if not (step.lost_output or step.unfinished):
        lacks = [f'its output lacks "{words.shortened(x, 80)}"' for x in step.absent_texts]
        lacks += (f"it did not write {name}" for name in step.absent_files)
        finding = Finding(Cause.EXPECTATION_UNMET, words.listed(lacks), place=lacks[0])
        finding.quotes = last_lines(case.clues)
        finding.notes.append("It exited with status 0.")
    elif (lost := step.lost_output) is None:
        names = words.listed(sorted(step.unfinished))
        finding = Finding(Cause.KILLED, f"what it left working was ended unfinished: {names}")
        finding.advice.append(
            "If that work matters, end the script with `wait`. If it only watches the job, stop "
            "it with `trap 'kill $(jobs -p)' EXIT`."
        )
    else:
        if lost.errno in (errno.ENOSPC, errno.EDQUOT):
            quota = lost.errno == errno.EDQUOT
            finding = setup.disk_full(case.on(step), "it", lost.path, quota=quota)
        elif lost.errno == errno.EFBIG:
            finding = limit_reached(case.on(step), "fsize", lost.path)
        else:
            clause = f'it could not write to {lost.path}: "{os.strerror(lost.errno)}"'
            finding = Finding(Cause.UNKNOWN, clause, advice=["Check that file system."])
        finding.place = lost.path
        finding.notes.append("Its output is cut short, although it exited with status 0.")
    finding.node = step.node
    return finding


def over_memory_limit(case: Case) -> Finding:
    step = limited_first(case.evidence.steps) or case.step
    limit, peak = step.memory_limit or case.resources.memory, step.usage.peak_memory
    finding = Finding(Cause.OUT_OF_MEMORY, "it went over its memory limit", node=step.node)
    if limit:
        finding.clause += f" of {format_size(limit)}"
        more = words.size_option(2 * limit if 2 * limit > (peak or 0) else 1.5 * (peak or 0))
        finding.advice.append(f"Ask for more, such as `--memory {more}`, or make it use less.")
    if len(case.evidence.steps) > 1:
        finding.clause += f" on {step.node}"
    if case.evidence.attempt > 1:
        finding.notes.append(f"This was attempt {case.evidence.attempt}.")
        finding.advice.append("`--retry-memory 2` doubles the limit for each further attempt.")
    if peak and not case.step.verdict:
        finding.evidence.append(f"jobwise stopped it with {format_size(peak)} in use.")
    if in_files := step.usage.memory_in_files:
        finding.notes.append(
            f"{format_size(in_files)} of its memory was files in /dev/shm, a tmpfs or a memfd."
        )
    return finding


def killed_for_memory(case: Case, step: Step) -> Finding | None:
    """The finding for the kernel's killer. It leaves only a count, so a victim must be seen."""
    pressure = step.memory_pressure
    if not pressure or not pressure.kills:
        return None
    victims = [
        end
        for end in step.trace.ends
        if end.signal and end.signal.number == words.SIGKILL and end.at < case.interrupted_at
        if end.signal.sent_from in (None, "outside") and not (step.stop and step.stop.at < end.at)
    ]
    by_status = step.signal == words.SIGKILL or step.exit_code == 128 + words.SIGKILL
    if not victims and (step.stop or not by_status):
        return None
    largest = max(victims, key=lambda end: end.resident or 0, default=None)
    who = words.who(largest.process, step.node) if largest else "it"
    own_cgroup = pressure.scope == "cgroup"
    finding = Finding(
        Cause.OUT_OF_MEMORY,
        f"the kernel killed {who} because {step.node or 'the machine'} ran out of memory",
        "certain" if own_cgroup else "likely",
        at=largest.at if largest else step.ended_at,
        signal=words.SIGKILL,
        rank=largest.process.rank if largest else None,
        node=step.node,
    )
    where = f"cgroup {pressure.cgroup or 'of the job'}" if own_cgroup else "the machine"
    finding.evidence.append(f"Out-of-memory kills in {where} while it ran: {pressure.kills}.")
    if pressure.limit and (own_cgroup or (pressure.peak or 0) >= 0.95 * pressure.limit):
        limit = format_size(pressure.limit)
        finding.clause = f"the kernel killed {who} at the {limit} memory limit of its cgroup"
        finding.advice.append(
            "That limit comes from the scheduler or container around the job: ask it for more, "
            f"such as {words.size_option(2 * pressure.limit)}."
        )
    else:
        finding.advice.append(
            "Use less memory or a larger machine. If jobs crowd each other out, give each its "
            "`--memory`, so that only those that fit run together."
        )
    if largest and largest.resident:
        finding.notes.append(f"It held {format_size(largest.resident)} at that moment.")
    return finding


def told_to_stop(case: Case) -> Finding | None:
    """The finding when a signal from outside reached the job, and the job then failed."""
    step = case.step
    snapshots = [s for s in step.trace.snapshots if s.reason == "signalled" and s.signal]
    signals = [*step.received, *(s.signal for s in snapshots if s.signal)]
    if not signals:
        return None
    status = case.status_signal
    signal = next((s for s in signals if s.number == status), signals[-1])
    warning = signal.number not in (words.SIGHUP, words.SIGINT, words.SIGQUIT, words.SIGTERM)
    if warning and signal.number != status:
        return None  # such as SIGUSR1, which it survived
    finding = _killed(case.where(snapshots[0].process if snapshots else None), signal, "it")
    finding.at = snapshots[0].at if snapshots else step.ended_at
    if status not in (signal.number, words.SIGKILL):
        finding.confidence = "likely"
    return finding


def killed(case: Case) -> Finding | None:
    """The finding for the signal in the job's status, or that ended the first rank to fail."""
    step = case.step
    ends = [end for end in step.trace.ends if end.at < case.interrupted_at]
    number = case.status_signal
    dead = next((end for end in ends if end.signal and end.signal.number == number), None)
    if (step.signal is None or case.stalled) and any(end.process.rank is not None for end in ends):
        dead = first_failed_rank(case)
    if step.exit_code == TIMEOUT_STATUS:
        timed = (e for e in ends if e.signal and words.program(e.signal.sender) == "timeout")
        dead = next(timed, dead)
    if dead and dead.signal and not is_crash(dead.signal):
        case, who = case.where(dead.process), words.who(dead.process, step.node)
        limit, used = case.limit("cpu"), case.step.usage.cpu_seconds or 0
        if dead.signal.number == words.SIGKILL and limit and 0.95 * limit <= used < limit + 2:
            finding = limit_reached(case, "cpu", who)
            finding.confidence, finding.signal = "likely", words.SIGKILL
            return finding
        return victim(case, dead, who)
    if case.stalled:
        return None  # the job's own signal was ours
    if step.signal:
        return _killed(case, Signal(step.signal), "it")
    if step.trace.untraced and number in (words.SIGHUP, words.SIGINT, words.SIGKILL, words.SIGTERM):
        finding = _killed(case, Signal(number), "it")
        finding.confidence = "likely"
        finding.evidence.append(f"Status {128 + number} is how a shell reports that signal.")
        return finding
    return None


def victim(case: Case, end: ProcessEnd, who: str) -> Finding:
    """A process that a signal ended."""
    assert end.signal is not None
    finding = _killed(case.where(end.process), end.signal, who)
    finding.at, finding.rank = end.at, end.process.rank
    if end.resident and end.signal.number == words.SIGKILL:
        finding.evidence.append(f"It held {format_size(end.resident)} at that moment.")
    return finding


def _killed(case: Case, signal: Signal, who: str) -> Finding:
    name, sender = words.signal_name(signal.number), signal.sender
    finding = Finding(Cause.KILLED, f"{who} was killed by {name}", signal=signal.number)
    finding.node = case.step.node
    if signal.number == words.SIGPIPE:
        finding.clause += ": it wrote to a pipe or socket that nothing reads any more"
        finding.advice.append("Find out why the program at the other end stopped reading.")
    elif signal.number == words.SIGINT and (signal.code or 0) > 0:
        finding.cause, finding.clause = Cause.CANCELLED, "with Ctrl-C"
    elif signal.number == words.SIGALRM and sender is None:
        finding.clause += ": a timer that it had set itself ran out"
        finding.advice.append("Look for a call of alarm() or setitimer(), and raise its time.")
    elif signal.sent_from == "itself":
        finding.clause += ", which it sent to itself"
    elif sender:
        _blame_sender(finding, signal, sender, who)
    elif signal.number == words.SIGKILL:
        finding.notes.append("Linux does not record who sends SIGKILL.")
        if case.step.memory_pressure and not case.step.memory_pressure.kills:
            finding.notes.append("It was not the kernel's out-of-memory killer, which stayed idle.")
        finding.advice.append(
            "Look for a `kill -9`, a hard `ulimit -t`, or a watchdog or scheduler on "
            f"{case.step.node or 'the node'}."
        )
    if signal.number == words.SIGHUP:
        finding.advice.append("SIGHUP usually means that a terminal closed: use `jobwise submit`.")
    return finding


def _blame_sender(finding: Finding, signal: Signal, sender: Process, who: str) -> None:
    name, program = words.signal_name(signal.number), words.program(sender).partition(":")[0]
    if program in _SCHEDULERS:
        scheduler, command = _SCHEDULERS[program]
        finding.clause = f"{scheduler} ({program}) stopped {who} with {name}"
        finding.notes.append("A scheduler does so at a time limit, a cancellation or a preemption.")
        finding.advice.append(f"Ask {scheduler} for its reason with `{command}`.")
    elif program == "timeout":
        finding.cause, finding.clause = Cause.TIME_LIMIT, f"`timeout` stopped {who} with {name}"
        finding.advice.append(f"Give it longer in `{words.shortened(' '.join(sender.argv), 80)}`.")
    elif program in _MEMORY_WATCHERS:
        finding.cause = Cause.OUT_OF_MEMORY
        finding.clause = f"{program} killed {who} because the machine was running out of memory"
        finding.advice.append("Use less memory or a larger machine.")
    else:
        side = {"job": ", in the same job", "outside": ", outside the job"}
        known = f"{program} (process" if sender.argv or sender.executable else "a process (number"
        finding.clause += f" from {known} {real_pid(sender)}{side.get(signal.sent_from or '', '')})"
        if sender.argv:
            finding.evidence.append(f"The sender was: {words.shortened(' '.join(sender.argv))}")


def after_warning(case: Case) -> Finding | None:
    """The finding when the job ended by itself, because it had been warned."""
    step, warned = case.step, case.step.warned
    if warned is None or case.running or case.succeeded:
        return None
    name, number, its_limit = f"SIG{warned.name}", case.status_signal, case.its_time_limit
    if warned.processes and words.signal_name(number) == name and step.stop is None:
        return Finding(
            Cause.TIME_LIMIT,
            f"it died of {name}, the warning before {its_limit}",
            signal=number,
            node=step.node,
            advice=[
                f"Handle {name} in the program, and in a script write `trap ... {warned.name}`."
            ],
        )
    if step.stop and step.stop.reason == "time-limit" and step.stop.at == step.ended_at:
        return Finding(
            Cause.TIME_LIMIT,
            f"it exited with status {step.exit_code} when {name} warned it of {its_limit}",
            node=step.node,
            advice=["Give it longer with `--time`, or more attempts with `--requeue-at-limit`."],
        )
    return None


def mention_warning(case: Case, finding: Finding) -> None:
    step, warned = case.step, case.step.warned
    if finding.cause == Cause.TIME_LIMIT and case.evidence.attempt > 1:
        finding.notes.append(f"This was attempt {case.evidence.attempt}.")
    if (
        warned is None
        or finding.cause in (Cause.OK, Cause.CANCELLED)
        or warned.name in finding.clause
    ):
        return
    if not warned.processes:
        finding.notes.append(
            f"It got no warning, as none of its processes handled SIG{warned.name}."
        )
    elif step.ended_at:
        before = format_duration(max(step.ended_at - warned.at, 0))
        finding.notes.append(
            f"SIG{warned.name} warned it of its time limit {before} before its end."
        )

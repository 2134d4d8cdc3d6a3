"""Rules on constructed evidence: what cannot be brought about for real on a test machine."""

import errno

import pytest

from jobwise.diagnosis.engine import diagnose
from jobwise.diagnosis.rules.signals.instructions import x86_features
from jobwise.diagnosis.triage.engine import diagnose_groups
from jobwise.model.failure.evidence import (
    Evidence,
    FailureGroup,
    Filesystem,
    GroupedEvidence,
    LaunchFailure,
    MemoryPressure,
    Output,
    Step,
    Stop,
    Usage,
    UsagePoint,
    Waiting,
)
from jobwise.model.failure.trace import (
    Frame,
    Process,
    ProcessEnd,
    Signal,
    Snapshot,
    Stack,
    Trace,
    Untraced,
    Variable,
)
from jobwise.model.job.context import Context
from jobwise.model.job.spec import Resources
from jobwise.model.units import GIB, MIB
from jobwise.render.explanation import explanation_text

HEAT = Process(10, 1, "/work/heat", ("./heat",))
MAIN = Frame("main", "/work/heat.c", 31, "/work/heat")
NULL = Signal(11, 1, 8)


def job(resources=None, submitter=None, **step):
    step = Step(**{"node": "n3", "started_at": 100, "ended_at": 103.2, "pid": 10} | step)
    return Evidence("41", name="heat", resources=resources, submitter=submitter, steps=(step,))


def crash(signal=NULL, process=HEAT, frames=(MAIN,), at=101, **more):
    return Snapshot(process, at, "fatal", signal, (Stack(process.pid, frames),), **more)


def rank(number):
    return Process(20 + number, 10, "/work/heat", ("./heat",), number)


def killed(process, at=102, **more):
    return ProcessEnd(process, at, signal=Signal(9), **more)


def text(evidence):
    return " ".join(explanation_text(diagnose(evidence)).split())


def test_a_cgroups_kill_names_its_limit_and_the_largest_victim():
    ends = (killed(rank(0), resident=MIB), killed(rank(1), resident=2 * GIB))
    pressure = MemoryPressure(1, "cgroup", "/slurm/job_7", 2 * GIB)
    told = diagnose(job(exit_code=9, memory_pressure=pressure, trace=Trace(ends=ends)))
    assert (told.cause, told.confidence, told.rank) == ("out-of-memory", "certain", 1)
    assert "2 GiB memory limit" in told.summary


def test_a_kill_counted_for_the_whole_machine_is_only_likely():
    told = diagnose(job(signal=9, memory_pressure=MemoryPressure(1)))
    assert (told.cause, told.confidence) == ("out-of-memory", "likely")


@pytest.mark.parametrize(("status", "cause"), [(0, "ok"), (3, "nonzero-exit")])
def test_a_kill_of_some_other_process_is_not_this_jobs(status, cause):
    assert diagnose(job(exit_code=status, memory_pressure=MemoryPressure(1))).cause == cause


def test_sigkill_alone_is_not_called_out_of_memory():
    evidence = job(signal=9, memory_pressure=MemoryPressure(0))
    assert diagnose(evidence).cause == "killed"
    assert "not the kernel's out-of-memory killer" in text(evidence)


def test_a_site_schedulers_sigterm_is_named_with_where_to_ask():
    term = Signal(15, 0, sender=Process(5, argv=("slurmstepd: [7.batch]",)), sent_from="outside")
    evidence = job(signal=15, received=(term,))
    assert "Slurm (slurmstepd) stopped it with SIGTERM" in text(evidence)
    assert "sacct" in text(evidence)


@pytest.mark.parametrize(("status", "cause"), [(0, "ok"), (3, "nonzero-exit")])
def test_a_warning_signal_that_the_job_survived_is_no_cause(status, cause):
    usr1 = Signal(10, 0, sent_from="outside")
    assert diagnose(job(exit_code=status, received=(usr1,))).cause == cause


def test_a_crash_while_being_stopped_only_followed():
    trace = Trace(snapshots=(crash(at=103),))
    told = diagnose(job(signal=11, stop=Stop("cancelled", 102, "by ada"), trace=trace))
    assert told.summary == "Job 41 (heat) was cancelled by ada, after 3.2 s."


@pytest.mark.parametrize(("failed", "cause"), [(False, "lost-exit-status"), (True, "node-failure")])
def test_a_lost_job(failed, cause):
    told = diagnose(job(ended_at=None, lost="of a power cut", node_failed=failed))
    assert told.cause == cause
    assert "because of a power cut" in told.summary


def test_a_crash_of_the_launcher_is_not_blamed_on_the_program():
    launcher = Process(10, 1, "/usr/bin/orterun", ("mpirun",))
    frames = (Frame("orte_finalize", module="/usr/lib/libopen-rte.so.40", offset=16),)
    said = text(job(signal=11, trace=Trace(snapshots=(crash(process=launcher, frames=frames),))))
    assert "the MPI launcher, mpirun, dereferenced" in said
    assert "not in your program" in said


def test_a_rank_that_exits_comes_before_those_seen_killed_just_earlier():
    ends = (killed(rank(0), at=102), ProcessEnd(rank(1), 102.01, exit_code=3))
    told = diagnose(job(exit_code=9, trace=Trace(ends=ends)))
    assert (told.cause, told.rank) == ("nonzero-exit", 1)
    assert "Rank 0 was stopped by mpirun afterwards." in told.notes


def test_ranks_killed_after_one_left_are_a_failure_even_if_the_launcher_exits_0():
    ends = (ProcessEnd(rank(1), 102, exit_code=0), killed(rank(0), at=102.01))
    told = diagnose(job(exit_code=0, trace=Trace(ends=ends)))
    assert (told.cause, told.rank) == ("mpi-no-finalize", 1)


def test_a_rank_killed_long_after_another_finished_was_killed():
    ends = (ProcessEnd(rank(0), 101, exit_code=0), killed(rank(1), at=200))
    told = diagnose(job(exit_code=9, ended_at=201, trace=Trace(ends=ends)))
    assert (told.cause, told.rank) == ("killed", 1)


def test_ranks_that_crash_alike_make_one_finding():
    snapshots = tuple(crash(process=rank(n), at=101 + n) for n in range(3))
    told = diagnose(job(exit_code=139, trace=Trace(snapshots=snapshots)))
    assert (told.rank, told.also) == (0, ())
    assert "The same happened in ranks 1-2." in told.notes


def test_a_wrapper_that_raises_its_childs_signal_is_no_second_crash():
    child, wrapper = Process(11, 10, argv=("heat",)), Process(10, 1, argv=("timeout",))
    again = crash(Signal(11, 0, sent_from="itself"), wrapper, (), at=102)
    told = diagnose(job(signal=11, trace=Trace(snapshots=(crash(process=child), again))))
    assert (told.cause, told.also) == ("null-dereference", ())


@pytest.mark.parametrize(
    ("untraced", "cause"),
    [((), "nonzero-exit"), ((Untraced("of --no-record"),), "invalid-memory-access")],
)
def test_status_139_means_a_crash_only_where_we_could_not_have_seen_it(untraced, cause):
    evidence = job(exit_code=139, trace=Trace(untraced=untraced))
    assert diagnose(evidence).cause == cause
    assert ("ran untraced because of --no-record" in text(evidence)) == bool(untraced)


@pytest.mark.parametrize(("pid", "cause"), [(10, "heap-corruption"), (99, "ok")])
def test_a_sanitizers_report_counts_under_status_0_if_that_process_was_the_jobs(pid, cause):
    report = Output(f"=={pid}==ERROR: AddressSanitizer: attempting double-free on 0x6020\ndone\n")
    trace = Trace(untraced=(Untraced("it is sanitized", HEAT),))
    assert diagnose(job(exit_code=0, output=(report,), trace=trace)).cause == cause


@pytest.mark.parametrize(
    ("code", "feature"),
    [
        ("62 f1 74 48 58 c2", "avx512f"),  # vaddps %zmm2, %zmm1, %zmm0
        ("62 f5 74 48 58 c2", "avx512_fp16"),  # vaddph
        ("c5 f5 fe c2", "avx2"),  # vpaddd %ymm2, %ymm1, %ymm0
        ("c4 e2 75 b8 c2", "fma"),  # vfmadd231ps
        ("c4 e2 79 f7 c1", "bmi2"),  # shlx
        ("f3 48 0f b8 c1", "popcnt"),
        ("66 0f 38 37 c1", "sse4_2"),  # pcmpgtq
    ],
)
def test_an_instruction_names_its_feature(code, feature):
    assert x86_features(bytes.fromhex(code) + bytes(8))[-1] == feature


@pytest.mark.parametrize(("flags", "lacks"), [(("avx",), True), (("avx", "avx2"), False)])
def test_a_feature_is_blamed_only_if_the_node_lacks_it(flags, lacks):
    snapshot = crash(Signal(4, 2, 0x401000), instruction=bytes.fromhex("c5f5fec2") + bytes(12))
    told = diagnose(job(signal=4, context=Context(cpu_flags=flags), trace=Trace((snapshot,))))
    assert told.cause == "illegal-instruction"
    assert ("needs avx2, which the CPU of n3 lacks" in told.summary) == lacks


def test_a_job_whose_output_disk_is_full_cannot_say_so():
    output, full = Output("step 1\nst", "/data/run/out"), Filesystem("/data/run", 0)
    told = diagnose(job(exit_code=1, output=(output,), full_filesystems=(full,)))
    assert (told.cause, told.confidence) == ("disk-full", "likely")


@pytest.mark.parametrize(
    ("stage", "code", "cause"),
    [
        ("directory", errno.ENOENT, "missing-file"),
        ("directory", errno.EACCES, "permission-denied"),
        ("output", errno.ENOENT, "missing-file"),
        ("output", errno.EROFS, "permission-denied"),
        ("tmpdir", errno.EDQUOT, "disk-full"),
        ("command", errno.E2BIG, "resource-limit"),
        ("input", errno.EIO, "unknown"),
    ],
)
def test_a_job_that_could_not_start(stage, code, cause):
    told = diagnose(job(exit_code=125, launch_failure=LaunchFailure(stage, code, "/data/x")))
    assert told.cause == cause
    assert "could not start" in told.summary


def sampled(*rounds, **step):
    """Each round is a stack for each rank."""
    samples = tuple(
        tuple(
            Snapshot(rank(n), 110 + at / 6, "sample", stacks=(Stack(20 + n, frames),))
            for n, frames in enumerate(stacks)
        )
        for at, stacks in enumerate(rounds)
    )
    return job(ended_at=None, trace=Trace(samples=samples), **step)


def in_mpi(call, step=None, inner="opal_progress"):
    variables = () if step is None else (Variable("step", str(step)),)
    library = [Frame(name, module="/lib/libmpi.so.40") for name in (inner, f"PMPI_{call}")]
    return (*library, Frame("main", "halo.c", 52, "/work/heat", variables=variables))


@pytest.mark.parametrize(
    ("rounds", "cause", "confidence"),
    [
        ([[in_mpi("Barrier", inner=x), in_mpi("Recv")] for x in "abc"], "hang", "likely"),
        ([[in_mpi("Recv", 7)] * 2] * 3, "hang", "likely"),
        ([[in_mpi("Recv")] * 2] * 3, "hang", "possible"),
        ([[in_mpi("Recv", step)] * 2 for step in range(3)], "ok", "certain"),
        ([[in_mpi("Allreduce")] * 2] * 3, "ok", "certain"),
        ([[in_mpi("Barrier"), (MAIN,)]] * 3, "ok", "certain"),
        ([[in_mpi("Barrier"), in_mpi("Recv")]], "ok", "certain"),
    ],
    ids=["spin", "still", "blind", "advancing", "collective", "one-computes", "one-round"],
)
def test_a_running_mpi_job(rounds, cause, confidence):
    told = diagnose(sampled(*rounds))
    assert (told.cause, told.confidence) == (cause, confidence)
    assert "has been running for 10" in told.summary


@pytest.mark.parametrize(("idle", "cause"), [(20, "ok"), (900, "hang")])
def test_a_running_job_may_wait_a_while_for_input(idle, cause):
    reading = (Frame("__libc_read", module="/lib/libc.so.6"), MAIN)
    usage = Usage(timeline=(UsagePoint(1, MIB, 0.5), UsagePoint(1 + idle, MIB, 0.5)))
    assert diagnose(sampled(*[[reading]] * 3, usage=usage)).cause == cause


def test_circumstances_are_mentioned_where_they_matter():
    step = {"refused_limits": {"memlock": (-1, 8 * MIB)}, "leftovers": ("solver",)}
    failed, fine = text(job(exit_code=1, **step)), text(job(exit_code=0, **step))
    assert "locked memory is unlimited, but n3 could grant only 8 MiB" in failed
    assert "locked memory" not in fine
    assert "Still running when the command ended: solver" in fine


def test_usage_is_set_against_the_request_for_a_healthy_job():
    evidence = job(Resources(cpus=4, memory=4 * GIB), exit_code=0, usage=Usage(3.2, GIB))
    assert "1 GiB of memory at most (asked for 4 GiB)" in text(evidence)
    assert "25% of 4 CPUs" in text(evidence)


@pytest.mark.parametrize(
    ("wait", "cause", "words"),
    [
        (Waiting("unsatisfiable", cpus=8), "unsatisfiable-request", "64 CPUs, with 8 CPUs on the"),
        (Waiting("resources", (3, 4), cpus=2), "waiting", "Running now: jobs 3 and 4."),
        (Waiting("dependency", (7,)), "waiting", "runs after job 7"),
        (Waiting("held", stuck=True), "waiting", "jobwise release 41"),
    ],
)
def test_a_waiting_job(wait, cause, words):
    evidence = Evidence("41", resources=Resources(cpus=64), waiting=wait)
    assert diagnose(evidence).cause == cause
    assert words in text(evidence)


def test_an_array_groups_its_failures():
    groups = (
        FailureGroup(2, (17, 403), job(signal=9, stop=Stop("memory-limit", 103))),
        FailureGroup(1, (88,), job(signal=11, trace=Trace((crash(),)))),
    )
    told = diagnose_groups(GroupedEvidence("41", "heat", {"completed": 997, "failed": 3}, groups))
    assert told.summary == (
        "Job 41 (heat): 3 of 1,000 failed: 2 out of memory (17, 403), 1 null dereference (88)."
    )
    assert told.cause == "out-of-memory"
    assert "heat.c:31" in explanation_text(told)
    assert "jobwise why 41.17" in explanation_text(told)


@pytest.mark.parametrize(
    ("counts", "wait", "cause"),
    [
        ({"completed": 9}, None, "ok"),
        ({"completed": 1, "running": 2, "pending": 6}, Waiting("array-limit"), "ok"),
        ({"pending": 9}, Waiting("unsatisfiable"), "unsatisfiable-request"),
        ({"cancelled": 9}, None, "cancelled"),
    ],
)
def test_an_array_without_failures(counts, wait, cause):
    assert diagnose_groups(GroupedEvidence("41", "heat", counts, waiting=wait)).cause == cause


def test_a_crash_after_record_was_told_to_stop_only_followed():
    term = Signal(15, 0, sent_from="outside")
    trace = Trace(snapshots=(crash(at=103),), samples=((Snapshot(HEAT, 102, "sample"),),))
    assert diagnose(job(signal=11, received=(term,), trace=trace)).cause == "killed"


def test_processes_that_were_all_signalled_at_once_still_show_where_they_were():
    term = Signal(15, 0, sent_from="outside")
    snapshots = tuple(
        Snapshot(rank(n), 103, "signalled", term, (Stack(20 + n, in_mpi(call)),))
        for n, call in enumerate(("Barrier", "Recv"))
    )
    assert "rank 1 in MPI_Recv" in text(job(signal=15, trace=Trace(snapshots)))


def test_a_run_of_nameless_frames_is_one_line():
    frames = tuple(Frame(module="/usr/bin/perl", offset=n) for n in range(5))
    assert "?? perl (5 frames)" in text(job(signal=11, trace=Trace((crash(frames=frames),))))


def test_a_bundle_suggests_nothing_that_would_refuse_it():
    shell, there = Context(env={b"MESH_DIR": b"/m"}), Context(censored=True)
    trace = Trace((crash(core="/c"),))
    assert diagnose(job(submitter=shell, signal=11, context=there, trace=trace)).suggestions == ()

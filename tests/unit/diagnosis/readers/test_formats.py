"""Formats that cannot be produced on a test machine. Model-written and model-labelled."""

import re

import pytest
from support.many_logs import explain_text

from jobwise.diagnosis.engine import diagnose
from jobwise.diagnosis.readers.logs import read_logs
from jobwise.diagnosis.readers.page import Page
from jobwise.diagnosis.signatures.library import built_in
from jobwise.model.failure.evidence import Evidence, Output, Step

# Each case: `== cause [signal [function [rank]]]`, with - for none, and then its text.
CASES = r"""
== preempted
004 (7.000.000) 2024-03-01 10:00:00 Job was evicted.
	(0) Job was not checkpointed.
== ok
004 (7.000.000) 2024-03-01 10:00:00 Job was evicted.
001 (7.000.000) 2024-03-01 10:01:00 Job executing on host: <192.0.2.1:9618>
005 (7.000.000) 2024-03-01 10:09:00 Job terminated.
	(1) Normal termination (return value 0)
== cancelled
004 (7.000.000) 03/01 10:00:00 Job was evicted.
009 (7.000.000) 03/01 10:00:00 Job was aborted by the user.
	via condor_rm (by user ada)
== out-of-memory
009 (7.000.000) 03/01 10:00:00 Job was aborted.
	The system macro SYSTEM_PERIODIC_REMOVE expression 'ResidentSetSize > 2000' evaluated to TRUE
== command-not-found
012 (7.000.000) 03/01 10:00:00 Job was held.
	Error from slot1@n1: Failed to execute '/home/a/go': (errno=2: 'No such file or directory')
	Code 6 Subcode 2
== permission-denied
012 (7.000.000) 03/01 10:00:00 Job was held.
	Error from slot1@n1: Failed to open '/a/out' as standard output: Permission denied (errno 13)
	Code 7 Subcode 13
== node-failure
022 (7.000.000) 03/01 10:00:00 Job disconnected, attempting to reconnect
024 (7.000.000) 03/01 10:40:00 Job reconnection failed
== killed 9
<a n="TerminatedBySignal"><i>9</i></a>
== out-of-memory
=>> PBS: job killed: vmem 4398 exceeded limit 2048
== time-limit 15
=>> PBS: job killed: walltime 3620 exceeded limit 3600
mpirun: killing job...
forrtl: error (78): process killed (SIGTERM)
== time-limit
    Exit_status = -29
== killed 15
Execution terminated
Exit_status=271
== ok
Execution terminated
Exit_status=0
== transfer-failed
Post job file processing error; job 4.head on host n1
Unable to copy file /var/spool/4.OU to a@head:/home/a/o4
Permission denied (publickey,password).
== time-limit 9
failed       37  : qmaster enforced h_rt, h_cpu, or h_vmem limit
exit_status  137                  (Killed)
ru_wallclock 3
category     -l h_rt=2
== out-of-memory 9
failed       100 : assumedly after job
exit_status  137
maxvmem      2.010G
category     -l h_vmem=2G
== killed 9
Job 12 (go) Aborted
 Exit Status      = 137
 Signal           = KILL
failed assumedly after job because:
job 12.1 died through signal KILL (9)
== missing-file
failed       26  : opening input/output file
exit_status  0
== out-of-memory 2
Mon Oct  6 13:27:15: Exited with exit code 130. Completed <exit>; TERM_MEM
                     LIMIT: job killed after reaching LSF memory usage limit.
== cancelled 2
TERM_OWNER: job killed by owner.
Exited with exit code 130.
== invalid-memory-access 11
Exited with exit code 139.
== time-limit
JobID           JobName  Partition      State ExitCode
------------ ---------- ---------- ---------- --------
812                heat       main    TIMEOUT      0:0
812.batch         batch             CANCELLED     0:15
812.extern       extern             COMPLETED      0:0
== out-of-memory
812|heat|OUT_OF_MEMORY|0:125
== ok
State: COMPLETED (exit code 0)
== nonzero-exit
   JobState=FAILED Reason=NonZeroExitCode Dependency=(null)
   Requeue=1 Restarts=0 BatchFlag=1 Reboot=0 ExitCode=1:0
== cancelled 15 - 0
srun: got SIGCONT
slurmstepd-n1: error: *** JOB 4 ON n1 CANCELLED AT 2026-12-25T21:27:07 ***
srun: error: n1: task 0: Terminated
== node-failure
srun: error: Node failure on n7
slurmstepd: error: *** JOB 4 ON n1 CANCELLED AT 2021-01-01T00:00:00 DUE TO NODE FAILURE, SEE
== invalid-memory-access 11 - 5
srun: error: n1: tasks 0-3: Killed
srun: error: n2: task 5: Segmentation fault (core dumped)
== nonzero-exit - - 2
srun: error: n1: task 2: Exited with exit code 3
slurmstepd: error: *** STEP 4.0 ON n1 CANCELLED AT 2021-01-01T00:00:00 ***
== unsatisfiable-request
sbatch: error: Batch job submission failed: Requested node configuration is not available
== invalid-memory-access 11 - 1
=   RANK 0 PID 15102 RUNNING AT n1
=   KILLED BY SIGNAL: 9 (Killed)
=   RANK 1 PID 15103 RUNNING AT n1
=   KILLED BY SIGNAL: 11 (Segmentation fault)
== mpi-launch-failed
bash: orted: command not found
ORTE was unable to reliably start one or more daemons.
== missing-library
orted: error while loading shared libraries: libimf.so: cannot open shared object file: No such file
A daemon (pid 12) died unexpectedly with status 127 while attempting to launch so we are aborting.
== mpi-mismatch - - 0
Hello from rank 0 of 1
Hello from rank 0 of 1
== missing-file - - 0
mesh.dat: No such file or directory
application called MPI_Abort(MPI_COMM_WORLD, 1) - process 0
== null-dereference 11 step
[n1:12:0:12] Caught signal 11 (Segmentation fault: address not mapped to object at address 0x10)
==== backtrace (tid: 12) ====
 0 0x0000000000012b20 __restore_rt()  sigaction.c:0
 1 0x0000000000401136 step()  /a/heat.c:9
== stack-overflow 11
heat[12]: segfault at 7ffd6b1a8ce8 ip 000055d1c817433a sp 00007ffd6b1a8cf0 error 6
== out-of-memory 9
go.sh: line 3:  4242 Killed    ./heat
[77.120934] Out of memory: Killed process 4242 (heat) total-vm:9kB
== out-of-memory
forrtl: severe (41): insufficient virtual memory
== disk-full
forrtl: No space left on device
forrtl: severe (38): error during write, unit 9, file /a/b
== out-of-memory 6
terminate called after throwing an instance of 'std::bad_alloc'
  what():  std::bad_alloc
Aborted (core dumped)
== gpu-unavailable
terminate called after throwing an instance of 'thrust::system::system_error'
  what():  failed to cudaGetDevice: no CUDA-capable device is detected
== gpu-fault - forward
Traceback (most recent call last):
  File "net.py", line 9, in forward
    return x.sum()
RuntimeError: CUDA error: an illegal memory access was encountered
CUDA kernel errors might be asynchronously reported at some other API call
== gpu-out-of-memory
GPUassert: out of memory main.cu 41
== missing-module - <module>
File "a.py", line 1, in <module> import torch ModuleNotFoundError: No module named 'torch'
== missing-module
ModuleNotFoundError: No module named 'torch'
== uncaught-exception - load
Traceback (most recent call last):
  File "a.py", line 1, in load
    go()
KeyError: 'x'
Traceback (most recent call last):
  File "run.py", line 8, in launch_agent
    raise ChildFailedError(
torch.distributed.elastic.multiprocessing.errors.ChildFailedError:
== library-mismatch - <module>
  File "a.py", line 1, in <module>
    import scipy
ImportError: /lib64/libstdc++.so.6: version `GLIBCXX_3.4.29' not found (required by /a/b.so)
== environment-setup
go.sh: line 2: module: command not found
go.sh: line 3: gmx: command not found
== invalid-memory-access 11 fit
Fatal Python error: Segmentation fault
Current thread 0x00007f (most recent call first):
  File "a.py", line 4 in fit
== unknown
UserWarning: CUDA initialization: Found no NVIDIA driver on your system. (Triggered internally at x)
epoch 1 loss 0.3
== ok
rm: cannot remove 'old': No such file or directory
step 1
Simulation finished.
== unknown
/home/a/.bashrc: line 4: foo: command not found
Note: The following floating-point exceptions are signalling: IEEE_UNDERFLOW_FLAG
== ok
04/22 09:10:34 Process exited, pid=14208, status=0
04/22 09:10:34 Got SIGQUIT.  Performing fast shutdown.
== unknown
trapFpe: Floating point exception trapping enabled (FOAM_SIGFPE).
== hang - poll
#0  0x00007f12 in poll () from /lib64/libc.so.6
#1  0x00007f13 in opal_progress () from /opt/lib/libopen-pal.so.40
== network-failure
WARNING: Open MPI failed to TCP connect to a peer MPI process.
== missing-file
go.sh: line 4: mesh.dat: No such file or directory
== command-not-found
go.sh: line 9: gmx: command not found
Job finished at noon
== gpu-out-of-memory
10:00:00.1: W tensorflow/core/op_kernel.cc:1] Resource exhausted: OOM when allocating tensor
== mpi-error - - 3
Fatal error in PMPI_Allreduce: Other MPI error, error stack:
[cli_3]: aborting job:
== invalid-memory-access 11 solve_
forrtl: severe (174): SIGSEGV, segmentation fault occurred
Image     PC                Routine            Line     Source
a.out     000000000040A000  for__signal_handl  Unknown  Unknown
a.out     000000000428B326  solve_             512      d.f90
== ok
Successfully completed.
ls: cannot access 'x': No such file or directory
12 rows
"""
PARSED = re.findall(r"(?ms)^== (\w[^\n]*)\n(.*?)(?=^== \w|\Z)", CASES)


def told(text):
    return diagnose(read_logs([("log", Page.of(text))], built_in()))


@pytest.mark.parametrize(("label", "text"), PARSED, ids=[label for label, _ in PARSED])
def test_a_format(label, text):
    found = told(text)
    function = next((frame.function for frame in found.frames if frame.function), None)
    facts = [
        "-" if x is None else str(x) for x in (found.cause, found.signal, function, found.rank)
    ]
    assert facts == [*label.split(), "-", "-", "-"][:4]


def test_many_jobs_are_summed_up_by_cause():
    rows = ["1|a|TIMEOUT|0:0", "2|a|COMPLETED|0:0", "3|a|TIMEOUT|0:0", "4|a|FAILED|2:0"]
    found = explain_text("\n".join(rows))
    assert found.summary == "3 of 4 jobs failed: 2 time limit (1, 3), 1 non-zero exit (4)."
    assert found.cause == "time-limit"


def test_no_command_is_made_of_a_logs_words():
    found = told("# LSBATCH: User input\n./heat -n 4\n---\nExited with exit code 137.")
    assert any("`jobwise record --`" in advice for advice in found.advice)
    assert "heat" not in str((found.advice, found.suggestions))


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ("CUDA error: no CUDA-capable device is detected", "gpu-unavailable"),
        ("CUDA driver version is insufficient for CUDA runtime version", "gpu-driver-mismatch"),
        ("cudaMalloc: out of memory\nMPI_ABORT was invoked on rank 1 in", "gpu-out-of-memory"),
        ("unspecified launch failure", "gpu-fault"),
        ("There are not enough slots available in the system", "mpi-slots"),
        ("ORTE was unable to reliably start one or more daemons.", "mpi-launch-failed"),
        ('The application appears to have been direct launched using "srun"', "mpi-mismatch"),
        ("Transport retry count exceeded on mlx5_0:1/IB", "network-failure"),
        ("slurmstepd: *** STEP 4.0 CANCELLED AT 2021-01-01 DUE TO PREEMPTION ***", "preempted"),
        ("srun: error: Node failure on n7", "node-failure"),
        ("Warning: no CUDA-capable device is detected\nbad mesh", "nonzero-exit"),
    ],
)
def test_the_output_of_a_job_that_we_ran_is_read_with_the_same_tables(output, cause):
    step = Step("n1", exit_code=1, output=(Output(output),))
    assert diagnose(Evidence(steps=(step,))).cause == cause


def test_a_build_of_pytorch_without_cuda_is_not_blamed_on_the_request():
    (advice,) = told("AssertionError: Torch not compiled with CUDA enabled").advice
    assert "CUDA build" in advice

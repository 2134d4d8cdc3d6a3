"""Open MPI's help files, MPICH's and Intel MPI's Hydra, and the networks under them."""

import re

from msgspec.structs import replace

from jobwise.diagnosis.readers.phrases import Groups, Phrase, says
from jobwise.diagnosis.readers.signals import ANY, in_status
from jobwise.model.messages import Message, Weight

_RANK = r"(?P<rank>\d{1,7})"
_WRONG_ARGUMENT = re.compile(
    r"MPI_ERR_(?!OTHER|INTERN|UNKNOWN|PROC|IN_STATUS)|Invalid |Message truncated|Null pointer"
)
_HYDRA_SIGNALS = (4, 6, 7, 8, 9, 11, 15)


def _failed_call(message: Message, groups: Groups) -> Message:
    """A wrong argument is the rank's own mistake. Any other error may be the loss of a peer."""
    reason = groups.get("reason", "")
    if rank := re.search(r"reported by process \[\d+, ?(\d{1,7})\]", reason):
        message = replace(message, rank=int(rank[1]))
    if kind := re.search(r"MPI_ERR_\w+", reason):
        message = replace(message, detail=kind[0])
    return replace(message, weight="fatal") if _WRONG_ARGUMENT.search(reason[:260]) else message


def _bad_termination(message: Message, groups: Groups) -> Message:
    """Hydra prints a signal and an exit status alike, and calls status 1 a hang-up."""
    number = message.status or message.signal or 0
    signal = number if "signal" in groups and number > 3 else in_status(number)
    signal = signal or (number if number in _HYDRA_SIGNALS else None)
    if signal:
        return replace(message, weight="signal", signal=signal, status=None)
    return replace(message, status=number or None, signal=None)


def _mpi(weight: Weight, cause: str, meaning: str, advice: str, *entries: str) -> list[Phrase]:
    return says("mpi", weight, cause, meaning, *entries, advice=advice)


def _network(weight: Weight, meaning: str, *entries: str) -> list[Phrase]:
    advice = (
        "First see whether the other end had died. If not, try other nodes, and give their "
        "names to the administrator."
    )
    return says("network", weight, "network-failure", meaning, *entries, advice=advice)


MPI = [
    *_mpi(
        "symptom",
        "network-failure",
        "{who} lost its connection to another rank",
        "First see whether the other end had died. If not, try other nodes.",
        rf"<<*** An error occurred in Socket closed>>(?:.{{0,80}}?process \[\d+, ?{_RANK}\])?"
        r"(?:.{0,200}?MPI_ERRORS_ARE_FATAL)?",
    ),
    *says(
        "mpi",
        "symptom",
        "mpi-abort",
        None,
        rf"<<MPI_ABORT was invoked on rank>> {_RANK}",
        rf"<<MPI_ABORT invoked on rank>> {_RANK}",
        rf"<<application called MPI_Abort>>(?:\([^)]*\) - process {_RANK})?",
        rf"<<has exited due to process rank>> {_RANK} with PID \d+ on node (?P<node>\S+) calling",
        r"<<MPI Abort by user>>",
        rf"MPT ERROR: Rank {_RANK}\S* <<is aborting with error code>>",
    ),
    *_mpi(
        "symptom",
        "mpi-no-finalize",
        "{who} exited without calling MPI_Finalize",
        "Look for an early exit or return: every rank must reach MPI_Finalize.",
        rf"<<has exited due to process rank>> {_RANK} with PID \d+ on node (?P<node>\S+) exiting",
        'due to a process exiting without calling "finalize"',
        "exiting improperly. There are",
        "exited without calling finalize",
        rf"rank {_RANK} <<has terminated without calling MPI_Finalize>>",
    ),
    *says(
        "mpi",
        "symptom",
        "mpi-error",
        None,
        r"<<*** An error occurred in>> (?P<subject>MPI_\w+)(?=(?P<reason>.{0,400}))",
        rf"(?:\(rank {_RANK} [^)]*\): )?<<Fatal error in>> (?:P?MPI|internal)_(?P<subject>\w+)"
        r"(?=(?P<reason>.{0,40}))",
        reading=_failed_call,
    ),
    *_mpi(
        "fatal",
        "mpi-error",
        "{who} called MPI before MPI_Init or after MPI_Finalize, or called one of them twice",
        "Call each once, with all other MPI calls between them.",
        r"<<function was called>> (?:before MPI_INIT|after MPI_FINALIZE)",
        r"<<Attempting to use an MPI routine>> (?:\(\w+\) )?(?:before init|after final)",
        "has attempted to initialize MPI (via",
        "The function MPI_FINALIZE was invoked",
    ),
    *says(
        "mpi",
        "fatal",
        "command-not-found",
        None,
        r"<<execvp error on file>> (?P<subject>\S+) \(No such file",
        r"<<was unable to find the specified executable>>(?:.{0,500}?Executable: "
        r"(?P<subject>\S+))?",
        r"<<was unable to launch the specified application as it could not>> (?:access|find)"
        r"(?:.{0,60}?Executable: (?P<subject>\S+))?",
        r"<<Failed to find>> (?:or execute )?the following executable",
    ),
    *says(
        "mpi",
        "fatal",
        "permission-denied",
        None,
        r"<<execvp error on file>> (?P<subject>\S+) \(Permission",
        r"<<as it lacked permissions to execute>>(?:.{0,60}?Executable: (?P<subject>\S+))?",
    ),
    *says(
        "mpi",
        "fatal",
        "missing-file",
        None,
        r"<<could not change to the specified working directory>>(?:: Working directory: "
        r"(?P<subject>\S+))?",
        r"<<unable to change wdir to>> (?P<subject>\S+)",
        r"<<was unable to open the hostfile:>> (?P<subject>\S+)",
        r"<<unable to open host file:>> (?P<subject>\S+)",
        r"<<Unable to open the appfile:>> (?P<subject>\S+)",
    ),
    *_mpi(
        "fatal",
        "mpi-slots",
        "the launcher was asked for more ranks, or other hosts, than the job was given",
        "Leave out `-np` and the host list, so that it uses what the job has, or ask for more.",
        "There are not enough slots available in the system",
        "All nodes which are allocated for this job are already filled",
        "The requested number of processes exceeds the allocated",
        "would result in binding more processes than cpus",
        "Your job has requested more processes than the ppr",
        "Your job has requested a conflicting number of processes",
        "requested hosts are not included in the current allocation",
        "is not present in the allocation",
        "There are no allocated resources for the application",
        "There are no available nodes allocated to this job",
        "No nodes are available for this job",
        "There are not enough slots available in the Grid Engine",
        "No slots were found in the Grid Engine",
        "hosts is not included in the current allocation",
        "at least one node not present in the allocation",
        "not enough node entries were given to support",
        "we found no available cpus on the following node",
        "requested more cpus per process(rank) than there are",
        "slot list was provided that exceeds the boundaries",
        "More processors requested than permitted",
        r"<<argument -n specifies>> \d+ processors, but",
    ),
    *_mpi(
        "fatal",
        "mpi-mismatch",
        "the program was started by a launcher that does not belong to its MPI",
        "Start it with the mpirun of the MPI that `ldd` shows, or with the right `srun --mpi=`.",
        "The application appears to have been direct launched using",
        "PMI2_Init failed to intialize",
        "cannot create mpi context for",
        r"srun: error: <<invalid MPI type>>",
        "PMI server not found. Please set I_MPI_PMI_LIBRARY",
        r"<<PMI2_Job_GetId returned>> \d",
        "Runtime environment uses unsupported PMI version",
        "No PMIx server was reachable, but a PMI1/2 was detected",
        "detected a mismatch in versions between two processes",
        "received an unexpected process identifier; version mismatch",
    ),
    *says(
        "program",
        "secondary",
        "mpi-mismatch",
        "each process ran alone as rank 0 of 1, as under the launcher of another MPI",
        r"(?i:rank|process|processor|task|I am|I'm|from)[ :#]{1,2}<<0 of 1>>(?![\d.]\d|\d)",
        r"(?i:rank|process|processor|task)[ :#]{1,2}<<0 out of 1>>(?![\d.]\d|\d)",
        least=2,
        advice="Start it with the mpirun of the MPI that `ldd` shows.",
    ),
    *says(
        "mpi",
        "fatal",
        "resource-limit",
        None,
        "RLIMIT_MEMLOCK too small",
        "failed to initialize while trying to allocate some locked memory",
        "Please set max locked memory",
        "BTL failed to register memory in the driver",
        r"<<ibv_>>(?:reg_mr|create_[cq][qp]).{0,120}?(?:failed|error).{0,40}?Cannot"
        r" allocate memory",
        subject="memlock",
    ),
    *says(
        "mpi",
        "fatal",
        "resource-limit",
        None,
        r"<<system limit exceeded on number of>> (?:pipes|network connections|files)",
        r"<<The system limit on number of>> (?:pipes|network connections|files)",
        subject="nofile",
    ),
    *says(
        "mpi",
        "error",
        "disk-full",
        "there was no room for MPI's shared-memory file, {subject}",
        r"<<It appears as if there is not enough space for>> (?P<subject>\S+)",
        advice="Free that file system, or point TMPDIR at a larger local one.",
    ),
    *_mpi(
        "fatal",
        "time-limit",
        "it reached the time limit that mpirun was given",
        "Raise `--timeout` or MPIEXEC_TIMEOUT.",
        "The user-provided time limit for job execution has been reached",
        "APPLICATION TIMED OUT",
    ),
    *_mpi(
        "secondary",
        "mpi-launch-failed",
        "the launcher could not start its helpers or ranks",
        "Check that each node can be reached without a password and has the same MPI on its PATH, "
        "and that the launcher was built for this scheduler.",
        "unable to reliably start one or more daemons",
        "daemon has unexpectedly failed after launch",
        r"<<A daemon on node>> \S+ failed to start as expected",
        "daemon did not report back when launched",
        r"<<died unexpectedly>> (?:with status|on signal) \d+ (?:\(with core\) )?while attempting",
        "was unable to start the specified application",
        "was unable to launch the specified application as it encountered",
        "No available launching agents were found",
        r'<<The value of the MCA parameter "plm_>>\w+_agent" was set to a path',
        r"\b(?:orted|prted|hydra_\w+_proxy)<<: command not found>>",
        r"\b(?:orted|prted|hydra_\w+_proxy|pmi_proxy)<<: No such file>>",
        r"\b(?:orted|prted)<<: Command not found>>",
        "has detected an attempt to run as root",
        'not able to find the executable "orted"',
        'unable to locate a usable "srun" command',
        "is not able to read the $PE_HOSTFILE",
        "detected a parse error in the hostfile",
        "detected a bad parameter in the hostfile",
        "The process was killed without launching the target",
        'a new process via the "execve" system call but failed',
        "could not find anything to do",
        "No executable was specified on the",
        "No sockets were able to be opened on the available",
        "unable to run bstrap_proxy",
        "error setting up the bootstrap proxies",
        "error setting up the boostrap proxies",
        "unable to connect to the main server",
        "(check for firewalls!)",
        "unable to get host address for",
        "Host key verification failed",
        "Permission denied (publickey",
        r"<<ssh: >>(?:connect to host|Could not resolve hostname)(?:.{0,80}?(?:refused"
        r"|out|to host))?",
        "cannot connect to local mpd",
        "failed to handshake with mpd",
        r"<<plm:tm: failed to>> (?:spawn|poll)",
        r"<<executing task of job>> \d+ failed",
        "srun: error: Application launch failed",
        "srun: error: Task launch for",
        r"mpiexec: Error: .{0,80}<<: tm_>>(?:init|poll|spawn)",
        "Failed while waiting for tasks to finish",
    ),
    *_mpi(
        "symptom",
        "mpi-launch-failed",
        "MPI could not start up",
        "Check that the program, its launcher and its libraries come from one MPI installation.",
        r"<<It looks like>> (?:orte|opal|prte|pmix)_init failed",
        "No components were able to be opened in the",
        "Open RTE was unable to initialize properly",
        "A requested component was not found, or was unable",
    ),
    *_mpi(
        "symptom",
        "mpi-error",
        "a call of MPI_Init failed in {who}",
        "Check that the program, its launcher and its libraries come from one MPI installation.",
        "It looks like MPI_INIT failed",
    ),
    *_mpi(
        "symptom",
        "mpi-error",
        "an MPI call failed in {who}",
        "Check its ranks, counts and types.",
        r"<<*** MPI_ERR>>(?:_[A-Z]+|ORS_ARE_FATAL)",
    ),
    *says(
        "launcher",
        "status",
        "killed",
        "mpirun was told to stop, and killed the ranks",
        r"(?:mpirun|mpiexec|orterun)<<: killing job...>>",
    ),
    *_network(
        "secondary",
        "the network between its nodes failed",
        "Transport retry count exceeded",
        "RETRY EXCEEDED ERROR",
        "retry count between two MPI processes has been exceeded",
        "IBV_WC_RETRY_EXC_ERR",
        r"<<Got completion>> (?:with error|from peer \S+ with (?:error|status))",
        "error polling LP CQ with status",
        "error polling HP CQ with status",
        "Endpoint timeout",
        r"<<unexpected DAPL>> (?:connection )?event",
        r"PSM2? <<EP connect error>>",
        "PSM returned unhandled/unknown connect error",
        "PSM2 returned unhandled/unknown connect error",
        "Destination is unreachable",
        "At least one pair of MPI processes are unable to reach each other",
        "at least one MPI process is unreachable from another",
        "failed to TCP connect to a peer MPI process",
        "was unable to complete a TCP connection",
        "does not know how to route a message to the specified daemon",
        "is unable to establish a communication connection",
        r"<<connect() to>> \S+ failed",
        "fabric is not available and fallback fabric is not enabled",
        r"<<OFI >>[\w() ]{1,30} failed \(",
        "unable to connect from",
        "ncclRemoteError",
        "remote process exited or there was a network error",
        r"<<socketStartConnect:>>",
        "The client socket has timed out after",
        r"<<The server socket has failed to>> listen on any",
    ),
    *_network(
        "secondary",
        "the launcher lost contact with one of its nodes",
        "has lost communication with a remote daemon",
        "has lost communication with its daemon located on node",
        "failed to receive scheduled heartbeat communications",
        "A critical communication path was lost",
        "a required daemon terminated during execution",
    ),
    *_network(
        "error",
        "{who} could not reach another machine",
        "No route to host",
        "Network is unreachable",
        "Connection timed out",
        "Connection refused",
        "Temporary failure in name resolution",
        "Name or service not known",
        "Could not resolve host",
        "ncclSystemError",
        "Transport endpoint is not connected",
    ),
    *_network(
        "symptom",
        "{who} lost its connection to another process",
        "peer process has unexpectedly disconnected",
        "Connection reset by peer",
        "Connection closed by peer",
        "Connection reset by remote peer",
    ),
    *says(
        "launcher",
        "signal",
        "killed",
        None,
        rf"<<noticed that>> (?:process|job) rank {_RANK} with PID \d+ on node (?P<node>\S+) "
        rf"exited on signal {ANY}",
        rf"rank {_RANK}:<< killed by signal>> {ANY}",
        rf"(?:(?P<node>\S+): )?<<rank >>{_RANK} died from signal {ANY}",
        rf"<<PE RANK>> {_RANK} exit signal {ANY}",
        rf"rank ?: {_RANK} \(local_rank: \d+\) <<exitcode>> ?: -{ANY}",
        rf"<<failed (exitcode:>> -{ANY}\) local_rank: {_RANK}",
    ),
    *says(
        "launcher",
        "symptom",
        "nonzero-exit",
        None,
        rf"(?:= (?:RANK {_RANK} )?PID \d+ RUNNING AT (?P<node>\S+) )?= "
        r"<<EXIT >>(?:CODE|STATUS): (?P<status>\d{1,5})",
        rf"(?:= (?:RANK {_RANK} )?PID \d+ RUNNING AT (?P<node>\S+) )?= <<KILLED BY SIGNAL:>> {ANY}",
        rf"<<TERMINATED WITH THE EXIT STRING:>> [\w /-]{{1,40}}\(signal {ANY}",
        reading=_bad_termination,
    ),
    *says(
        "launcher",
        "symptom",
        "nonzero-exit",
        None,
        rf"<<Process name:>> \[(?:\[\d+,\d+\]|[\w.@-]+),{_RANK}\] Exit code: (?P<status>\d{{1,3}})",
        rf"rank {_RANK}:<< return code>> (?P<status>\d{{1,3}})",
        rf"(?:(?P<node>\S+): )?<<rank >>{_RANK} exited with code (?P<status>[1-9]\d{{0,2}})",
        rf"<<failed (exitcode:>> (?P<status>\d{{1,3}})\) local_rank: {_RANK}",
    ),
    *says(
        "launcher",
        "status",
        "nonzero-exit",
        None,
        r"<<terminated normally, but>> \d+ process",
        "BAD TERMINATION OF ONE OF YOUR",
        "detected that one or more processes exited with non-zero status",
    ),
]

"""Deaths by signal as each witness puts them, and the run-time libraries of languages."""

from msgspec.structs import replace

from jobwise.diagnosis.readers.phrases import Groups, Phrase, says
from jobwise.diagnosis.readers.signals import ANY, DESCRIPTIONS
from jobwise.model.messages import Message
from jobwise.model.trace import Frame

SI_KERNEL = 0x80
_HEX = r"(?P<address>\(nil\)|(?:0x)?[0-9a-fA-F]{1,16})(?![0-9a-zA-Z])"
_PROCESS = r"(?P<subject>[^\s\[:]+)\[(?P<pid>\d{1,9})\]:? "
_UNMISTAKABLE = (4, 5, 7, 8, 11, 24, 25)  # whose descriptions are no everyday words
# Intel Fortran's numbered errors.
_FORRTL = {
    "permission-denied": (9, 47),
    "missing-file": (29,),
    "out-of-memory": (41, 179),
    "arithmetic-error": (65, 70, 71, 72, 73, 74, 75, 162, 163, 164, 165, 178, 182),
    "invalid-memory-access": (77, 138, 139, 149, 154, 155, 157, 161, 408),
    "stack-overflow": (170,),
    "illegal-instruction": (166, 168),
    "bus-error": (158, 167),
    "heap-corruption": (173,),
}
_FORRTL_SIGNALS = {69: 2, 76: 6, 78: 15, 79: 3, 174: 11, 180: 7}


def _forrtl(message: Message, groups: Groups) -> Message:
    number = int(groups["number"])
    if number == 174 and "possible program stack" in message.quote[0]:
        return replace(message, cause="stack-overflow", detail="its stack overflowed", signal=11)
    if number in _FORRTL_SIGNALS:
        return replace(message, weight="signal", signal=_FORRTL_SIGNALS[number])
    cause = next((cause for cause, numbers in _FORRTL.items() if number in numbers), None)
    text = message.quote[0].partition("forrtl: ")[2] or f"error {number}"
    if cause in ("missing-file", "permission-denied"):
        return replace(message, cause=cause, meaning=None, subject=groups.get("file"))
    message = replace(message, detail=text[:120])
    return replace(message, cause=cause) if cause else replace(message, weight="symptom")


def _page_fault(message: Message, groups: Groups) -> Message:
    """The bits of x86's page-fault error code, which the kernel prints in hexadecimal."""
    bits = int(groups.get("error", "0"), 16)
    access = "an instruction fetch from" if bits & 16 else "a write to" if bits & 2 else "a read of"
    page = "a page that forbids it" if bits & 1 else "an unmapped page"
    detail = f"The kernel's error {bits:x} means {access} {page}." if "error" in groups else None
    frames = (Frame(module=groups["module"]),) if "module" in groups else ()
    return replace(message, detail=detail, code=1 + (bits & 1), frames=frames)


def _signal(source: str, *entries: str, **fields: int) -> list[Phrase]:
    return says(source, "signal", "killed", None, *entries, **fields)  # type: ignore[arg-type]


def _described(description: str, number: int) -> list[Phrase]:
    """As a shell reports its child's death. An everyday word needs a process number or a line."""
    command = r"(?: ?\(core ?dump(?:ed)?\))?"
    entries = [
        rf"(?:line(?: \d+:)?|\]:?|sh:|\d:) (?P<pid>\d{{2,9}}):? <<{description}>>{command}",
        rf"<<{description}>> ?\(core ?dump(?:ed)?\)",
        rf"\[\d\][+-]? (?:\d+ )?<<{description}>>",
        rf"(?:with|signal:?) ['\"]?<<{description}>>",
    ]
    if number in _UNMISTAKABLE:
        entries.append(description)
    elif number in (1, 6, 9, 10, 12, 14, 15):
        entries.append(rf"^<<{description}>>(?:: \d+)?$")
    return _signal("shell", *entries, signal=number)


KERNEL = [
    *says(
        "kernel",
        "signal",
        "killed",
        None,
        rf"(?:{_PROCESS})?<<segfault at>> {_HEX} [re]?ip:? \w+ [re]?sp:? "
        r"(?P<stack_pointer>[0-9a-f]{1,16})(?: error (?P<error>[0-9a-f]{1,4}))?"
        r"(?: in (?P<module>[^\s\[]+)\[)?",
        rf"(?:{_PROCESS})?<<segfault at>> {_HEX}",
        signal=11,
        reading=_page_fault,
    ),
    *_signal("kernel", rf"{_PROCESS}<<general protection>>", signal=11, code=SI_KERNEL),
    *_signal("kernel", rf"(?:{_PROCESS})?<<trap invalid opcode>>", signal=4),
    *_signal("kernel", rf"(?:{_PROCESS})?<<trap divide error>>", signal=8, code=1),
    *_signal("kernel", rf"(?:{_PROCESS})?<<trap stack segment>>", signal=7),
    *says(
        "kernel",
        "verdict",
        "out-of-memory",
        "the kernel killed {subject} at the memory limit of its cgroup",
        r"<<Memory cgroup out of memory: Kill>>(?:ed)? process \d+ \((?P<subject>[^)]+)\)",
        advice="Ask the scheduler or container for more memory.",
    ),
    *says(
        "kernel",
        "verdict",
        "out-of-memory",
        "the kernel killed {subject} for lack of memory",
        r"<<Out of memory: Kill>>(?:ed)? process \d+,?(?: UID \d+,)? \((?P<subject>[^)]+)\)",
        r"<<Killed process>> \d+,?(?: UID \d+,)? \((?P<subject>[^)]+)\),? total-vm",
        r"<<oom-kill:constraint=>>\S*?task=(?P<subject>[^,]+)",
        "invoked oom-killer",
        "OOMKilled",
        "OOM killer terminated this process",
        "Out of Memory: Killed process",
        subject="a process",
        advice="Ask for more memory, or make it use less.",
    ),
    *says(
        "kernel",
        "symptom",
        "hang",
        "{subject} was stuck inside the kernel, which usually means waiting for a file system",
        r"task (?P<subject>\S+):\d+ <<blocked for more than>> \d+ seconds",
        advice="Give this line to the node's administrator.",
    ),
]

LANGUAGES = [
    *says(
        "debugger",
        "verdict",
        "stack-overflow",
        "{who} overflowed its stack, which was over 10,000 calls deep",
        r"#[1-9]\d{4,6}<< 0x>>[0-9a-f]{1,16} in ",
        advice="Check that each recursion ends, or raise the limit with `ulimit -s unlimited`.",
    ),
    *says(
        "ifort",
        "fatal",
        "nonzero-exit",
        "{who} stopped with the Intel Fortran error: {detail}",
        r"<<forrtl:>> (?:severe|error) ?[(<](?P<number>\d{1,4})[)>]"
        r"(?:: (?:SIG\w+|[\w ]{1,50}, unit -?\d+, file (?P<file>\S+)))?",
        reading=_forrtl,
    ),
    *says(
        "runtime",
        "fatal",
        "stack-overflow",
        "{who} overflowed its stack",
        "java.lang.StackOverflowError",
        "has overflowed its stack",
        "Stack overflow in thread",
        r"<<C stack usage>> (?:\d+ )?is too close to the limit",
        "segfault from C stack overflow",
        "goroutine stack exceeds",
        "Stack overflow: thread",
        advice="Check that each recursion ends, or raise the limit with `ulimit -s unlimited`.",
    ),
    *says(
        "runtime",
        "fatal",
        "out-of-memory",
        None,
        r"<<java.lang.OutOfMemoryError>>(?!: unable to create)",
        "insufficient memory for the Java Runtime Environment",
        r"<<Could not reserve enough space for>> (?:\S+ )?object heap",
        r"<<0: ALLOCATE:>> \d+ bytes requested",
        "Allocation would exceed memory limit",
    ),
    *says(
        "runtime",
        "fatal",
        "missing-module",
        "Java could not find the class {subject}",
        r'<<"main" java.lang.>>(?:NoClassDefFoundError|ClassNotFoundException): (?P<subject>\S+)',
        r"<<Could not find or load main class>> (?P<subject>\S+)",
        advice="Check the class path that the job gives to Java.",
    ),
    *says(
        "runtime",
        "fatal",
        "missing-file",
        None,
        r'<<"main" java.io.FileNotFoundException:>> (?P<subject>\S+) \(No such file',
        r'<<"main" java.nio.file.NoSuchFileException:>> (?P<subject>\S+)',
    ),
    *says(
        "runtime",
        "fatal",
        "uncaught-exception",
        None,
        r'<<Exception in thread "main">> (?P<subject>[\w.$]+)(?<!OutOfMemoryError)(?<!flowError)\b',
    ),
    *says(
        "runtime",
        "fatal",
        "assertion-failed",
        None,
        r"<<' panicked at>> \S* ?'?assertion (?:failed|`)",
    ),
    *says(
        "runtime",
        "fatal",
        "uncaught-exception",
        "{who} panicked",
        r"thread '[^']+<<' panicked at>>",
        "panic: runtime error:",
    ),
    *says(
        "runtime",
        "symptom",
        "aborted",
        "{who} was ended by std::terminate",
        "terminate called without an active exception",
        "pure virtual method called",
    ),
    *says(
        "valgrind",
        "secondary",
        "invalid-memory-access",
        "Valgrind found a bad access to memory in {who}",
        r"== Invalid (?:read|write)<< of size>> \d",
    ),
    *says(
        "runtime",
        "symptom",
        "nonzero-exit",
        "{who} stopped with an error",
        "Execution halted",
        r"^<<ERROR STOP>>",
        "FOAM FATAL",
    ),
]

SIGNALS = [
    *_signal(
        "handler",
        rf"<<aught signal>>(?: number)?:? {ANY}(?: \([^()]{{0,80}}? at address {_HEX})?",
        rf"<<] Signal:>> {ANY}",
        rf"<<Signal:>> ?{ANY} (?:\(\d+\)|info\.si_errno)",
        rf"<<eceived signal>>:? {ANY}",
        rf"<<eceived a>> {ANY} signal",
        rf"(?:[Tt]erminated|[Kk]illed|[Dd]ied|[Ee]xited|aborted|failed) (?:by|with|from|on"
        rf"|due to|because of)"
        rf"(?: default action of| the| an uncaught)?<< signal>>:? \(?{ANY}",
        rf"<<died with <Signals.>>{ANY}",
        rf"<<Fatal Python error:>> {ANY}",
        rf"<<Fatal signal>> {ANY}",
        rf"<<got signal>>:? {ANY}",
        rf"<<p4_error: interrupt>> SIG\w+: {ANY}",
        rf"<<Signal >>{ANY} \(SIG\w+\) received by PID",
        rf"(?P<signal>SIG[A-Z]+)<< (@>>{_HEX}\) received",
        r"(?P<signal>SIG[A-Z]+) \(0x\w+\)<< at pc=>>",
        r"(?:[Cc]aught|[Rr]eceived|[Gg]ot|by|with|Error:|signal:) <<SIG>>"
        r"(?P<signal>[A-Z]{3,4}[12]?)\b"
        r"(?! handl)",
    ),
    *_signal("handler", rf"<<caught segfault ***>>(?: address {_HEX})?", signal=11),
    *_signal(
        "handler", "*** Break *** segmentation violation", "Segmentation violation", signal=11
    ),
    *_signal("handler", "*** caught bus error ***", "*** Break *** bus error", signal=7),
    *_signal("handler", "*** caught illegal operation ***", signal=4),
    *_signal("handler", "Foam::sigFpe::sigHandler", "Floating-point exception", signal=8),
    *_signal("handler", "Foam::sigSegv::sigHandler", signal=11),
    *(phrase for text, number in DESCRIPTIONS.items() for phrase in _described(text, number)),
    *_signal("shell", r"[^\w\s]<<Terminated>>$", signal=15),  # after a progress bar
    *says(
        "fault",
        "detail",
        "unknown",
        None,
        rf"(?:Signal code:[^()]{{0,60}}\((?P<code>-?\d{{1,3}})\) \S{{0,80}} ?)?"
        rf"<<Failing at addr>>(?:ess)?: ?{_HEX}",
        rf"<<si_addr>> ?[=:] ?{_HEX}",
        rf"<<fault addr>>(?:ess)?:? (?=0x){_HEX}",
        rf"<<not within mapped region at address>> {_HEX}",
        rf"<<KERN_INVALID_ADDRESS at>>(?: address:)? {_HEX}",
        r"(?:fault\.|#0) (?P<address>0x0{8,16})<< in ??>>",
        r"<<Cannot access memory at address>> (?P<address>0x[0-9a-f]{1,3})\b",
    ),
    *says(
        "program",
        "detail",
        "unknown",
        None,
        r"<<Core was generated by>> [`'](?P<subject>[^\s'`]+)",
        r"<<Starting program:>> (?P<subject>\S+)",
        r"^(?:[$#%] )?<<gdb >>(?:--args )?(?P<subject>[\w./][\w./+-]*)(?: core\S*)?$",
        r"<<Reading symbols from>> (?P<subject>(?:(?!\.so)\S)+?)\.\.\.",
        r"<<*** Error in>> [`'](?P<subject>[^'`]+)'",
    ),
    *says(
        "status",
        "status",
        "nonzero-exit",
        None,
        r"<<Command exited with non-zero status>> (?P<status>\d{1,3})",
        r"<<returned non-zero exit status>> (?P<status>\d{1,3})",
        r"(?:[Ee]xited|failed|finished|terminated|ended) with (?:an? )?(?:error )?"
        r"<<exit >>(?:code|status):? \(?(?P<status>\d{1,3})\b",
        r"(?:[Jj]ob|[Pp]rocess|[Cc]ommand|[Pp]rogram|\)) <<exited with>> (?:code"
        r"|status):? (?P<status>\d{1,3})\b",
        r"^(?:Job )?<<Exit >>(?:[Cc]ode|[Ss]tatus) ?[:=]? ?(?P<status>\d{1,3})$",
    ),
    *says("status", "status", "ok", None, r"\(process \d+\) <<exited normally]>>", status=0),
    *says(
        "rank",
        "detail",
        "unknown",
        None,
        r"Node: \d+ <<Proc:>> (?P<rank>\d{1,7})",
        r"<<[cli_>>(?P<rank>\d{1,7})\]: abort",
        r"<<internal ABORT - process>> (?P<rank>\d{1,7})",
    ),
]

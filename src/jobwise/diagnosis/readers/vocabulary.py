"""The English in which any program reports trouble or success, judged a line at a time.

No reason is named here by its program: that is what signatures are for.
"""

import re
from enum import IntEnum
from functools import lru_cache

from jobwise.model.failure.causes import Cause


class Alarm(IntEnum):
    NONE = 0
    COMPLAINT = 1  # "cannot open", "unknown option"
    ERROR = 2  # labelled as one
    FATAL = 3  # and the program says that it stops


# For a scanner, which ignores case. They are loose enough for every line that is labelled as an
# error, and tight enough to pass over a table of numbers with "error" in each row.
ALARM_PATTERNS = (
    r"error(?:[^ =:s]|s? ?[=:]? *[^ =:\d.+-])",
    *("fatal", "fail", "panic", "severe", "critical", "exception", "abort", "traceback", "refuse"),
    *(r"err[!:\]]", r"\[e::", "killed", "signal [^-]", "sig[a-z]{3,4}[ :,)]", "out of memory"),
)
_COMPLAINT = (
    r"fail(?:ed|s|ure)? (?:to|in|for|because)|can ?not|can't|could ?not|couldn't|unable to"
    r"|impossible"
    r"|not (?:be(?:en)? )?(?:found|exist|defined|supported|allowed|permitted|available|valid|set"
    r"|recogni[sz]ed|implemented|installed|converged?|enough|match|possible|specified|compatible)"
    r"|(?:does|did|do|is|was|has)n't|no such|no (?:valid|matching|convergence|rule|space|module)"
    r"|(?:is|are|was) not an?|invalid|illegal|unknown|unrecogni[sz]ed|unexpected(?:ly)?|undefined"
    r"|unsupported|unresolved|undeclared|unavailable|missing|denied|refused|rejected|forbidden"
    r"|incorrect|inconsistent|incompatible|mismatch|malformed|corrupt(?:ed)?|truncated|premature"
    r"|exceed(?:s|ed)|too (?:many|few|large|big|small|long|short|high|low|fast|close)|insufficient"
    r"|(?:than|below|above) the (?:minimum|maximum|limit)"
    r"|out of (?:range|bounds|memory)|must (?:be|have|not|specify|provide)|is required|wrong|bad"
    r"|nan|diverge(?:d|s|nce)|blow(?:ing|s)? up|singular|overflow|timed out|expired"
    r"|usage(?=: )(?<!\w usage)|licen[sc]e .{0,30}ended"
    r"|problems?|conflicts?|already (?:exists|defined?)|expected|no \w+ (?:found|left|available"
    r"|given)"
)
_COMPLAINS = re.compile(rf"\b(?:{_COMPLAINT})\b", re.IGNORECASE)
_TROUBLE = re.compile(
    r"(?i)\b(?:errors?|fail(?:ed|s|ures?)?|aborted|crashed|died|killed|cancell?ed|fault|dumped"
    r"|violation)\b"
)
_PLACED = re.compile(r"\S+\.\w{1,5}[:(]\d+(?:[:,]\d+)?\)?: ")  # as a compiler names a place
_DIRECT = re.compile(
    r"(?i)(?:\S+: )?\W*(?:invalid|unknown|unrecogni[sz]ed|illegal|missing|can ?not|can't"
    r"|could ?not|couldn't|unable to|fail(?:ed|ure) to|usage:) \S"
    r"|(?:[\w.+-]+ ){1,2}failed\b"
)
_REFERS_BACK = re.compile(
    r"(?i)\b(?:at least one|one or more|previous|earlier|above|preceding) (?:fatal\b|errors?\b)"
    r"|\b(?:listed|shown|reported|errors?|messages?) above\b"
)
_AN_END = re.compile(r"(?i)\b(?:exit|abort|terminat|stop|halt|finish|quit|end|kill|fail|died)")
_NUMBER = r"[-+]?(?:\d*\.\d|\d+[eE][-+]?\d|0\b(?![ :] ?[A-Za-z]))"
# Where the words of trouble measure something, name something, or deny it.
_INNOCENT = re.compile(
    r"(?i:\b(?:error: (?=0 ))?(?:no|0|zero|without(?: any)?|non-?|not a|end of|ignor\w+|on|if"
    r"|for) ?"
    r"(?:fatal |critical )?(?:errors?|fail\w*|fatal|problems?|exceptions?|conflicts?|missing)\b"
    r"|\b(?:standard|std\.?|mean|rms|max\.?|maximum|min|avg|average|relative|rel\.?|absolute|abs\.?"
    r"|squared?|train\w*|test|val\w*|total|estimated|residual|l[12]|diis|statistical|percent"
    r"|continuity|integration|truncation|prediction|sampling|largest|and) err(?:ors?)?\b(?!: [a-z])"
    r"|\berr(?:or)?s?[ -](?:rates?|estimat\w+|bars?|func\w+|norms?|tol\w*|analysis|correct\w+"
    r"|model|handl\w+|files?|logs?|output|streams?|path|threshold|check\w*|bounds?|terms?)\b"
    r"|\berror messages?\b(?! ?:)|(?<=s )in error\b"
    r"|\bcritical (?:point|value|temp|dens|press|path|sect|time)\w*"
    r"|\b(?:err(?:or)?s?|fatal|fail\w*|missing|unknown|nan|bad|invalid|rejected|aborted)\b"
    rf"[\w ()]{{0,24}}?[=:] ?(?:{_NUMBER}|(?:none|false|true|null)\b)|\berr(?:or)?s? (?:of "
    rf"|is )?{_NUMBER}"
    r"|\b(?:if|in case|whether|unless|may|might)\b[^.:]{0,80})"
    r"|(?<!\S)--?[A-Za-z][\w=-]*|[\w.~+-]{0,200}/[\w./+-]*|\w+\.[a-z]{1,4}\b(?![.\w])"
    r"|\b\w+-(?:error|unknown)[\w-]*|\berror-[\w-]+"
    r"|^(?i:missing|unknown|invalid|rejected|bad)(?= [^A-Za-z]*\d\.\d)[^A-Za-z]*$"  # a table's row
)
_FATAL = re.compile(
    r"(?i:\bfatal\b|\bpanic(?:ked)?\b|\bunrecoverable\b|\b(?:cannot|can't|refuse to) continue\b"
    r")|^F\d{4} \d\d:"
)
_GIVES_UP = re.compile(r"(?i)[,.:;] (?:exiting|stopping|aborting|quitting)\W*$")
_LABEL = re.compile(
    r"\b(?:ERROR|SEVERE|CRITICAL|ERR|FAILED|FAILURE|FAIL|ABORT(?:ED|ING)?|EXCEPTION)\b(?![-=])"
    r"|(?i:\berror termination\b|\b(?:error|err|exception|failure)(?: ?\[[\w:-]+\]"
    r"| ?\([^()]{1,40}\)| #?[A-Z]*-?\d+)? ?[:!]"
    r"|(?:^|[:\]] |^\S+ )\W*error\b(?! ?=| \w+=| (?:has not|is|of|between|for)\b)|\[error\]"
    r"|\berrors? (?:occurr?ed|encountered"
    r"|detected"
    r"|found|was|while|reading|writing|opening|loading)\b|\b(?:with|due to"
    r"|because of) (?:an? )?errors?\b"
    r"|\b(?:un(?:handled|caught)|threw an?) exception\b|\. abort(?:ing)?\W*$"
    r"|\bassertion\b.*\bfailed)"
    r"|\b[A-Z]\w+(?:Error|Exception)\b(?: ?:|$| in | at )|^! (?:[A-Z][a-z]|LaTeX).*\.$"
    r"|^E (?=.*[a-z])|^[Ee]: \S|\[E::"
    r"|^E\d{4} \d\d:|\b_\w*ERROR_\b"
)
_WARNING = re.compile(
    r"(?i:warn(?:ing)?s?\b|deprecat|\bcaution\b|\bnote\b ?\d*:|\bnotice\b|\b(?:hint|tip):)"
    r"|(?:^|[ \[])W(?:\d{3,4} | \w+/|::)"
)
_CHATTER = re.compile(r"\b(?:INFO|DEBUG|TRACE|VERBOSE)\b|(?i:\[(?:info|debug)\]|^info\b)|^I\d{4} ")
# A script or an input, printed as it is run.
_ECHO = re.compile(
    r"\++ |#+ ?[a-z]|#[A-Z]+ |\$ |(?:echo|printf?|raise|throw|except|catch|if|def|import|from \S+ "
    r"import|return|assert|export|stop\(|cat\()\b|\d* ?\| .*[;{}()]$"
    r"|(?!Error\b).*(?:[{;]|<-.*)$"
)
_FRAME = (
    r"at \S+(?: ?\(.*\)|:\d+(?::\d+)?)(?: ~?\[.*\])?$|\.\.\. \d+ (?:more|common)"
    r"|File \".*\", line \d"
    r"|#\d+ |\[ ?\d+\] \S|@ \S|\S+ [0-9A-F]{8,16} \S+ \S+ \S+$|frame #\d|\S+\(\S*\) ?\[0x|\d+: 0x"
    r"|\[0x|\d+ 0x|0x[0-9a-f]+ .*\[\S+\]$|Image PC Routine|Traceback \(most|(?i:(?:stack ?"
    r"|back ?)trace\b)|[~^ ]+$"
    r"|Error in [\w.>/@]+ \(line \d+\)$"
    r"|\d{1,3}\. (?:[│├└]|\(function |[\w.]+:::?[\w.`]+\()"  # rlang's
)
_IS_FRAME = re.compile(_FRAME)
_ACCOUNTING = (
    r"job|cluster|user|group|account|project|queue|partition|qos|nodes?|hosts?|cores?|cpus?|gpus?"
    r"|mem(?:ory)?|wall|elapsed|run ?time|start|end|submit|state|exit|session|resources?|limits"
    r"|slots|used|req\w+|alloc\w*|max\w*|ave\w*|total|delta|turnaround|system|swaps?|signals"
    r"|page|socket|file (?:system|lengths)|percent|m[ai][jn]or|(?:in)?voluntary|ncpus|service"
)
# Said on the way out, whatever the reason was.
_CLOSING = re.compile(
    rf"[\W_]*$|= |{_FRAME}|YOUR APPLICATION TERMINATED|This typically refers to"
    r"|\[[\w.-]+:\d+\] |\[(?:mpiexec|proxy)[@:]|Error termination\.|Program received signal"
    r"|Could not print backtrace|(?:ERROR )?STOP \d+$|g?make(?:\[\d+\])?: (?!\*+ No rule)"
    r"|Execution halted|BEGIN failed--|Compilation failed in require|Command exited with non-zero"
    r"|(?:real|user|sys) \d|srun: |(?:\S+ line \d+: \d+ )?(?:Aborted|Segmentation fault)"
    r"|(?i:\W*(?:\w+ ){0,3}(?:exiting|aborting|quitting|terminating|stopping|giving up)"
    r"(?: now| the \w+)?\W*$|.{0,80}warning|(?:for )?(?:more|further) (?:info|help|detail)"
    r"|please (?:see|check|consult|report|refer)|(?:see|try|run|use) \W.*help|.{0,50}https?://\S+$"
    rf"|\W*(?:{_ACCOUNTING})[\w ()/.%-]{{0,40}}[:=](?:.{{0,90}}\d.{{0,40}}| ?\S*)$"
    r"|(?:\w+ ){1,2}(?:run|wall|elapsed|execution) ?time ?[:=] ?[\d:.]+ ?\w{0,7}$"
    r"|.{0,50}?(?: \d+\.\d+ \( ?\d+\.\d+%\)){2}$"  # CPU and wall time, each with its share
    r"|\W*(?:job )?(?:epilog\w*|ends|statistics|resource usage)\b)"
    r"|\w{3},? (?:\w{3} \d\d?|\d\d \w{3}) (?:\d{4} )?\d\d:\d\d:\d\d(?: \w{2,4}){0,3}$"
    # The help that environments and frameworks add to their errors, and LSF's report.
    r"|You can list all discoverable|To initialize your shell|Currently supported shells"
    r"|- (?:\w*sh|powershell)$|IMPORTANT: You may need|\$ (?:conda|module) "
    r"|It is also possible your cache|Also make sure that all modulef|Try: .module spider"
    r"|CUDA kernel errors might|For debugging consider|Compile with `TORCH_|CPU time ?:"
    r"|.{0,80}\[launch\.py:\d+:sigkill_handler\]"
    r"|The output \(if any\)|Read file <|PS:$"
)
# What is left of a line when these are taken out is what it tells.
_EMPTY_WORDS = re.compile(
    r"(?i:\b(?:fatal|errors?|err|fail\w*|abort\w*|exit\w*|stop\w*|terminat\w*|halt\w*|kill\w*"
    r"|exception|severe|critical|panic|code|status|non-?zero|return\w*|program|process|job|task|run"
    r"|command|build|compil\w+|execution|routine|file|line|rank|proc|node|call\w*|using|occurr?ed"
    r"|via|io"
    r"|following|above|below|message|see|details|encountered|detected|finished|will|now|has|have"
    r"|been|was|is|an?|the|in|on|at|of|by|with|from|for|to|due|because|during|while|and|this"
    r"|mon|tue|wed|thu|fri|sat|sun|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\b)"
    r"|\S*[\d/_]\S*|\S+\.\w+|^\S+:|\([^()]*\)|\[[^\[\]]*\]"
)
_RULE = re.compile(r"\W{0,2}([-=*#%!_~+^<>─━═])(?: ?\1){7,}\W{0,3}$")
_TITLED_RULE = re.compile(r"([-=*#])\1{5,} .{0,60}\b(?:START|BEGIN|END)\b.{0,60} \1{6,}$")
_TALLY = re.compile(
    r"(?i)(?<![\w.])[1-9]\d* (?:fatal )?errors?(?: messages?| generated| found| detected)?"
    r"(?:[,.;]|$)|\berrors ?[=:] ?[1-9]\d*(?:[,;]|\.?$)"
)
_FINISHED = re.compile(
    r"(?<!not )(?<!n't )\b(?:all done|^\W*done|done\W*$|completed?|converged|wrote|written to|saved"
    r"|success(?:ful(?:ly)?)?|succeeded|finished|normal(?:ly)? (?:termination|end|completion|exit)"
    r"|(?:terminated|ended|exited) normally(?!,)|passed|^\W*end\W*$|end of (?:the )?(?:program|run"
    r"|job|script|simulation|calculation))\b",
    re.IGNORECASE,
)
_BEGINS = re.compile(r"(?i)\W*(?:running|starting|launching|loading|training|processing|reading)\b")
_UNFINISHED = re.compile(r"(?i)\b(?:not|but|I|my|we|never|until|when|will)\b|\?|(?<!10)\d ?%")
_COULD_NOT = r"(?:can ?not|can't|could ?not|couldn't|unable to|fail\w* to|(?:did|does) ?n[o']t)"
_GPU = r"(?:gpus?|(?:cuda|gpu|opencl|hip) devices?)"
_CAUSES = {
    Cause.LICENSE_UNAVAILABLE: r"\blicen[sc](?:es?|ing)\b(?!\.\w)",
    Cause.CANCELLED: r"(?:by|with|received|caught|due to) (?:an? )?(?:ctrl|control)[-+ ]c\b"
    r"|keyboard ?interrupt|(?:interrupted|cancell?ed|terminated|aborted|stopped) by (?:the )?user\b"
    r"|user interrupt",
    Cause.INVALID_MEMORY_ACCESS: r"segmentation (?:fault|violation)|\bsegfault|access violation",
    Cause.ILLEGAL_INSTRUCTION: r"illegal instruction",
    Cause.ARITHMETIC_ERROR: r"floating.point exception|divi(?:de|sion) by zero",
    Cause.TIME_LIMIT: r"(?:wall.?(?:clock )?time|time limit) (?:\w+ ){0,2}(?:exceeded|reached)",
    Cause.DISK_FULL: r"(?:disk|file ?system) (?:is )?full|(?:not enough|insufficient|out of|no)"
    r" (?:free )?(?:disk|scratch|storage) space",
    Cause.GPU_UNAVAILABLE: rf"\bno (?:[\w-]+[ -])?{_GPU} (?:\w+ )?(?:found|available|detected)"
    rf"|\b(?:{_GPU}|cuda) (?:is |are )?(?:not |un)(?:available|found|detected)"
    rf"|{_COULD_NOT} (?:find|detect) (?:\w+ ){{0,2}}{_GPU}(?![\w./-]\w)",
    Cause.GPU_OUT_OF_MEMORY: r"(?:out of|not enough|insufficient) (?:gpu|device|video) memory",
    Cause.OUT_OF_MEMORY: r"out.of.memory|exceed\w* (?:\w+ ){0,2}memory|bad_alloc|(?:no|not enough"
    r"|insufficient|more"
    r"|exhausted) (?:\w+ )?memory"
    r"|(?:fail\w*|cannot|unable|could not|error)(?: \w+){0,2} (?:re)?allocat"
    r"|allocat\w+ (?:\w+ )?(?:fail|error)|\b[mc]alloc\W* (?:fail|error)"
    r"|memory (?:limit )?(?:is |was )?(?:exhausted|exceeded|insufficient)",
    Cause.NOT_CONVERGED: r"(?:\bno|not|n't|\bnon|fail\w*|\bun)[ -]?(?:\w+ ){0,2}converge"
    r"|convergence (?:\w+ ){0,2}(?:fail|not|problem|error)|too many (?:\w+ )?(?:iterations|cycles)"
    r"|(?:number of|max\w*) (?:\w+ )?(?:iterations|cycles|steps) (?:\w+ )?(?:exceeded|reached)"
    r"|iteration limit|too many attempts.{0,20} (?:increment|step)"
    r"|(?:time.?step|step.?size|increment) (?:\w+ ){0,3}(?:too small|(?:than|below) the minimum)",
    Cause.NUMERICAL_INSTABILITY: r"\bnans?\b|not.a.number|\b(?:non-?|not )finite|\binf(?:inite)?\b"
    r"|diverge[ds]|divergence detected|bl[oe]w\w* ?up|unstable|instabilit|explod|singular|\bcfl\b"
    r"|not positive.definite|too fast|negative (?:density|pressure|volume|temperature)|courant",
    Cause.CORRUPT_FILE: r"corrupt|truncated|(?:unexpected|premature)\w* (?:end.of.(?:file|input"
    r"|data"
    r"|stream|archive)|eof)|end.of.file|bad magic|magic number|checksum|not (?:a|in) (?:valid )?"
    r"\w+ (?:file|format)|malformed (?:file|header|record)",
    Cause.NETWORK_FAILURE: r"internet|connection (?:\w+ )?(?:refused|timed out|failed|reset)"
    r"|(?:cannot|could not|couldn't|unable to|fail\w* to) (?:connect|download|resolve host)"
    r"|stale (?:nfs )?file handle|(?:network|host) (?:is )?(?:unreachable|down)|name resolution"
    r"|\b(?:endpoint|socket)\b.{0,60}\btime(?:d )?out",
    Cause.COMMAND_NOT_FOUND: r"\b(?:executable|command) (?:\S+ ){0,3}not (?:be )?found"
    r"|(?:access|find|locate) (?:\w+ )?(?:executable|binary)|not (?:found )?[io]n (?:\w+ )?\$?path",
    Cause.PERMISSION_DENIED: r"(?:permission|access) (?:is )?denied|no[tn].writable"
    r"|write permission",
    Cause.MISSING_MODULE: r"no module named|(?:package|module) \S+ (?:\w+ )?not (?:found|installed"
    r"|available)"
    r"|(?:cannot|could not|can't|unable to) (?:find|load|locate) (?:\w+ )?(?:module|package)",
    Cause.MISSING_FILE: r"(?:cannot|can ?not|can't|could ?not|couldn't|unable to|fail\w* to|error"
    r"(?: \w+)?|problem) (?:\w+ or )?(?:open\w*|access|stat\b"
    r"|(?:find|locate) (?:\S+ ){0,3}(?:file|director|\S+[./]\w))"
    r"|(?:\bfile\b|director|folder|\bpath\b|\w/\w|\w\.[a-z]{1,5}\W? (?:\w+ )?(?=not|does"
    r"|is)).{0,120}(?:not (?:be )?(?:found|exist|opened|present)"
    r"|n't exist|is missing)|^opening (?:\w+ )?file|\bno such (?:file|dir)|(?:missing"
    r"|no) (?:\w+ )?file|\bno \W?[\w*-]*\.[a-z]\w{0,5}\W? (?:\w+ )?(?:found|exists|present)"
    rf"|{_COULD_NOT} (?:create|make) (?:\w+ ){{0,2}}(?:file|director|folder)"
    r"|invalid file (?:identifier|name)|non-?existent (?:file|director|path)",
    Cause.ASSERTION_FAILED: r"\bassert(?:ion)?(?:error)?\b",
    Cause.APPLICATION_ERROR: r"input/output error",  # the system's trouble, and not the input's
    Cause.BAD_INPUT: r"unrecogni[sz]ed|\bunknown (?!error|exception|reason)\w|invalid|illegal"
    r"|usage:"
    r"|\binput\b|keyword|\boptions?\b|\barguments?\b|\bparameters?\b|namelist|syntax|\bpars(?:e"
    r"|ing)"
    r"|must (?:be|have|not|specify|provide|contain)|should be|(?:is|are) required|incorrect|\bwrong"
    r"|inconsistent|incompatible|mismatch|(?:not|n't) (?:match|allowed|supported|valid|defined"
    r"|specified|recogni|implemented)|unsupported|undefined|missing|\bexpect|duplicate|impossible"
    r"|(?:cannot|error|while) read|out of range|\btoo (?:many|few|long|short)"
    r"|\bbad (?:value|arg|number|integer|real|char)|already defined?|\bspecif(?:y|ied)\b"
    r"|not found in|nonexistent",
}
VAGUE = (Cause.APPLICATION_ERROR, Cause.BAD_INPUT)
_CLASSES = [(cause, re.compile(words, re.IGNORECASE)) for cause, words in _CAUSES.items()]
_BAD_INPUT = dict(_CLASSES)[Cause.BAD_INPUT]
# R repeats the call that failed, whose names say nothing of the reason.
_IN_A_CALL = re.compile(r"^Error in `?[\w.:$]+\(.*?\)`? ?:(?: |$)")
_OPENING = 300  # characters; a word beyond them is part of some data
_NUMBERS = re.compile(r"[-+]?\d(?:[eE][-+]|[\da-fx.:])*")


def shape(line: str) -> str:
    """A line's shape, which is the same for lines that differ only in their numbers."""
    return _NUMBERS.sub("0", line)


@lru_cache(maxsize=4096)
def alarm_of(line: str) -> Alarm:
    is_placed, line = _PLACED.match(line), _INNOCENT.sub("_", line)[:_OPENING]
    if _FATAL.search(line) or (_GIVES_UP.search(line) and _COMPLAINS.search(line)):
        return Alarm.FATAL
    if _LABEL.search(line):
        return Alarm.ERROR
    return (
        Alarm.COMPLAINT
        if is_placed or _COMPLAINS.search(line) or _TROUBLE.search(line)
        else Alarm.NONE
    )


def complains(line: str) -> bool:
    """Whether a line says what is wrong, beyond its label."""
    return bool(_COMPLAINS.search(_LABEL.sub("_", _INNOCENT.sub("_", line))))


def is_aside(line: str) -> bool:
    """Whether a line is marked as a warning, information or source, ahead of any error label."""
    label = _LABEL.search(line) or _FATAL.search(line)
    opening = line[: label.end()] if label else line
    return bool(_WARNING.search(opening) or _CHATTER.search(opening) or is_echo(line))


def is_echo(line: str) -> bool:
    return bool(_ECHO.match(line))


def is_frame(line: str) -> bool:
    return bool(_IS_FRAME.match(line))


def is_closing(line: str) -> bool:
    return bool(_CLOSING.match(line))


def is_bare(line: str) -> bool:
    """Whether a line says only that something failed: a heading, or closing words."""
    left = len(set(re.findall(r"[^\W\d]{2,}", _EMPTY_WORDS.sub(" ", line))))
    is_short = left < (3 if tells_of_an_end(line) else 2)
    return is_short and not complains(line) and cause_in(line) in VAGUE


def tells_of_an_end(line: str) -> bool:
    return bool(_AN_END.search(line))


def refers_back(line: str) -> bool:
    """Whether a line sends the reader to earlier messages for the reason."""
    return bool(_REFERS_BACK.search(line))


def is_direct(line: str) -> bool:
    return bool(_DIRECT.match(line))


def is_rule(line: str) -> bool:
    return bool(_RULE.match(line) or _TITLED_RULE.match(line))


def counts_errors(line: str) -> bool:
    return bool(_TALLY.search(line))


def tells_of_success(line: str) -> bool:
    return bool(_FINISHED.search(line)) and not (_UNFINISHED.search(line) or alarm_of(line))


def tells_of_a_start(line: str) -> bool:
    return bool(_BEGINS.match(line)) and not _FINISHED.search(line)


def cause_in(gist: str, *lines: str) -> Cause:
    """The cause that a passage tells of. Only its first lines can blame input: advice may too."""
    gist, *told = (_IN_A_CALL.sub("", text) for text in (gist, *lines))
    for text in (gist, *told):
        for cause, words in _CLASSES:
            if cause != Cause.BAD_INPUT and words.search(text):
                return cause
        if text == gist and _BAD_INPUT.search(gist):
            return Cause.BAD_INPUT
    is_input = any(map(_BAD_INPUT.search, told[:2]))
    return Cause.BAD_INPUT if is_input else Cause.APPLICATION_ERROR

"""`condor_tail`: the end of a running job's output."""

from jobwise.dialects.values import whole
from jobwise.shims.call import Call, Exit, table
from jobwise.shims.htcondor import arguments
from jobwise.shims.peeking import peek
from jobwise.shims.queries import EVER, listed

_OPTIONS = table("words", "-follow|-f -maxbytes= -stderr -no-stdout")


def condor_tail(call: Call) -> int:
    flags = arguments.parse(call, _OPTIONS)
    targets, users = arguments.restriction(flags.operands)
    if len(targets) != 1 or users:
        raise Exit(1, "Name one job, as in condor_tail 12.0")
    rows = [row for row in listed(call.pool, targets, EVER) if row.state == "running"]
    if not rows:
        raise Exit(1, f"Job {targets[0].word} is not running.")
    most = whole(flags.last("-maxbytes", "1024"))
    wanted = {"stdout": "-no-stdout" not in flags, "stderr": "-stderr" in flags}
    titles = {name: "" for name in wanted if wanted[name]}
    peek(call, rows[0], titles, follow="-follow" in flags, last=most)
    return 0

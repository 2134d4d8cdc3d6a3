"""`bpeek`."""

from jobwise.shims.call import Call, Exit, table
from jobwise.shims.lsf import terms
from jobwise.shims.peeking import peek
from jobwise.shims.queries import EVER, listed


def bpeek(call: Call) -> int:
    flags = call.parse(table("words", "-f -J= -q= -m="), version=terms.VERSION)
    targets = list(map(terms.target, flags.operands[:1]))
    rows = listed(call.pool, targets, EVER) if targets else terms.chosen_rows(call, flags)
    if not rows:
        missing = f"Job <{targets[0].word}> is not found" if targets else "No job found"
        raise Exit(terms.FAILURE, missing)
    row = max(rows, key=lambda row: (row.job.id, row.state == "running"))
    if row.state != "running":
        problem = "Job has already finished" if row.finished else "Not yet started."
        raise Exit(terms.FAILURE, f"Job <{terms.job_id(row)}> : {problem}")
    titles = {name: f"<< output from {name} >>\n" for name in ("stdout", "stderr")}
    peek(call, row, titles, follow="-f" in flags)
    return 0

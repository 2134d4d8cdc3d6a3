"""`condor_qedit`, for what a job asks for."""

from jobwise.dialects.htcondor import requests
from jobwise.model.errors import InvalidRequest
from jobwise.model.ids import JobId
from jobwise.shims.call import Call, Exit, say, table
from jobwise.shims.htcondor import arguments
from jobwise.shims.queries import look_up
from jobwise.transport.requests import Revision, Selection

_OPTIONS = {  # by attribute: the option of `jobwise update`, and its unit
    "RequestCpus": ("cpus", ""),
    "RequestGpus": ("gpus", ""),
    "RequestMemory": ("memory", "M"),
    "AllowedExecuteDuration": ("time", "s"),
}


def condor_qedit(call: Call) -> int:
    operands = arguments.parse(call, table("words", "")).operands
    words = [part.strip() for word in operands[1:] for part in word.split("=", 1)]
    targets, _ = arguments.restriction(operands[:1])
    if not (targets and words) or len(words) % 2:
        raise Exit(1, "Give a job, an attribute and a value, as in 12 RequestMemory 4096")
    known, options = {name.lower(): x for name, x in _OPTIONS.items()}, dict[str, object]()
    for name, text in zip(words[::2], words[1::2], strict=True):
        if name.lower() not in known:
            raise InvalidRequest(f"{name} cannot be changed.", f"These can: {', '.join(_OPTIONS)}.")
        (option, unit), amount = known[name.lower()], requests.amount(text, ()) or 0
        options[option] = f"{amount}{unit}" if unit else amount
    ((target, rows),) = look_up(call.pool, targets)
    if all(row.finished for row in rows):
        raise Exit(1, f"Job {target.word} not found")
    if target.tasks and rows[0].index is not None:
        raise Exit(1, f"Only a whole cluster can be changed, not {target.word}")
    chosen = Selection((JobId(target.job),))
    if refusals := call.pool.revise("update", chosen, options, Revision()).refusals:
        say(*refusals)
        return 1
    for name in words[::2]:
        print(f'Set attribute "{name}" for {sum(len(x.positions) for x in rows)} matching jobs.')
    return 0

"""`sacctmgr` and `sshare`, with which clients look for accounts."""

from jobwise.model.errors import InvalidRequest
from jobwise.shims.call import Call, table
from jobwise.shims.slurm import terms


def sacctmgr(call: Call) -> int:
    """The pool takes any account and keeps no list of them, so every listing is empty."""
    options = table("getopt", "", "-n|--noheader -p|--parsable -P|--parsable2 -s|--associations")
    action = call.parse(options, version=terms.VERSION).operands[:1]
    if action not in (["list"], ["show"]):
        raise InvalidRequest(
            f"Only list and show are supported, not {''.join(action) or 'nothing'}."
        )
    return 0


def sshare(call: Call) -> int:
    """As `sacctmgr`."""
    moot = "-U|--Users -a|--all -o|--format= -n|--noheader -p|--parsable -P|--parsable2 -u|--users="
    call.parse(table("getopt", "", moot), version=terms.VERSION)
    return 0

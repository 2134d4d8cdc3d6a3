"""Finds a stand-in's module, loading no other, and reports errors as its scheduler would."""

import importlib
import os
import signal
import sys

from jobwise.dialects.options import UnknownOption
from jobwise.model.errors import JobwiseError
from jobwise.model.spec import Dialect
from jobwise.shims.call import Call, Exit, say

# A command is the function of its name, in the module of its name unless it is listed here.
_MODULES = {
    **dict.fromkeys(("sacctmgr", "sshare"), "accounts"),
    **dict.fromkeys(("qdel", "qhold", "qrls", "qsig", "bkill", "bstop", "bresume"), "change"),
    **dict.fromkeys(("showq", "checkjob", "showstart"), "maui"),
    **dict.fromkeys(("condor_rm", "condor_hold", "condor_release"), "change"),
    "condor_history": "condor_q",
}
_PREFIXES: dict[Dialect, str] = {"slurm": "{}: error: ", "htcondor": "ERROR: "}
_WRONG_FLAG = {"sbatch": 255, "srun": 255, "salloc": 255, "qsub": 2, "qstat": 2}


def main(dialect: Dialect, name: str, words: list[str]) -> int:
    module = importlib.import_module(f"jobwise.shims.{dialect}.{_MODULES.get(name, name)}")
    prefix = _PREFIXES.get(dialect, "{}: ").format(name)
    failure = 255 if dialect == "lsf" else 1
    try:
        status: int = getattr(module, name)(Call(name, words))
        sys.stdout.flush()
        return status
    except Exit as ending:
        say(*ending.lines)
        return ending.status
    except UnknownOption as error:
        say(f"{prefix}{error.name} is not supported by jobwise's {name}.{error.guess}")
        return _WRONG_FLAG.get(name, failure)
    except JobwiseError as error:
        say(*(prefix + line for line in str(error).split("\n")))
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python complains again as it exits
        return 128 + signal.SIGPIPE
    except OSError as error:
        where = f"{os.fsdecode(error.filename)}: " if error.filename else ""
        say(f"{prefix}{where}{error.strerror}")
    return failure

"""Finds a stand-in's module, loading no other, and reports errors as its scheduler would."""

import gc
import importlib
import os
import signal
import sys

from jobwise.dialects.description import describe
from jobwise.dialects.options import UnknownOption
from jobwise.model.errors import JobwiseError
from jobwise.model.job.spec import Dialect
from jobwise.shims.call import Call, Exit, say


def main(dialect: Dialect, name: str, words: list[str]) -> int:
    scheduler = describe(dialect)
    module = importlib.import_module(f"jobwise.shims.{dialect}.{scheduler.command_modules()[name]}")
    prefix, failure = scheduler.error_prefix.format(name), scheduler.error_status
    try:
        status: int = getattr(module, name)(Call(name, words))
        sys.stdout.flush()
        gc.freeze()  # or Python looks through every object on its way out
        return status
    except Exit as ending:
        say(*ending.lines)
        return ending.status
    except UnknownOption as error:
        say(f"{prefix}{error.name} is not supported by jobwise's {name}.{error.guess}")
        return scheduler.usage_statuses.get(name, failure)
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
